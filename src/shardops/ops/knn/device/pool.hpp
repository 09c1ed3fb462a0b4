#pragma once

// Selection and exact scoring by a team. Every member makes every call, and holds the same state.

#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/knn/device/sort.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"
#include "shardops/ops/knn/plan/sizes.hpp"
#include "shardops/ops/knn/shard.hpp"

namespace shardops::knn {

/// Gives one query's candidates their final scores. A fixed number of lanes share a row, so that reads coalesce and the
/// sums do not depend on the team's size.
template <class T>
class TeamRescore {
 public:
  using R = Real<T>;

  static Index scratch() { return scratch_bytes<double>(2 * group * lanes); }

  KOKKOS_FUNCTION TeamRescore(Team const& team, Shard<T> const& shard, Queries<T> const& queries, Index query)
      : shard_(shard),
        query_(queries.rows.row(query)),
        squares_(queries.terms[query].squares),
        parts_(team.team_scratch(0), 2 * group * lanes) {}

  KOKKOS_FUNCTION void operator()(Team const& team, Candidate<R>* candidates, Index count) const {
    for (Index first = 0; first < count; first += group) {
      Index const size = count - first < group ? count - first : group;
      Kokkos::parallel_for(Kokkos::TeamThreadRange(team, size * lanes),
                           [&](Index part) { sum_part(candidates[first + part / lanes], part); });
      team.team_barrier();
      Kokkos::parallel_for(Kokkos::TeamThreadRange(team, size), [&](Index i) { add_parts(candidates[first + i], i); });
      team.team_barrier();
    }
  }

 private:
  static constexpr Index lanes = 16;
  static constexpr Index group = 16;

  KOKKOS_FUNCTION void sum_part(Candidate<R> const& candidate, Index part) const {
    if (candidate.settled()) return;
    T const* const row = shard_.rows.row(candidate.row);
    double sum = 0;
    double squares = 0;
    for (Index j = part % lanes; j < shard_.rows.columns; j += lanes) {
      double const q = query_[j];
      double const x = row[j];
      // One product for all metrics, so that every kernel fuses it alike, and equal rows tie.
      bool const l2 = shard_.metric == KnnMetric::l2;
      sum += (l2 ? q - x : q) * (l2 ? q - x : x);
      squares += x * x;
    }
    parts_(part) = sum;
    parts_(group * lanes + part) = squares;
  }

  KOKKOS_FUNCTION void add_parts(Candidate<R>& candidate, Index i) const {
    if (candidate.settled()) return;
    double sum = 0;
    double squares = 0;
    for (Index part = i * lanes; part < (i + 1) * lanes; ++part) {
      sum += parts_(part);
      squares += parts_(group * lanes + part);
    }
    candidate.lower = candidate.upper = final_score<R>(shard_.metric, sum, squares_, squares);
  }

  Shard<T> const& shard_;
  T const* query_;
  double squares_;
  Scratch<double> parts_;
};

/// Keeps the k best of one pool's candidates, and has as few of them scored exactly as it can.
template <class R, class Rescore>
class TeamPool {
 public:
  static Index scratch() { return scratch_bytes<Candidate<R>>(sortable) + scratch_bytes<int>(1); }

  KOKKOS_FUNCTION TeamPool(Team const& team, Rescore const& rescore, Pool<R> pool, Candidate<R>* candidates, Index k,
                           Index crowded)
      : team_(team),
        rescore_(rescore),
        pool_(pool),
        candidates_(candidates),
        k_(k),
        crowded_(crowded),
        sorting_(team.team_scratch(0), static_cast<Index>(sortable)),
        admitted_(team.team_scratch(0), 1) {}

  KOKKOS_FUNCTION Pool<R> state() const { return pool_; }

  /// Admits those of `candidate_at(i)`, for the at most team_strip places i in `strip`, that pass the cut.
  template <class CandidateAt>
  KOKKOS_FUNCTION void offer(Range strip, CandidateAt const& candidate_at) {
    Kokkos::single(Kokkos::PerTeam(team_), [&] { admitted_(0) = 0; });
    team_.team_barrier();
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team_, strip.begin, strip.end), [&](Index i) {
      Candidate<R> const candidate = candidate_at(i);
      if (pool_.cut.spares(candidate))
        candidates_[pool_.count + Kokkos::atomic_fetch_add(&admitted_(0), 1)] = candidate;
    });
    team_.team_barrier();
    pool_.count += admitted_(0);
    team_.team_barrier();
    if (pool_.count < crowded_) return;
    prune();
    if (pool_.count > (k_ + crowded_) / 2) settle();
  }

  /// Sorts by the lower bounds, raises the cut to the k-th, and drops all after the last candidate that it spares.
  KOKKOS_FUNCTION void prune() {
    if (pool_.count <= k_) return;
    sort_and_cut();
    pool_.count = team_max<Index>(team_, {k_ - 1, pool_.count},
                                  [&](Index i) { return pool_.cut.spares(candidates_[i]) ? i + 1 : k_; });
  }

  /// Leaves the best k, or all if there are fewer, settled and sorted.
  KOKKOS_FUNCTION void settle() {
    rescore_(team_, candidates_, pool_.count);
    sort_and_cut();
    pool_.count = lesser(pool_.count, k_);
  }

 private:
  static constexpr Index sortable = sort_bytes / sizeof(Candidate<R>);

  KOKKOS_FUNCTION void sort_and_cut() {
    team_sort(team_, candidates_, pool_.count, sorting_);
    if (pool_.count < k_) return;
    Candidate<R> const last = candidates_[k_ - 1];
    if (beats(last.lower, last.row, pool_.cut.score, pool_.cut.row)) pool_.cut = {last.lower, last.row};
  }

  Team const& team_;
  Rescore const& rescore_;
  Pool<R> pool_;
  Candidate<R>* candidates_;
  Index k_;
  Index crowded_;
  Scratch<Candidate<R>> sorting_;
  Scratch<int> admitted_;
};

}  // namespace shardops::knn
