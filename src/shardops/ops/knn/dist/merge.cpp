#include "shardops/ops/knn/dist/merge.hpp"

#include <utility>

#include "shardops/exec/host.hpp"
#include "shardops/exec/team.hpp"

namespace shardops::knn {

template <class R>
void host_merge(Lists<R> const& a, Lists<R> const& b, Lists<R> const& merged, Range queries, Index k) {
  host_for("shardops::knn::merge", queries.size(), [&](Index task, int /*worker*/) {
    Index const first = (queries.begin + task) * k;
    for (Index place = first, i = first, j = first; place < first + k; ++place) {
      bool const b_leads = beats(b.scores[j], b.ids[j], a.scores[i], a.ids[i]);
      merged.copy(place, b_leads ? b : a, b_leads ? j++ : i++);
    }
  });
}

/// Each place finds by bisection how many of those before it come from `a`.
template <class R>
void team_merge(Space const& space, Lists<R> a, Lists<R> b, Lists<R> merged, Range queries, Index k) {
  for_each(
      space, "shardops::knn::merge", queries.size() * k, KOKKOS_LAMBDA(Index item) {
        Index const place = queries.begin * k + item;
        Index const first = place - item % k;
        auto const b_leads = [&](Index i, Index j) { return beats(b.scores[j], b.ids[j], a.scores[i], a.ids[i]); };
        Index low = first;
        for (Index high = place; low < high;) {
          Index const middle = low + (high - low) / 2;
          if (b_leads(middle, first + place - middle - 1)) {
            high = middle;
          } else {
            low = middle + 1;
          }
        }
        Index const j = first + place - low;
        merged.copy(place, b_leads(low, j) ? b : a, b_leads(low, j) ? j : low);
      });
}

template <class R>
void write_results(Space const& space, Lists<R> lists, Range places, bool negated, Lists<R> results, Index first) {
  for_each(
      space, "shardops::knn::results", places.size(), KOKKOS_LAMBDA(Index i) {
        results.copy(first + i, lists, places.begin + i);
        // Either way a zero of any sign becomes +0.
        R const score = lists.scores[places.begin + i];
        results.scores[first + i] = negated ? 0 - score : 0 + score;
      });
}

template <class Message, class R>
std::vector<Message> messages(Index peer, Lists<R> const& lists, Range queries, Index k) {
  auto const rank = static_cast<int>(peer);
  std::vector<Message> parts{{rank, lists.scores + queries.begin * k, queries.size() * k},
                             {rank, lists.ids + queries.begin * k, queries.size() * k}};
  if (lists.labels != nullptr) parts.emplace_back(rank, lists.labels + queries.begin * k, queries.size() * k);
  return parts;
}

template <class R>
Merger<R>::Merger(Job const& job, Index batch)
    : metric_(job.options.metric), kernel_(job.options.kernel), k_(job.options.k) {
  Index const sets = job.ranks > 1 ? 3 : 1;
  Index const size = checked_product(batch, k_);
  scores_ = Buffer<R>("shardops::knn::scores", checked_product(sets, size));
  ids_ = Buffer<Index>("shardops::knn::ids", sets * size);
  labels_ = Buffer<Index>("shardops::knn::labels", job.labelled ? sets * size : 0);
  for (Index set = 0; set < sets; ++set) {
    lists_[set] = {scores_.data() + set * size, ids_.data() + set * size,
                   job.labelled ? labels_.data() + set * size : nullptr};
  }
}

template <class R>
void Merger<R>::deliver(Space const& space, Comm const& comm, QueryBatch const& batch, Lists<R> const& results,
                        Index first) const {
  auto [held, incoming, merged] = lists_;
  for (Halving const& step : halvings(comm.size(), comm.rank())) {
    Range const kept = batch.places_of(step.own);
    auto sends = messages<Send>(step.partner, held, batch.places_of(step.other), k_);
    if (step.clients.empty()) comm.exchange(space, sends, {});
    for (Index client = step.clients.begin; client < step.clients.end; ++client) {
      comm.exchange(space, std::exchange(sends, {}), messages<Receive>(client, incoming, kept, k_));
      if (kernel_ == Kernel::simd) {
        host_merge(held, incoming, merged, kept, k_);
      } else {
        team_merge(space, held, incoming, merged, kept, k_);
      }
      std::swap(held, merged);
    }
  }
  Range const own = batch.places_of({comm.rank(), comm.rank() + 1});
  write_results(space, held, {own.begin * k_, own.end * k_}, metric_ == KnnMetric::l2, results, first * k_);
}

template class Merger<float>;
template class Merger<double>;

}  // namespace shardops::knn
