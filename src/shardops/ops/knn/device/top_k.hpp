#pragma once

// Selection and exact scoring by a team. Every member makes every call, and holds the same state.

#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/knn/device/rescore.hpp"
#include "shardops/ops/knn/device/sort.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {

/// A team screens this many products between two updates of a threshold.
constexpr Index team_strip = 512;

/// Gives one query's candidates their final scores.
template <class T>
struct TeamRescore {
  TrainRows<T> const& train;
  Queries<T> const& queries;
  Index query;

  /// Needs a barrier before and after.
  KOKKOS_FUNCTION void operator()(Team const& team, Out<Candidate<Real<T>>, 1> const& candidates, Index count) const {
    // All lanes of a row must see that it is open, so the mark is in the bound that the first does not write.
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count), [&](Index i) {
      if (!candidates(i).is_exact()) candidates(i).upper = static_cast<Real<T>>(HUGE_VAL);
    });
    team.team_barrier();
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count * ScoreLanes::count), [&](Index item) {
      auto& candidate = candidates(item / ScoreLanes::count);
      if (candidate.upper < static_cast<Real<T>>(HUGE_VAL)) return;
      auto const lane = static_cast<int>(item % ScoreLanes::count);
      Real<T> const score = exact_score(train, queries, query, candidate.row, lane);
      if (lane == 0) candidate.lower = score;
    });
    team.team_barrier();
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count),
                         [&](Index i) { candidates(i).upper = candidates(i).lower; });
  }
};

/// Keeps the k best of one list of candidates, and has as few of them scored exactly as it can.
template <class R, class Rescore>
class TeamTopK {
 public:
  static Index scratch() { return scratch_bytes<Candidate<R>>(sortable) + scratch_bytes<int>(1); }

  KOKKOS_FUNCTION TeamTopK(Team const& team, Rescore const& rescore, TopK<R> top_k, Out<Candidate<R>, 1> candidates,
                           Index k, Index prune_at)
      : team_(team),
        rescore_(rescore),
        top_k_(top_k),
        candidates_(candidates),
        k_(k),
        prune_at_(prune_at),
        sorting_(team.team_scratch(0), static_cast<Index>(sortable)),
        admitted_(team.team_scratch(0), 1) {}

  KOKKOS_FUNCTION TopK<R> state() const { return top_k_; }

  /// Admits those of `candidate_at(i)`, for the at most team_strip places i in `strip`, that pass the threshold.
  template <class CandidateAt>
  KOKKOS_FUNCTION void offer(Range strip, CandidateAt const& candidate_at) {
    Kokkos::single(Kokkos::PerTeam(team_), [&] { admitted_(0) = 0; });
    team_.team_barrier();
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team_, strip.begin, strip.end), [&](Index i) {
      Candidate<R> const candidate = candidate_at(i);
      if (top_k_.threshold.admits(candidate))
        candidates_(top_k_.count + Kokkos::atomic_fetch_add(&admitted_(0), 1)) = candidate;
    });
    team_.team_barrier();
    top_k_.count += admitted_(0);
    team_.team_barrier();
    if (top_k_.count < prune_at_) return;
    prune();
    if (top_k_.count > (k_ + prune_at_) / 2) rescore_all();
  }

  /// Sorts by the lower bounds, raises the threshold to the k-th, and drops all after the last candidate that it
  /// admits.
  KOKKOS_FUNCTION void prune() {
    if (top_k_.count <= k_) return;
    sort_and_raise_threshold();
    top_k_.count = team_max<Index>(team_, {k_ - 1, top_k_.count},
                                   [&](Index i) { return top_k_.threshold.admits(candidates_(i)) ? i + 1 : k_; });
  }

  /// Leaves the best k, or all if there are fewer, rescored and sorted.
  KOKKOS_FUNCTION void rescore_all() {
    rescore_(team_, candidates_, top_k_.count);
    sort_and_raise_threshold();
    top_k_.count = lesser(top_k_.count, k_);
  }

 private:
  static constexpr Index sortable = sort_bytes / sizeof(Candidate<R>);

  KOKKOS_FUNCTION void sort_and_raise_threshold() {
    team_sort(team_, candidates_, top_k_.count, sorting_);
    if (top_k_.count < k_) return;
    Candidate<R> const last = candidates_(k_ - 1);
    if (beats(last.lower, last.row, top_k_.threshold.score, top_k_.threshold.row))
      top_k_.threshold = {last.lower, last.row};
  }

  Team const& team_;
  Rescore const& rescore_;
  TopK<R> top_k_;
  Out<Candidate<R>, 1> candidates_;
  Index k_;
  Index prune_at_;
  Scratch<Candidate<R>> sorting_;
  Scratch<int> admitted_;
};

}  // namespace shardops::knn
