#include "shardops/ops/knn/vote.hpp"

#include <algorithm>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/knn/candidate.hpp"
#include "shardops/ops/knn/device/sort.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {

/// The votes to hold, and where they are counted.
struct Tally {
  Index const* voters;
  Index votes;
  /// The most voters of any.
  Index most;
  Index* hits;

  /// `ahead` labels came before the query's own, which got `total` votes.
  KOKKOS_FUNCTION void record(Index vote, double total, Index ahead) const {
    if (total >= 0 && ahead < 1) Kokkos::atomic_add(&hits[vote], Index{1});
    if (total >= 0 && ahead < 5) Kokkos::atomic_add(&hits[votes + vote], Index{1});
  }
};

template <class R>
void host_vote(Election<R> const& election, Tally const& tally, Index query, Ballot* ballots) {
  Ballot* const end = ballots + tally.most;
  for (Index place = 0; place < tally.most; ++place) ballots[place] = election.ballot(query, place);
  std::sort(ballots, end);
  for (Index vote = 0; vote < tally.votes; ++vote) {
    for (Index at = 0; at < tally.most; ++at) ballots[at].total = total_of(ballots, tally.most, at, tally.voters[vote]);
    Ballot const* const winner =
        std::min_element(ballots, end, [](Ballot const& a, Ballot const& b) { return outvotes(a, b.total, b.label); });
    election.predictions[vote * election.queries + query] = winner->label;
    if (election.query_labels == nullptr) continue;
    Index const truth = election.query_labels[query];
    Ballot const* const own = std::find_if(ballots, end, [&](Ballot const& ballot) { return ballot.label == truth; });
    if (own == end) continue;
    tally.record(vote, own->total, std::count_if(ballots, end, [&](Ballot const& ballot) {
                   return outvotes(ballot, own->total, truth);
                 }));
  }
}

/// The most votes of any label that `counts`; negative if none has a voter.
template <class Counts>
KOKKOS_FUNCTION double most_votes(Team const& team, Ballot const* ballots, Index count, Counts const& counts) {
  return team_max<double>(team, {0, count},
                          [&](Index at) { return counts(ballots[at].label) ? ballots[at].total : -1.0; });
}

KOKKOS_INLINE_FUNCTION Index winning_label(Team const& team, Ballot const* ballots, Index count) {
  double const total = most_votes(team, ballots, count, [](Index /*label*/) { return true; });
  return team_min<Index>(team, {0, count},
                         [&](Index at) { return ballots[at].total == total ? ballots[at].label : INT64_MAX; });
}

KOKKOS_INLINE_FUNCTION void judge(Team const& team, Tally const& tally, Index vote, Ballot const* ballots,
                                  Index truth) {
  double const total = most_votes(team, ballots, tally.most, [&](Index label) { return label == truth; });
  auto const ahead =
      team_sum<Index>(team, {0, tally.most}, [&](Index at) { return outvotes(ballots[at], total, truth) ? 1 : 0; });
  Kokkos::single(Kokkos::PerTeam(team), [&] { tally.record(vote, total, ahead); });
}

template <class R>
void team_vote(Space const& space, Election<R> election, Tally tally, Range queries, Ballot* boxes) {
  Index const sortable = sort_bytes / sizeof(Ballot);
  for_each_team(
      space, "shardops::knn::vote", queries.size(), team_threads, scratch_bytes<Ballot>(sortable),
      KOKKOS_LAMBDA(Team const& team, Index box) {
        Index const query = queries.begin + box;
        Ballot* const ballots = boxes + box * tally.most;
        auto const all = Kokkos::TeamThreadRange(team, tally.most);
        Kokkos::parallel_for(all, [&](Index place) { ballots[place] = election.ballot(query, place); });
        team_sort(team, ballots, tally.most, Scratch<Ballot>(team.team_scratch(0), sortable));
        for (Index vote = 0; vote < tally.votes; ++vote) {
          Index const voters = tally.voters[vote];
          Kokkos::parallel_for(all, [&](Index at) { ballots[at].total = total_of(ballots, tally.most, at, voters); });
          team.team_barrier();
          Index const label = winning_label(team, ballots, tally.most);
          Kokkos::single(Kokkos::PerTeam(team), [&] { election.predictions[vote * election.queries + query] = label; });
          if (election.query_labels != nullptr) judge(team, tally, vote, ballots, election.query_labels[query]);
          team.team_barrier();
        }
      });
}

Vote::Vote(Job const& job, Sizes const& sizes)
    : kernel_(job.options.kernel),
      boxes_(sizes.ballot_boxes),
      most_voters_(job.most_voters()),
      voters_(to_device("shardops::knn::vote_k", job.options.vote_k)),
      hits_("shardops::knn::vote_hits", 2 * voters_.size()),
      ballots_("shardops::knn::ballots", checked_product(boxes_, most_voters_)) {}

template <class R>
std::vector<Index> Vote::run(Space const& space, Election<R> const& election) const {
  Tally const tally{voters_.data(), voters_.size(), most_voters_, hits_.data()};
  zero_bytes(space, hits_.data(), hits_.size() * Index{sizeof(Index)});
  Progress progress(election.queries);
  Index const length = kernel_ == Kernel::simd ? boxes_ * ceil_div(1 << 16, tally.most) : boxes_;
  for (Index index = 0; index * length < election.queries; ++index) {
    Range const queries = piece({0, election.queries}, length, index);
    if (kernel_ == Kernel::simd) {
      host_for("shardops::knn::vote", boxes_, [&](Index box, int /*worker*/) {
        Range const part = even_part(queries.size(), boxes_, box);
        for (Index i = part.begin; i < part.end; ++i) {
          host_vote(election, tally, queries.begin + i, ballots_.data() + box * tally.most);
        }
      });
    } else {
      team_vote(space, election, tally, queries, ballots_.data());
    }
    progress.advance(queries.size());
  }
  return to_host(space, hits_.data(), hits_.size());
}

template std::vector<Index> Vote::run(Space const&, Election<float> const&) const;
template std::vector<Index> Vote::run(Space const&, Election<double> const&) const;

}  // namespace shardops::knn
