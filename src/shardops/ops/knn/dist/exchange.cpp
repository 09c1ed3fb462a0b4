#include "shardops/ops/knn/dist/exchange.hpp"

#include <utility>

#include "shardops/exec/host.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {

/// Whether place j of `b` comes before place i of `a`.
template <class R>
KOKKOS_INLINE_FUNCTION bool b_leads(Neighbours<R> const& a, Neighbours<R> const& b, Index query, Index i, Index j) {
  return beats(b.scores(query, j), b.ids(query, j), a.scores(query, i), a.ids(query, i));
}

template <class R>
void host_merge(Neighbours<R> const& a, Neighbours<R> const& b, Neighbours<R> const& merged) {
  host_for("shardops::knn::merge", side(merged.ids, 0), [&](Index query, int /*worker*/) {
    for (Index place = 0, i = 0, j = 0; place < side(merged.ids, 1); ++place) {
      bool const from_b = b_leads(a, b, query, i, j);
      merged.copy(query, place, from_b ? b : a, from_b ? j++ : i++);
    }
  });
}

/// Each place finds by bisection how many of those before it come from `a`.
template <class R>
void team_merge(Space const& space, Neighbours<R> const& a, Neighbours<R> const& b, Neighbours<R> const& merged) {
  for_each(
      space, "shardops::knn::merge", grid_of(merged.ids), KOKKOS_LAMBDA(Index query, Index place) {
        Index low = 0;
        for (Index high = place; low < high;) {
          Index const middle = low + (high - low) / 2;
          if (b_leads(a, b, query, middle, place - middle - 1)) {
            high = middle;
          } else {
            low = middle + 1;
          }
        }
        bool const from_b = b_leads(a, b, query, low, place - low);
        merged.copy(query, place, from_b ? b : a, from_b ? place - low : low);
      });
}

template <class R>
void write_results(Space const& space, Neighbours<R> const& lists, bool negated, Neighbours<R> const& results) {
  for_each(
      space, "shardops::knn::results", grid_of(lists.ids), KOKKOS_LAMBDA(Index query, Index place) {
        results.copy(query, place, lists, place);
        // Either way a zero of any sign becomes +0.
        R const score = lists.scores(query, place);
        results.scores(query, place) = negated ? 0 - score : 0 + score;
      });
}

template <class Message, class View>
Message message(Index peer, View const& view) {
  return {static_cast<int>(peer), view.data(), static_cast<Index>(view.size())};
}

template <class Message, class R>
std::vector<Message> messages(Index peer, Neighbours<R> const& lists) {
  return {message<Message>(peer, lists.scores), message<Message>(peer, lists.ids),
          message<Message>(peer, lists.labels)};
}

template <class T>
void share_queries(Space const& space, Comm const& comm, QueryBatch const& batch, Out<T, 2> rows) {
  auto const steps = halvings(comm.size(), comm.rank());
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    std::vector<Send> sends;
    for (Index client = step->clients.begin; client < step->clients.end; ++client) {
      sends.push_back(message<Send>(client, rows_of(rows, batch.places_of(step->own))));
    }
    std::vector<Receive> const receives(1,
                                        message<Receive>(step->partner, rows_of(rows, batch.places_of(step->other))));
    comm.exchange(space, sends, receives);
  }
}

template <class R>
void merge_neighbours(Space const& space, Comm const& comm, Kernel form, KnnMetric metric, QueryBatch const& batch,
                      std::array<Neighbours<R>, 3> lists, Neighbours<R> const& results) {
  auto& [held, incoming, merged] = lists;
  for (Halving const& step : halvings(comm.size(), comm.rank())) {
    Range const kept = batch.places_of(step.own);
    auto sends = messages<Send>(step.partner, held.part(batch.places_of(step.other)));
    if (step.clients.empty()) comm.exchange(space, sends, {});
    for (Index client = step.clients.begin; client < step.clients.end; ++client) {
      comm.exchange(space, std::exchange(sends, {}), messages<Receive>(client, incoming.part(kept)));
      if (form == Kernel::simd) {
        host_merge(held.part(kept), incoming.part(kept), merged.part(kept));
      } else {
        team_merge(space, held.part(kept), incoming.part(kept), merged.part(kept));
      }
      std::swap(held, merged);
    }
  }
  write_results(space, held.part(batch.places_of({comm.rank(), comm.rank() + 1})), metric == KnnMetric::l2, results);
}

template void share_queries<float>(Space const&, Comm const&, QueryBatch const&, Out<float, 2>);
template void share_queries<double>(Space const&, Comm const&, QueryBatch const&, Out<double, 2>);
template void share_queries<bfloat16>(Space const&, Comm const&, QueryBatch const&, Out<bfloat16, 2>);
template void merge_neighbours(Space const&, Comm const&, Kernel, KnnMetric, QueryBatch const&,
                               std::array<Neighbours<float>, 3>, Neighbours<float> const&);
template void merge_neighbours(Space const&, Comm const&, Kernel, KnnMetric, QueryBatch const&,
                               std::array<Neighbours<double>, 3>, Neighbours<double> const&);

}  // namespace shardops::knn
