#pragma once

// The arithmetic of the vote, which both forms of its kernel share.

#include <cmath>

#include "shardops/core/index.hpp"

namespace shardops::knn {

/// One neighbour's voice. A query's ballots are sorted, so that those for one label lie together, best first.
struct Ballot {
  Index label;
  /// In the list of neighbours.
  Index place;
  double weight;
  /// In a label's first ballot, its votes. Negative in the others, and where the label has no voter.
  double total;

  SHARDOPS_HOST_DEVICE bool operator<(Ballot const& other) const {
    return label < other.label || (label == other.label && place < other.place);
  }
};

/// The votes of a rank's queries.
template <class R>
struct Election {
  /// [queries, k]
  R const* scores;
  Index const* labels;
  /// [queries], or null.
  Index const* query_labels;
  /// [votes, queries]
  Index* predictions;
  Index queries;
  Index k;
  double temperature;

  /// The softmax's divisor is left out, as it changes no order.
  SHARDOPS_HOST_DEVICE Ballot ballot(Index query, Index place) const {
    double const behind = fabs(static_cast<double>(scores[query * k + place]) - static_cast<double>(scores[query * k]));
    return {labels[query * k + place], place, exp(-behind / temperature), -1};
  }
};

/// Ballot::total for ballot `at` of `count`, when the first `voters` neighbours vote.
SHARDOPS_HOST_DEVICE inline double total_of(Ballot const* ballots, Index count, Index at, Index voters) {
  Index const label = ballots[at].label;
  if (ballots[at].place >= voters || (at > 0 && ballots[at - 1].label == label)) return -1;
  double total = 0;
  for (; at < count && ballots[at].label == label && ballots[at].place < voters; ++at) total += ballots[at].weight;
  return total;
}

/// Whether the ballot's label comes before `label`, which got `total` votes.
SHARDOPS_HOST_DEVICE inline bool outvotes(Ballot const& ballot, double total, Index label) {
  return ballot.total > total || (ballot.total == total && ballot.label < label);
}

}  // namespace shardops::knn
