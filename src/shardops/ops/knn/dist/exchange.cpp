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

/// The results so far, as a kernel would list them.
template <class R>
void read_results(Space const& space, Results<R> const& results, Neighbours<R> const& lists) {
  for_each(
      space, "shardops::knn::earlier_results", grid_of(lists.ids), KOKKOS_LAMBDA(Index query, Index place) {
        Neighbours<R> const& from = results.lists;
        if (place == side(from.ids, 1)) return TrainRows<R>::leave_empty(lists, query, place);
        lists.set(query, place, results.converted(from.scores(query, place)), from.ids(query, place),
                  side(from.labels, 1) > 0 ? from.labels(query, place) : 0);
      });
}

/// Where each list has its query's own row. If it has none, its last place is the one to go.
template <class R>
void find_selves(Space const& space, Neighbours<R> const& lists, Results<R> const& results) {
  for_each(
      space, "shardops::knn::find_selves", side(lists.ids, 0), KOKKOS_LAMBDA(Index query) {
        Index place = 0;
        while (place < side(results.lists.ids, 1) && lists.ids(query, place) != results.first_self + query) ++place;
        results.self_places(query) = place;
      });
}

template <class R>
void write_results(Space const& space, Neighbours<R> const& lists, Results<R> const& results) {
  bool const excludes = results.self_places.size() > 0;
  if (excludes) find_selves(space, lists, results);
  for_each(
      space, "shardops::knn::results", grid_of(results.lists.ids), KOKKOS_LAMBDA(Index query, Index place) {
        Index const from = excludes && place >= results.self_places(query) ? place + 1 : place;
        results.lists.copy(query, place, lists, from);
        results.lists.scores(query, place) = results.converted(lists.scores(query, from));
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
void share_floors(Space const& space, Comm const& comm, QueryBatch const& batch, Results<R> const& results,
                  Out<R, 2> floors) {
  Out<R, 2> const own = rows_of(floors, batch.places_of({comm.rank(), comm.rank() + 1}));
  for_each(
      space, "shardops::knn::floors", side(own, 0), KOKKOS_LAMBDA(Index query) {
        own(query, 0) = results.converted(results.lists.scores(query, side(results.lists.scores, 1) - 1));
      });
  share_queries<R>(space, comm, batch, floors);
}

template <class R>
void merge_neighbours(Space const& space, Comm const& comm, Kernel form, QueryBatch const& batch,
                      std::array<Neighbours<R>, 3> lists, Results<R> const& results) {
  Neighbours<R>& held = lists[0];
  Neighbours<R> const& incoming = lists[1];
  Neighbours<R>& merged = lists[2];
  auto const merge_incoming = [&](Range places) {
    if (form == Kernel::simd) {
      host_merge(held.part(places), incoming.part(places), merged.part(places));
    } else {
      team_merge(space, held.part(places), incoming.part(places), merged.part(places));
    }
    std::swap(held, merged);
  };
  for (Halving const& step : halvings(comm.size(), comm.rank())) {
    Range const kept = batch.places_of(step.own);
    auto sends = messages<Send>(step.partner, held.part(batch.places_of(step.other)));
    if (step.clients.empty()) comm.exchange(space, sends, {});
    for (Index client = step.clients.begin; client < step.clients.end; ++client) {
      comm.exchange(space, std::exchange(sends, {}), messages<Receive>(client, incoming.part(kept)));
      merge_incoming(kept);
    }
  }
  Range const own = batch.places_of({comm.rank(), comm.rank() + 1});
  if (results.are_begun) {
    read_results(space, results, incoming.part(own));
    if (form == Kernel::simd) space.fence();
    merge_incoming(own);
  }
  write_results(space, held.part(own), results);
}

template void share_queries<float>(Space const&, Comm const&, QueryBatch const&, Out<float, 2>);
template void share_queries<double>(Space const&, Comm const&, QueryBatch const&, Out<double, 2>);
template void share_queries<bfloat16>(Space const&, Comm const&, QueryBatch const&, Out<bfloat16, 2>);
template void share_floors(Space const&, Comm const&, QueryBatch const&, Results<float> const&, Out<float, 2>);
template void share_floors(Space const&, Comm const&, QueryBatch const&, Results<double> const&, Out<double, 2>);
template void merge_neighbours(Space const&, Comm const&, Kernel, QueryBatch const&, std::array<Neighbours<float>, 3>,
                               Results<float> const&);
template void merge_neighbours(Space const&, Comm const&, Kernel, QueryBatch const&, std::array<Neighbours<double>, 3>,
                               Results<double> const&);

}  // namespace shardops::knn
