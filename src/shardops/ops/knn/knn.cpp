#include "shardops/ops/knn/knn.hpp"

#include <fmt/core.h>

#include <optional>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/require.hpp"
#include "shardops/exec/rows.hpp"
#include "shardops/ops/knn/dist/merge.hpp"
#include "shardops/ops/knn/search.hpp"
#include "shardops/ops/knn/train_set.hpp"
#include "shardops/ops/knn/vote.hpp"

namespace shardops {
namespace {

void require_same_job(Comm const& comm, knn::Job const& job) {
  comm.require_same("the width of train", std::vector<Index>{job.features});
  comm.require_same("the size of a value", std::vector<Index>{size_of(job.element)});
  comm.require_same("the use of labels", std::vector<Index>{job.labelled});
  comm.require_same("k", std::vector<Index>{job.options.k});
  comm.require_same("metric", std::vector<Index>{static_cast<Index>(job.options.metric)});
  comm.require_same("vote_k", job.options.vote_k);
  comm.require_same("temperature", job.options.temperature);
}

/// Gives every rank the whole batch, of which `rows` holds this rank's own queries.
template <class T>
void share(Space const& space, Comm const& comm, knn::QueryBatch const& batch, Matrix<T> rows) {
  auto const steps = knn::halvings(comm.size(), comm.rank());
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    Matrix<T> const known = rows.block(batch.places_of(step->own));
    Matrix<T> const wanted = rows.block(batch.places_of(step->other));
    std::vector<Send> sends;
    for (Index client = step->clients.begin; client < step->clients.end; ++client) {
      sends.emplace_back(static_cast<int>(client), known.data, known.rows * rows.columns);
    }
    comm.exchange(space, sends, {{step->partner, wanted.data, wanted.rows * rows.columns}});
  }
}

}  // namespace

template <class T>
class Knn<T>::Plan {
 public:
  using R = Real<T>;
  using Labels = std::optional<In<Index, 1>>;

  Plan(Comm const& comm, In<T, 2> train, Labels const& labels, KnnOptions const& options) : comm_(comm) {
    Shape const shape = shape_of(train);
    int const row_axis = options.train_transposed ? 1 : 0;
    job_ = {options, element_of<T>(), shape[row_axis], shape[1 - row_axis], labels.has_value(), comm.size()};
    require_same_job(comm, job_);
    std::vector<Range> const shards = ranges_of(comm.all_gather(job_.rows));
    comm.agree([&] {
      job_.options.kernel = resolve(options.kernel);
      knn::require_valid(job_, shards.back().end);
      require_contiguous("train", train);
      if (labels) require_shape("labels", *labels, {job_.rows});
      parts_.emplace(job_, train.data(), labels ? labels->data() : nullptr, shards[comm.rank()].begin);
    });
    batch_ = comm.min(parts_->sizes.batch);
  }

  void run(Space const& space, In<T, 2> queries, Out<R, 2> scores, Out<Index, 2> ids,
           std::optional<Out<Index, 2>> const& labels) {
    Region const region("shardops::knn");
    auto const count = static_cast<Index>(queries.extent(0));
    std::vector<Range> const owned = ranges_of(comm_.all_gather(count));
    comm_.agree([&] {
      require_shape("queries", queries, {count, job_.features});
      require_shape("scores", scores, {count, job_.options.k});
      require_shape("ids", ids, {count, job_.options.k});
      if (labels && !job_.labelled) throw InputError("labels", "labels are asked for, but the plan was given none");
      if (labels) require_shape("labels", *labels, {count, job_.options.k});
      parts_->train.require_scorable(space, "queries", matrix_of(queries), owned[comm_.rank()].begin);
    });
    Index const total = owned.back().end;
    Index const batches = ceil_div(total, batch_);
    Progress progress(total * job_.rows);
    for (Index index = 0; index < batches; ++index) {
      answer(space, {owned, even_part(total, batches, index)}, matrix_of(queries),
             {scores.data(), ids.data(), labels ? labels->data() : nullptr}, progress);
    }
  }

  KnnHits vote(Space const& space, In<R, 2> scores, In<Index, 2> labels, Labels const& query_labels,
               Out<Index, 2> predictions) {
    Region const region("shardops::knn::vote");
    KnnOptions const& options = job_.options;
    auto const count = static_cast<Index>(scores.extent(0));
    auto const votes = static_cast<Index>(options.vote_k.size());
    comm_.agree([&] {
      if (votes == 0) throw InputError("vote_k", "a vote is asked for, but the plan's vote_k is empty");
      require_shape("scores", scores, {count, options.k});
      require_shape("labels", labels, {count, options.k});
      require_shape("predictions", predictions, {votes, count});
      if (query_labels) require_shape("query_labels", *query_labels, {count});
    });
    std::vector<Index> counts = parts_->vote.run(
        space, knn::Election<R>{scores.data(), labels.data(), query_labels ? query_labels->data() : nullptr,
                                predictions.data(), count, options.k, options.temperature});
    counts.push_back(query_labels ? count : 0);
    comm_.sum(counts.data(), 2 * votes + 1);
    auto const top5 = counts.begin() + votes;
    return {counts.back(), {counts.begin(), top5}, {top5, top5 + votes}};
  }

  std::string algorithm() const {
    return fmt::format("gemm screen, exact rescoring ({})", job_.options.kernel == Kernel::simd ? "simd" : "team");
  }

 private:
  /// All that the plan allocates.
  struct Parts {
    Parts(knn::Job const& job, T const* rows, Index const* labels, Index first_id)
        : sizes(knn::sizes_of(job)),
          train(job, rows, labels, first_id),
          queries("shardops::knn::queries", sizes.batch * job.features),
          terms("shardops::knn::query_terms", sizes.batch),
          search(job.options.kernel == Kernel::simd ? knn::make_host_search(train.shard(), sizes)
                                                    : knn::make_team_search(train.shard(), sizes)),
          merger(job, sizes.batch),
          vote(job, sizes) {}

    knn::Sizes sizes;
    knn::TrainSet<T> train;
    Buffer<T> queries;
    Buffer<knn::QueryTerms<R>> terms;
    std::unique_ptr<knn::Search<T>> search;
    knn::Merger<R> merger;
    knn::Vote vote;
  };

  void answer(Space const& space, knn::QueryBatch const& batch, Matrix<T const> queries, knn::Lists<R> const& results,
              Progress& progress) {
    Matrix<T> const rows(parts_->queries.data(), batch.queries.size(), job_.features);
    Range const own = batch.places_of({comm_.rank(), comm_.rank() + 1});
    Index const first = batch.queries.begin + own.begin - batch.owned[comm_.rank()].begin;
    if (!own.empty()) {
      copy_bytes(space, rows.row(own.begin), queries.row(first), own.size() * rows.columns * Index{sizeof(T)});
    }
    share(space, comm_, batch, rows);
    parts_->search->run(space, parts_->train.prepare(space, rows, parts_->terms.data()), parts_->merger.local(),
                        progress);
    parts_->merger.deliver(space, comm_, batch, results, first);
  }

  Comm comm_;
  knn::Job job_;
  std::optional<Parts> parts_;
  /// The most queries that every rank can search at a time.
  Index batch_ = 0;
};

template <class T>
Knn<T>::Knn(Comm const& comm, In<T, 2> train, KnnOptions const& options)
    : plan_(std::make_unique<Plan>(comm, train, std::nullopt, options)) {}

template <class T>
Knn<T>::Knn(Comm const& comm, In<T, 2> train, In<Index, 1> labels, KnnOptions const& options)
    : plan_(std::make_unique<Plan>(comm, train, labels, options)) {}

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
