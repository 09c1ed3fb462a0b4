#include "shardops/ops/knn/vote.hpp"

#include "shardops/exec/rows.hpp"
#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/knn/device/sort.hpp"

namespace shardops::knn {

template <class R>
KOKKOS_FUNCTION void count_votes(Team const& team, Votes<R> const& votes, Index vote, Index query,
                                 Out<Voter, 1> const& voters) {
  Range const all{0, side(voters, 0)};
  auto const most = team_max<double>(team, all, [&](Index at) { return voters(at).total; });
  auto const winner =
      team_min<Index>(team, all, [&](Index at) { return voters(at).total == most ? voters(at).label : INT64_MAX; });
  Kokkos::single(Kokkos::PerTeam(team), [&] { votes.predictions(vote, query) = winner; });
  if (votes.query_labels.size() == 0) return;
  Index const truth = votes.query_labels(query);
  auto const own =
      team_max<double>(team, all, [&](Index at) { return voters(at).label == truth ? voters(at).total : -1.0; });
  auto const ahead = team_sum<Index>(team, all, [&](Index at) { return voters(at).outvotes(own, truth) ? 1 : 0; });
  Kokkos::single(Kokkos::PerTeam(team), [&] { votes.count_hit(vote, own, ahead); });
}

template <class R>
void team_vote(Space const& space, Votes<R> const& votes, Range queries) {
  Index const count = side(votes.voters, 1);
  Index const in_scratch = count * Index{sizeof(Voter)} <= sort_bytes ? count : 0;
  // Small teams, so that a GPU holds a whole batch at once: a vote is mostly barriers and short serial sums.
  auto const threads = static_cast<int>(lesser<Index>(round_up(ceil_div(count, 4), 32), team_threads));
  for_each_team(
      space, "shardops::knn::vote", grid(queries.size()), threads, scratch_bytes<Voter>(in_scratch),
      KOKKOS_LAMBDA(Team const& team, Index i) {
        Index const query = queries.begin + i;
        Scratch<Voter> const scratch(team.team_scratch(0), in_scratch);
        Out<Voter, 1> const voters(in_scratch > 0 ? scratch.data() : &votes.voters(i, 0), count);
        auto const all = Kokkos::TeamThreadRange(team, side(voters, 0));
        Kokkos::parallel_for(all, [&](Index place) { voters(place) = votes.voter(query, place); });
        team.team_barrier();
        bitonic_sort(team, voters, count);
        for (Index vote = 0; vote < side(votes.vote_k, 0); ++vote) {
          Kokkos::parallel_for(all, [&](Index at) { voters(at).total = total_of(voters, at, votes.vote_k(vote)); });
          team.team_barrier();
          count_votes(team, votes, vote, query, voters);
          team.team_barrier();
        }
      });
}

template <class R>
void device_vote(Space const& space, Votes<R> const& votes) {
  Progress progress(side(votes.scores, 0));
  for_pieces(side(votes.scores, 0), side(votes.voters, 0), [&](Range queries) {
    team_vote(space, votes, queries);
    progress.advance(queries.size());
  });
}

template void device_vote(Space const&, Votes<float> const&);
template void device_vote(Space const&, Votes<double> const&);

}  // namespace shardops::knn
