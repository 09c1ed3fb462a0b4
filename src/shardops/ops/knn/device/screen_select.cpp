#include "shardops/ops/knn/device/screen_select.hpp"

#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/knn/device/rescore.hpp"
#include "shardops/ops/knn/device/sort.hpp"

namespace shardops::knn {

using Bounds = Vector<float16>;
static_assert(Bounds::size == sample_run);

/// A count for each value of a byte, and one for each 16 of those.
constexpr int radix_bins = 256 + 16;

/// The key of this rank, from 1, among `count`, by radix selection. Every member makes the call.
template <class KeyAt>
KOKKOS_INLINE_FUNCTION int key_of_rank(Team const& team, Scratch<int> const& bins, int count, int rank,
                                       KeyAt const& key_at) {
  if (rank > count) return lowest_key;
  int found = 0;
  for (int shift = 8; shift >= 0; shift -= 8) {
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, 256), [&](int bin) { bins(bin) = 0; });
    team.team_barrier();
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count), [&](int i) {
      int const digits = key_at(i) >> shift;
      if (digits >> 8 == found) Kokkos::atomic_add(&bins(digits & 255), 1);
    });
    team.team_barrier();
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, 16), [&](int group) {
      int sum = 0;
      for (int i = 0; i < 16; ++i) sum += bins(16 * group + (group + i) % 16);
      bins(256 + group) = sum;
    });
    team.team_barrier();
    int group = 15;
    for (; bins(256 + group) < rank; --group) rank -= bins(256 + group);
    int bin = 16 * group + 15;
    for (; bins(bin) < rank; --bin) rank -= bins(bin);
    found = found << 8 | bin;
    team.team_barrier();
  }
  return found;
}

void set_thresholds(Space const& space, ScreenSample const& sample, In<float16, 2> queries, In<float16, 2> rows,
                    In<float16, 2> bounds, ScreenLists const& lists, MissedQueries const& missed) {
  auto const runs = static_cast<int>(sample.size / sample_run);
  auto const rank = static_cast<int>(sample.rank);
  for_each_team(
      space, "shardops::knn::thresholds", side(queries, 0), team_threads, scratch_bytes<int>(radix_bins),
      KOKKOS_LAMBDA(Team const& team, Index query) {
        auto const best_of = [&](int run) {
          Bounds const loaded = Bounds::load(bounds(query, run * sample_run));
          float best = -HUGE_VALF;
          for (float16 const bound : loaded.values) best = fmaxf(best, bound);
          return key_of(float16(best));
        };
        int const key = key_of_rank(team, Scratch<int>(team.team_scratch(0), int{radix_bins}), runs, rank, best_of);
        // The k-th score can lie twice a row's error under its bound. The rows at the threshold tell how much that is.
        int const threshold = team_min<int>(team, {0, runs}, [&](Index run) {
          if (key == lowest_key || best_of(static_cast<int>(run)) != key) return key;
          Index place = run * sample_run;
          while (!(bounds(query, place) == bound_of(key))) ++place;
          float error = 0;
          for (Index j = side(rows, 1) - 3; j < side(rows, 1); ++j) error += queries(query, j) * rows(place, j);
          return key_below(bound_of(key) - 2 * bound_scale * error - 0x1p-10F * fabsf(bound_of(key)));
        });
        if (team.team_rank() > 0) return;
        lists.queries(query).threshold = threshold;
        if (query == 0) missed.count(0) = 0;
      });
}

void filter_bounds(Space const& space, In<float16, 2> bounds, Index first_place, ScreenLists const& lists) {
  constexpr int threads = 256;
  constexpr int loads = 4;
  constexpr int step = threads * Bounds::size;
  auto const width = static_cast<int>(side(bounds, 1));
  // The queries change faster than the strips, so that few threads add to one list at a time.
  for_each(
      space, "shardops::knn::filter", grid(ceil_div(width, loads * step), side(bounds, 0), threads),
      KOKKOS_LAMBDA(Index strip, Index query, Index thread) {
        auto const first = static_cast<int>(strip * loads * step + thread * Bounds::size);
        Bounds loaded[loads];
        for (int i = 0; i < loads; ++i) {
          loaded[i] = Bounds::load(bounds(query, lesser(first + i * step, width - Bounds::size)));
        }
        float const threshold = bound_of(lists.queries(query).threshold);
        unsigned passed = 0;
        for (int i = 0; i < loads; ++i) {
          unsigned some = 0;
          for (int j = 0; j < Bounds::size; ++j) some |= (loaded[i].values[j] >= threshold ? 1U : 0U) << j;
          passed |= first + i * step < width ? some << i * Bounds::size : 0U;
        }
        auto const column = [&](int bit) { return first + bit / Bounds::size * step + bit % Bounds::size; };
        lists.append(
            query, passed, [&](int bit) { return bounds(query, column(bit)); },
            [&](int bit) { return static_cast<int>(first_place) + column(bit); });
      });
}

template <class T>
void rescore_candidates(Space const& space, TrainRows<T> const& train, Queries<T> const& queries, ShuffledOrder order,
                        ScreenLists const& lists, Out<ScoredRow, 2> shortlists, Neighbours<float> const& neighbours,
                        MissedQueries const& missed) {
  Index const sortable = lesser<Index>(sort_bytes / sizeof(ScoredRow), 2 * train.k + 64);
  // Few queries leave most of a GPU idle, so each gets the largest team.
  int const threads = side(queries.rows, 0) <= 256 ? 1024 : team_threads;
  for_each_team(
      space, "shardops::knn::rescore", side(queries.rows, 0), threads,
      scratch_bytes<ScoredRow>(sortable) + scratch_bytes<int>(radix_bins + 1),
      KOKKOS_LAMBDA(Team const& team, Index query) {
        Scratch<ScoredRow> const sorting(team.team_scratch(0), sortable);
        Scratch<int> const bins(team.team_scratch(0), radix_bins + 1);
        int& listed = bins(int{radix_bins});
        Out<ScoredRow, 1> const best(&shortlists(query, 0), side(shortlists, 1));
        ScreenQuery const& state = lists.queries(query);
        auto const miss = [&] {
          if (team.team_rank() == 0) missed.queries(Kokkos::atomic_fetch_add(&missed.count(0), 1)) = query;
        };
        if (state.count > side(lists.keys, 1)) return miss();
        if (team.team_rank() == 0) listed = 0;
        team.team_barrier();

        // First the k highest bounds and a few. Their k-th score names the keys that could still beat it, usually none.
        auto const key_at = [&](int i) -> int { return lists.keys(query, i); };
        auto const wanted = static_cast<int>(lesser<Index>(train.k + train.k / 16 + 8, state.count + 1));
        int low = greater(key_of_rank(team, bins, state.count, wanted, key_at), state.threshold);
        int scored = 0;
        for (int high = 1 << 16; low < high;) {
          if (low < state.threshold) return miss();
          Kokkos::parallel_for(Kokkos::TeamThreadRange(team, state.count), [&](int i) {
            if (key_at(i) < low || key_at(i) >= high) return;
            int const slot = Kokkos::atomic_fetch_add(&listed, 1);
            if (slot < side(best, 0)) best(slot).row = static_cast<int>(order.place(lists.places(query, i)));
          });
          team.team_barrier();
          int const count = listed;
          if (count > side(best, 0)) return miss();
          Kokkos::parallel_for(Kokkos::TeamThreadRange(team, (count - scored) * ScoreLanes::count), [&](int item) {
            ScoredRow& each = best(scored + item / ScoreLanes::count);
            float const score = exact_score(train, queries, query, each.row, item % ScoreLanes::count);
            if (item % ScoreLanes::count == 0) each.score = score;
          });
          scored = count;
          team_sort(team, best, scored, sorting);
          high = low;
          low = scored < train.k ? lowest_key : state.least_key(best(train.k - 1).score);
        }
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, train.k), [&](Index place) {
          if (place >= scored) return train.leave_empty(neighbours, query, place);
          train.write(neighbours, query, place, best(place).score, best(place).row);
        });
      });
}

template void rescore_candidates(Space const&, TrainRows<float> const&, Queries<float> const&, ShuffledOrder,
                                 ScreenLists const&, Out<ScoredRow, 2>, Neighbours<float> const&, MissedQueries const&);
template void rescore_candidates(Space const&, TrainRows<bfloat16> const&, Queries<bfloat16> const&, ShuffledOrder,
                                 ScreenLists const&, Out<ScoredRow, 2>, Neighbours<float> const&, MissedQueries const&);

}  // namespace shardops::knn
