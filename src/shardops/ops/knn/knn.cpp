#include "shardops/ops/knn/knn.hpp"

#include <fmt/format.h>

#include <optional>
#include <utility>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/require.hpp"
#include "shardops/ops/knn/device/train_set.hpp"
#include "shardops/ops/knn/dist/exchange.hpp"

namespace shardops {
namespace {

void require_same_problem(Comm const& comm, knn::Problem const& problem) {
  comm.require_same("the width of train", std::vector<Index>{problem.features});
  comm.require_same("the size of a value", std::vector<Index>{size_of(problem.operand)});
  comm.require_same("the use of labels", std::vector<Index>{problem.labelled});
  comm.require_same("k", std::vector<Index>{problem.options.k});
  comm.require_same("metric", std::vector<Index>{static_cast<Index>(problem.options.metric)});
  comm.require_same("vote_k", problem.options.vote_k);
  comm.require_same("temperature", problem.options.temperature);
  comm.require_same("exclude_self", std::vector<Index>{problem.options.exclude_self});
}

/// A shard in memory, as a stream of one piece.
template <class T>
KnnStream<T> whole_shard(In<T, 2> train, std::optional<In<Index, 1>> const& labels, KnnOptions const& options) {
  int const row_axis = options.train_transposed ? 1 : 0;
  Index const rows = side(train, row_axis);
  In<Index, 1> const given = labels.value_or(In<Index, 1>());
  return {rows, side(train, 1 - row_axis), labels.has_value(), greater<Index>(rows, 1), [train, given](Range /*rows*/) {
            return typename KnnStream<T>::Piece{train, given};
          }};
}

}  // namespace

template <class T>
class Knn<T>::Plan {
 public:
  using R = Real<T>;
  using Labels = std::optional<In<Index, 1>>;

  Plan(Space const& space, Comm const& comm, KnnStream<T> stream, KnnOptions const& options)
      : comm_(comm), stream_(std::move(stream)) {
    problem_ = {options, element_of<T>(), 0, stream_.features, stream_.labelled, comm.size()};
    require_same_problem(comm, problem_);
    std::vector<Range> const shards = ranges_of(comm.all_gather(stream_.rows));
    first_id_ = shards[comm.rank()].begin;
    all_rows_ = shards.back().end;
    comm.agree([&] {
      if (stream_.rows >= 0 && stream_.piece_rows >= 1 && stream_.read) return;
      throw InputError("train", fmt::format("a stream has rows {} and piece_rows {}, but needs at least 0 and 1, and "
                                            "a function `read`",
                                            stream_.rows, stream_.piece_rows));
    });
    problem_.pieces = comm.max(greater<Index>(ceil_div(stream_.rows, stream_.piece_rows), 1));
    problem_.rows = rows_in(0).size();
    comm.agree([&] {
      knn::require_valid(problem_, all_rows_);
      problem_.batch = knn::largest_batch(problem_);
      knn::Entry const& entry = knn::kernels().choose(problem_);
      form_ = entry.form;
      load(space);
      algorithm_ = entry.describe(*kernel_);
      if (problem_.pieces > 1) algorithm_.insert(0, fmt::format("train set in {} pieces, ", problem_.pieces));
      workspace_ = {"shardops::knn::workspace", knn::workspace_bytes(problem_)};
      vote_k_ = to_device(space, "shardops::knn::vote_k", options.vote_k);
      space.fence();
    });
    batch_ = comm.min(problem_.batch);
  }

  void run(Space const& space, In<T, 2> queries, Out<R, 2> scores, Out<Index, 2> ids,
           std::optional<Out<Index, 2>> const& labels, Index first_query) {
    Region const region("shardops::knn");
    auto const count = static_cast<Index>(queries.extent(0));
    std::vector<Range> const owned = ranges_of(comm_.all_gather(count));
    Index const total = owned.back().end;
    if (problem_.options.exclude_self) require_among_rows(first_query, total);
    if (!is_loaded_) move_to(space, piece_);
    comm_.agree([&] {
      require_shape("queries", queries, {count, problem_.features});
      require_shape("scores", scores, {count, problem_.options.k});
      require_shape("ids", ids, {count, problem_.options.k});
      if (labels && !problem_.labelled) throw InputError("labels", "labels are asked for, but the plan was given none");
      if (labels) require_shape("labels", *labels, {count, problem_.options.k});
      train_->require_scorable(space, "queries", queries, first_query + owned[comm_.rank()].begin);
    });
    if (total == 0) return;
    Call call{queries, {scores, ids, labels.value_or(Out<Index, 2>())}, first_query};
    Index const batches = ceil_div(total, batch_);
    Progress progress(total * stream_.rows);
    for (Index left = problem_.pieces - 1; left >= 0; --left) {
      Index const next = (piece_ + 1) % problem_.pieces;
      if (left > 0) prefetch(next);
      for (Index index = 0; index < batches; ++index) {
        answer(space, {owned, even_part(total, batches, index)}, call, progress);
      }
      call.is_begun = true;
      if (left > 0) move_to(space, next);
    }
  }

  KnnHits vote(Space const& space, In<R, 2> scores, In<Index, 2> labels, Labels const& query_labels,
               Out<Index, 2> predictions) {
    Region const region("shardops::knn::vote");
    KnnOptions const& options = problem_.options;
    auto const count = static_cast<Index>(scores.extent(0));
    auto const votes = static_cast<Index>(options.vote_k.size());
    comm_.agree([&] {
      if (votes == 0) throw InputError("vote_k", "a vote is asked for, but the plan's vote_k is empty");
      require_shape("scores", scores, {count, options.k});
      require_shape("labels", labels, {count, options.k});
      require_shape("predictions", predictions, {votes, count});
      if (query_labels) require_shape("query_labels", *query_labels, {count});
    });
    Workspace workspace(workspace_);
    knn::VoteViews const views(problem_, form_, workspace);
    zero_bytes(space, views.hits.data(), 2 * votes * Index{sizeof(Index)});
    knn::Votes<R> const all{scores,
                            labels,
                            query_labels.value_or(In<Index, 1>()),
                            view_of(vote_k_),
                            options.temperature,
                            predictions,
                            views.hits,
                            views.voters};
    form_ == Kernel::simd ? knn::host_vote(all) : knn::device_vote(space, all);
    std::vector<Index> counts = to_host(space, views.hits.data(), 2 * votes);
    counts.push_back(query_labels ? count : 0);
    comm_.sum(counts.data(), 2 * votes + 1);
    auto const top5 = counts.begin() + votes;
    return {counts.back(), {counts.begin(), top5}, {top5, top5 + votes}};
  }

  std::string algorithm() const { return algorithm_; }

 private:
  struct Call {
    In<T, 2> queries;
    knn::Neighbours<R> lists;
    Index first_query;
    /// Whether `lists` hold the neighbours from earlier pieces.
    bool is_begun = false;
  };

  Range rows_in(Index piece) const { return even_part(stream_.rows, problem_.pieces, piece); }

  void require_among_rows(Index first_query, Index queries) const {
    comm_.require_same("first_query", std::vector<Index>{first_query});
    if (first_query >= 0 && first_query <= all_rows_ - queries) return;
    throw InputError("queries", fmt::format("with exclude_self each query stands for a train row, but there are {} "
                                            "from row {}, and train has {} rows",
                                            queries, first_query, all_rows_));
  }

  /// Copies the rows of `piece_`, and makes a kernel for them.
  void load(Space const& space) {
    space.fence();
    kernel_.reset();
    train_.reset();
    Range const rows = rows_in(piece_);
    knn::Problem problem = problem_;
    problem.rows = rows.size();
    auto const piece = stream_.read(rows);
    require_shape("train", piece.train,
                  problem.options.train_transposed ? Shape{problem.features, problem.rows}
                                                   : Shape{problem.rows, problem.features});
    if (problem.labelled) require_shape("labels", piece.labels, {problem.rows});
    train_.emplace(space, problem, form_, piece.train, piece.labels, first_id_ + rows.begin);
    kernel_ = knn::kernels().choose(problem).make<T>(space, problem);
    kernel_->set_train(space, train_->rows());
  }

  void prefetch(Index piece) const {
    comm_.agree([&] {
      if (stream_.prefetch) stream_.prefetch(rows_in(piece));
    });
  }

  void move_to(Space const& space, Index piece) {
    piece_ = piece;
    is_loaded_ = false;
    comm_.agree([&] { load(space); });
    is_loaded_ = true;
  }

  void answer(Space const& space, knn::QueryBatch const& batch, Call const& call, Progress& progress) {
    Workspace workspace(workspace_);
    knn::BatchViews<T> const views(problem_, workspace);
    Range const all{0, batch.queries.size()};
    Range const places = batch.places_of({comm_.rank(), comm_.rank() + 1});
    // The same queries, among those of the call, and among this rank's.
    Index const in_call = batch.queries.begin + places.begin;
    Index const first = places.empty() ? 0 : in_call - batch.owned[comm_.rank()].begin;
    Range const own{first, first + places.size()};
    knn::Results<R> const results{call.lists.part(own), problem_.options.metric, call.is_begun, views.self_places,
                                  call.first_query + in_call};
    copy_bytes(space, rows_of(views.queries, places).data(), rows_of(call.queries, own).data(),
               own.size() * problem_.features * Index{sizeof(T)});
    knn::share_queries<T>(space, comm_, batch, views.queries);
    knn::Queries<T> queries = train_->prepare(space, rows_of(views.queries, all), views.terms);
    if (call.is_begun) {
      knn::share_floors<R>(space, comm_, batch, results, views.floors);
      queries.floors = rows_of(views.floors, all);
    }
    kernel_->run(space, train_->rows(), queries, views.lists[0].part(all), workspace, progress);
    knn::merge_neighbours(space, comm_, form_, batch, views.lists, results);
  }

  Comm comm_;
  KnnStream<T> stream_;
  /// That of the longest piece.
  knn::Problem problem_;
  Index first_id_ = 0;
  Index all_rows_ = 0;
  Kernel form_ = Kernel::team;
  std::string algorithm_;
  /// The piece that `train_` and `kernel_` are for. After an error they may be missing on some ranks.
  Index piece_ = 0;
  bool is_loaded_ = true;
  std::optional<knn::TrainSet<T>> train_;
  std::unique_ptr<knn::KnnKernel<T>> kernel_;
  Buffer<char> workspace_;
  Buffer<Index> vote_k_;
  /// The most queries that every rank can search at a time.
  Index batch_ = 0;
};

template <class T>
Knn<T>::Knn(Space const& space, Comm const& comm, In<T, 2> train, KnnOptions const& options)
    : plan_(std::make_unique<Plan>(space, comm, whole_shard<T>(train, std::nullopt, options), options)) {}
template <class T>
Knn<T>::Knn(Space const& space, Comm const& comm, In<T, 2> train, In<Index, 1> labels, KnnOptions const& options)
    : plan_(std::make_unique<Plan>(space, comm, whole_shard<T>(train, labels, options), options)) {}
template <class T>
Knn<T>::Knn(Space const& space, Comm const& comm, KnnStream<T> train, KnnOptions const& options)
    : plan_(std::make_unique<Plan>(space, comm, std::move(train), options)) {}
template <class T>
Knn<T>::Knn(Comm const& comm, In<T, 2> train, KnnOptions const& options) : Knn(Space(), comm, train, options) {}
template <class T>
Knn<T>::Knn(Comm const& comm, In<T, 2> train, In<Index, 1> labels, KnnOptions const& options)
    : Knn(Space(), comm, train, labels, options) {}

template <class T>
Knn<T>::Knn(Knn&& other) noexcept = default;
template <class T>
Knn<T>& Knn<T>::operator=(Knn&& other) noexcept = default;
template <class T>
Knn<T>::~Knn() = default;

template <class T>
void Knn<T>::run(Space const& space, In<T, 2> queries, Out<Real<T>, 2> scores, Out<Index, 2> ids) {
  plan_->run(space, queries, scores, ids, std::nullopt, 0);
}

template <class T>
void Knn<T>::run(Space const& space, In<T, 2> queries, Out<Real<T>, 2> scores, Out<Index, 2> ids,
                 Out<Index, 2> labels) {
  plan_->run(space, queries, scores, ids, labels, 0);
}

template <class T>
void Knn<T>::run(Space const& space, In<T, 2> queries, Out<Real<T>, 2> scores, Out<Index, 2> ids, Index first_query) {
  plan_->run(space, queries, scores, ids, std::nullopt, first_query);
}

template <class T>
void Knn<T>::run(Space const& space, In<T, 2> queries, Out<Real<T>, 2> scores, Out<Index, 2> ids, Out<Index, 2> labels,
                 Index first_query) {
  plan_->run(space, queries, scores, ids, labels, first_query);
}

template <class T>
void Knn<T>::vote(Space const& space, In<Real<T>, 2> scores, In<Index, 2> labels, Out<Index, 2> predictions) {
  plan_->vote(space, scores, labels, std::nullopt, predictions);
}

template <class T>
KnnHits Knn<T>::vote(Space const& space, In<Real<T>, 2> scores, In<Index, 2> labels, In<Index, 1> query_labels,
                     Out<Index, 2> predictions) {
  return plan_->vote(space, scores, labels, query_labels, predictions);
}

template <class T>
std::string Knn<T>::algorithm() const {
  return plan_->algorithm();
}

template class Knn<float>;
template class Knn<double>;
template class Knn<bfloat16>;

}  // namespace shardops
