#include "shardops/ops/knn/knn.hpp"

#include <optional>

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
}

}  // namespace

template <class T>
class Knn<T>::Plan {
 public:
  using R = Real<T>;
  using Labels = std::optional<In<Index, 1>>;

  Plan(Space const& space, Comm const& comm, In<T, 2> train, Labels const& labels, KnnOptions const& options)
      : comm_(comm) {
    Shape const shape = shape_of(train);
    int const row_axis = options.train_transposed ? 1 : 0;
    problem_ = {options, element_of<T>(), shape[row_axis], shape[1 - row_axis], labels.has_value(), comm.size()};
    require_same_problem(comm, problem_);
    std::vector<Range> const shards = ranges_of(comm.all_gather(problem_.rows));
    comm.agree([&] {
      knn::require_valid(problem_, shards.back().end);
      require_contiguous("train", train);
      if (labels) require_shape("labels", *labels, {problem_.rows});
      problem_.batch = knn::largest_batch(problem_);
      entry_ = &knn::kernels().choose(problem_);
      train_.emplace(space, problem_, entry_->form, train, labels.value_or(In<Index, 1>()), shards[comm.rank()].begin);
      kernel_ = entry_->make<T>(space, problem_);
      kernel_->set_train(space, train_->rows());
      workspace_ = {"shardops::knn::workspace", knn::workspace_bytes(problem_)};
      vote_k_ = to_device(space, "shardops::knn::vote_k", options.vote_k);
      space.fence();
    });
    batch_ = comm.min(problem_.batch);
  }

  void run(Space const& space, In<T, 2> queries, Out<R, 2> scores, Out<Index, 2> ids,
           std::optional<Out<Index, 2>> const& labels) {
    Region const region("shardops::knn");
    auto const count = static_cast<Index>(queries.extent(0));
    std::vector<Range> const owned = ranges_of(comm_.all_gather(count));
    comm_.agree([&] {
      require_shape("queries", queries, {count, problem_.features});
      require_shape("scores", scores, {count, problem_.options.k});
      require_shape("ids", ids, {count, problem_.options.k});
      if (labels && !problem_.labelled) throw InputError("labels", "labels are asked for, but the plan was given none");
      if (labels) require_shape("labels", *labels, {count, problem_.options.k});
      train_->require_scorable(space, "queries", queries, owned[comm_.rank()].begin);
    });
    Index const total = owned.back().end;
    Index const batches = ceil_div(total, batch_);
    Progress progress(total * problem_.rows);
    for (Index index = 0; index < batches; ++index) {
      answer(space, {owned, even_part(total, batches, index)}, queries, {scores, ids, labels.value_or(Out<Index, 2>())},
             progress);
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
    knn::VoteViews const views(problem_, entry_->form, workspace);
    zero_bytes(space, views.hits.data(), 2 * votes * Index{sizeof(Index)});
    knn::Votes<R> const all{scores,
                            labels,
                            query_labels.value_or(In<Index, 1>()),
                            view_of(vote_k_),
                            options.temperature,
                            predictions,
                            views.hits,
                            views.voters};
    entry_->form == Kernel::simd ? knn::host_vote(all) : knn::device_vote(space, all);
    std::vector<Index> counts = to_host(space, views.hits.data(), 2 * votes);
    counts.push_back(query_labels ? count : 0);
    comm_.sum(counts.data(), 2 * votes + 1);
    auto const top5 = counts.begin() + votes;
    return {counts.back(), {counts.begin(), top5}, {top5, top5 + votes}};
  }

  std::string algorithm() const { return entry_->describe(*kernel_); }

 private:
  void answer(Space const& space, knn::QueryBatch const& batch, In<T, 2> queries, knn::Neighbours<R> const& results,
              Progress& progress) {
    Workspace workspace(workspace_);
    knn::BatchViews<T> const views(problem_, workspace);
    Range const all{0, batch.queries.size()};
    Range const places = batch.places_of({comm_.rank(), comm_.rank() + 1});
    // The same queries, among this rank's.
    Index const first = places.empty() ? 0 : batch.queries.begin + places.begin - batch.owned[comm_.rank()].begin;
    Range const own{first, first + places.size()};
    copy_bytes(space, rows_of(views.queries, places).data(), rows_of(queries, own).data(),
               own.size() * problem_.features * Index{sizeof(T)});
    knn::share_queries<T>(space, comm_, batch, views.queries);
    kernel_->run(space, train_->rows(), train_->prepare(space, rows_of(views.queries, all), views.terms),
                 views.lists[0].part(all), workspace, progress);
    knn::merge_neighbours(space, comm_, entry_->form, problem_.options.metric, batch, views.lists, results.part(own));
  }

  Comm comm_;
  knn::Problem problem_;
  knn::Entry const* entry_ = nullptr;
  std::optional<knn::TrainSet<T>> train_;
  std::unique_ptr<knn::KnnKernel<T>> kernel_;
  Buffer<char> workspace_;
  Buffer<Index> vote_k_;
  /// The most queries that every rank can search at a time.
  Index batch_ = 0;
};

template <class T>
Knn<T>::Knn(Space const& space, Comm const& comm, In<T, 2> train, KnnOptions const& options)
    : plan_(std::make_unique<Plan>(space, comm, train, std::nullopt, options)) {}
template <class T>
Knn<T>::Knn(Space const& space, Comm const& comm, In<T, 2> train, In<Index, 1> labels, KnnOptions const& options)
    : plan_(std::make_unique<Plan>(space, comm, train, labels, options)) {}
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
  plan_->run(space, queries, scores, ids, std::nullopt);
}

template <class T>
void Knn<T>::run(Space const& space, In<T, 2> queries, Out<Real<T>, 2> scores, Out<Index, 2> ids,
                 Out<Index, 2> labels) {
  plan_->run(space, queries, scores, ids, labels);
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
