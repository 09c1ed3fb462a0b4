#pragma once

// Selection and exact scoring by a team. Every member makes every call, and holds the same state.

#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/knn/device/sort.hpp"
#include "shardops/ops/knn/kernel.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {

/// A team screens this many products between two updates of a threshold.
constexpr Index team_strip = 512;

/// Gives one query's candidates their final scores. A fixed number of lanes share a row, so that reads coalesce and the
/// sums do not depend on the team's size.
template <class T>
class TeamRescore {
 public:
  using R = Real<T>;

  static Index scratch() { return scratch_bytes<double>(2 * group * lanes); }

  KOKKOS_FUNCTION TeamRescore(Team const& team, TrainRows<T> const& train, Queries<T> const& queries, Index query)
      : train_(train), queries_(queries), query_(query), parts_(team.team_scratch(0), 2, Index{group}, Index{lanes}) {}

  KOKKOS_FUNCTION void operator()(Team const& team, Out<Candidate<R>, 1> const& candidates, Index count) const {
    for (Index first = 0; first < count; first += group) {
      Index const size = count - first < group ? count - first : group;
      Kokkos::parallel_for(Kokkos::TeamThreadRange(team, size * lanes), [&](Index item) {
        Grid<2>{{size, lanes}}.visit(item, [&](Index i, Index lane) { sum_part(candidates(first + i), i, lane); });
      });
      team.team_barrier();
      Kokkos::parallel_for(Kokkos::TeamThreadRange(team, size), [&](Index i) { add_parts(candidates(first + i), i); });
      team.team_barrier();
    }
  }

 private:
  static constexpr Index lanes = 16;
  static constexpr Index group = 16;

  KOKKOS_FUNCTION void sum_part(Candidate<R> const& candidate, Index i, Index lane) const {
    if (candidate.is_exact()) return;
    double sum = 0;
    double squares = 0;
    for (Index j = lane; j < side(train_.rows, 1); j += lanes) {
      double const q = queries_.rows(query_, j);
      double const x = train_.rows(candidate.row, j);
      // One product for all metrics, so that every kernel fuses it alike, and equal rows tie.
      bool const l2 = train_.metric == KnnMetric::l2;
      sum += (l2 ? q - x : q) * (l2 ? q - x : x);
      squares += x * x;
    }
    parts_(0, i, lane) = sum;
    parts_(1, i, lane) = squares;
  }

  KOKKOS_FUNCTION void add_parts(Candidate<R>& candidate, Index i) const {
    if (candidate.is_exact()) return;
    double sum = 0;
    double squares = 0;
    for (Index lane = 0; lane < lanes; ++lane) {
      sum += parts_(0, i, lane);
      squares += parts_(1, i, lane);
    }
    candidate.lower = candidate.upper = final_score<R>(train_.metric, sum, queries_.terms(query_).squares, squares);
  }

  TrainRows<T> const& train_;
  Queries<T> const& queries_;
  Index query_;
  /// [sums and squares, group, lanes]
  Scratch<double, 3> parts_;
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
