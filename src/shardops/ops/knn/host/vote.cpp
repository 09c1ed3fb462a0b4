#include "shardops/ops/knn/vote.hpp"

#include <algorithm>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/exec/rows.hpp"

namespace shardops::knn {
namespace {

template <class R>
void vote_on(Votes<R> const& votes, Index query, Out<Voter, 1> voters) {
  Voter* const begin = voters.data();
  Voter* const end = begin + voters.size();
  for (Index place = 0; place < side(voters, 0); ++place) voters(place) = votes.voter(query, place);
  std::sort(begin, end);
  for (Index vote = 0; vote < side(votes.vote_k, 0); ++vote) {
    for (Index at = 0; at < side(voters, 0); ++at) voters(at).total = total_of(voters, at, votes.vote_k(vote));
    votes.predictions(vote, query) = std::min_element(begin, end, [](Voter const& a, Voter const& b) {
                                       return a.outvotes(b.total, b.label);
                                     })->label;
    if (votes.query_labels.size() == 0) continue;
    Index const truth = votes.query_labels(query);
    Voter const* const own = std::find_if(begin, end, [&](Voter const& voter) { return voter.label == truth; });
    if (own == end) continue;
    votes.count_hit(vote, own->total,
                    std::count_if(begin, end, [&](Voter const& voter) { return voter.outvotes(own->total, truth); }));
  }
}

}  // namespace

template <class R>
void host_vote(Votes<R> const& votes) {
  Index const tasks = side(votes.voters, 0);
  Progress progress(side(votes.scores, 0));
  for_pieces(side(votes.scores, 0), tasks * ceil_div(1 << 16, side(votes.voters, 1)), [&](Range queries) {
    host_for("shardops::knn::vote", tasks, [&](Index task, int /*worker*/) {
      Range const part = even_part(queries.size(), tasks, task);
      for (Index i = part.begin; i < part.end; ++i)
        vote_on(votes, queries.begin + i, Kokkos::subview(votes.voters, task, Kokkos::ALL()));
    });
    progress.advance(queries.size());
  });
}

template void host_vote(Votes<float> const&);
template void host_vote(Votes<double> const&);

}  // namespace shardops::knn
