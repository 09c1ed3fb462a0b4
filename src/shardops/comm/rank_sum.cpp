#include "shardops/comm/rank_sum.hpp"

#include <algorithm>
#include <numeric>

#include "shardops/exec/team.hpp"

namespace shardops {
namespace {

constexpr Index values_per_piece = Index{1} << 22;

Index incoming_values(Index count, Index ranks) {
  return ranks > 1 && count > 0 ? lesser(count, values_per_piece) + ranks : 0;
}

}  // namespace

/// `shares` is [rank, value].
template <class R>
void add_shares(Space const& space, In<R, 2> shares, Out<R, 1> sums) {
  for_each(
      space, "shardops::rank_sum", grid_of(sums), KOKKOS_LAMBDA(Index i) {
        double sum = shares(0, i);
        for (Index rank = 1; rank < side(shares, 0); ++rank) sum += shares(rank, i);
        sums(i) = static_cast<R>(sum);
      });
}

template <class R>
RankSum<R>::RankSum(Index count, Index ranks) : incoming_("shardops::rank_sum", incoming_values(count, ranks)) {}

template <class R>
void RankSum<R>::run(Space const& space, Comm const& comm, Range ranks, Out<R, 1> values,
                     FunctionRef<void(Out<R, 1>)> also) const {
  std::vector<int> listed(ranks.size());
  std::iota(listed.begin(), listed.end(), static_cast<int>(ranks.begin));
  run(space, comm, listed, values, also);
}

template <class R>
void RankSum<R>::run(Space const& space, Comm const& comm, std::vector<int> const& ranks, Out<R, 1> values,
                     FunctionRef<void(Out<R, 1>)> also) const {
  auto const count = static_cast<Index>(ranks.size());
  if (count == 1) return also(values);
  Index const place = std::find(ranks.begin(), ranks.end(), comm.rank()) - ranks.begin();
  for (Index first = 0; first < side(values, 0); first += values_per_piece) {
    auto const share_of = [&](Index i) {
      Range const part = even_part(lesser(values_per_piece, side(values, 0) - first), count, i);
      return view_of(values.data() + first + part.begin, part.size());
    };
    Out<R, 1> const own = share_of(place);
    std::vector<Send> scattered, gathered;
    std::vector<Receive> shares, sums;
    for (Index i = 0; i < count; ++i) {
      Out<R, 1> const theirs = share_of(i);
      scattered.emplace_back(ranks[i], theirs.data(), side(theirs, 0));
      shares.emplace_back(ranks[i], incoming_.data() + i * side(own, 0), side(own, 0));
      if (i == place) continue;
      gathered.emplace_back(ranks[i], own.data(), side(own, 0));
      sums.emplace_back(ranks[i], theirs.data(), side(theirs, 0));
    }
    comm.exchange(space, scattered, shares);
    add_shares<R>(space, view_of(incoming_, count, side(own, 0)), own);
    also(own);
    comm.exchange(space, gathered, sums);
  }
}

Cost rank_sum_cost(Index count, Index ranks, Index place, Element real) {
  if (ranks < 2) return {};
  auto const sent_of = [&](Index piece) {
    return static_cast<double>(piece + (ranks - 2) * even_part(piece, ranks, place).size());
  };
  Index const pieces = count / values_per_piece;
  double const sent = static_cast<double>(pieces) * sent_of(values_per_piece) + sent_of(count % values_per_piece);
  auto const bytes = static_cast<double>(size_of(real));
  return {static_cast<double>(incoming_values(count, ranks)) * bytes, sent * bytes};
}

template class RankSum<float>;
template class RankSum<double>;

}  // namespace shardops
