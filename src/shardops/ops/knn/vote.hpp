#pragma once

// The weighted vote, and the arithmetic that its host and device forms share.

#include <cmath>

#include "shardops/exec/views.hpp"

namespace shardops::knn {

/// A neighbour in a vote. A query's voters are sorted, so that those of one label lie together, best first.
struct Voter {
  Index label;
  /// In the list of neighbours.
  Index place;
  double weight;
  /// In a label's first voter, its votes. Negative in the others, and where none of them takes part.
  double total;

  KOKKOS_FUNCTION bool operator<(Voter const& other) const {
    return label < other.label || (label == other.label && place < other.place);
  }
  /// Whether its label comes before `other`, which got `votes`.
  KOKKOS_FUNCTION bool outvotes(double votes, Index other) const {
    return total > votes || (total == votes && label < other);
  }
};

/// The votes of a rank's queries.
template <class R>
struct Votes {
  /// [queries, k]
  In<R, 2> scores;
  In<Index, 2> labels;
  /// [queries], or empty.
  In<Index, 1> query_labels;
  In<Index, 1> vote_k;
  double temperature;
  /// [votes, queries]
  Out<Index, 2> predictions;
  /// [2, votes]: the top-1 and top-5 counts, which are added to.
  Out<Index, 2> hits;
  /// [queries at a time, the largest of vote_k], as scratch.
  Out<Voter, 2> voters;

  /// The softmax's divisor is left out, as it changes no order.
  KOKKOS_FUNCTION Voter voter(Index query, Index place) const {
    double const behind = fabs(static_cast<double>(scores(query, place)) - static_cast<double>(scores(query, 0)));
    return {labels(query, place), place, exp(-behind / temperature), -1};
  }

  /// `ahead` labels came before a query's own, which got `total` votes.
  KOKKOS_FUNCTION void count_hit(Index vote, double total, Index ahead) const {
    if (total >= 0 && ahead < 1) Kokkos::atomic_add(&hits(0, vote), Index{1});
    if (total >= 0 && ahead < 5) Kokkos::atomic_add(&hits(1, vote), Index{1});
  }
};

/// Voter::total for voter `at`, when the first `count` neighbours take part.
KOKKOS_INLINE_FUNCTION double total_of(Out<Voter, 1> const& voters, Index at, Index count) {
  Index const label = voters(at).label;
  if (voters(at).place >= count || (at > 0 && voters(at - 1).label == label)) return -1;
  double total = 0;
  for (; at < side(voters, 0) && voters(at).label == label && voters(at).place < count; ++at)
    total += voters(at).weight;
  return total;
}

template <class R>
void host_vote(Votes<R> const& votes);
template <class R>
void device_vote(Space const& space, Votes<R> const& votes);

}  // namespace shardops::knn
