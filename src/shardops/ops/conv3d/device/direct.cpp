#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/ops/conv3d/device/team.hpp"

namespace shardops::conv3d {

template <class R>
void team_place(Space const& space, R const* sums, Index channels, Patch const& patch, R const* bias,
                Block<R> const& y) {
  Index const positions = patch.size();
  for_each(
      space, "shardops::conv3d::place", channels * positions, KOKKOS_LAMBDA(Index i) {
        Index const channel = i / positions;
        *y.at(channel, position_in(patch, i % positions)) = sums[i] + bias[channel];
      });
}

template <class T>
void team_stencil(Space const& space, Job<T> const& job, T const* weight, Real<T> const* bias) {
  using R = Real<T>;
  constexpr int tile = 256;
  constexpr Index most_terms = 1024;
  Index const taps = job.geometry.taps();
  Index const terms = job.geometry.inputs * taps;
  Index const positions = job.patch.size();
  Index const tiles = ceil_div(positions, tile);
  Index const slice = lesser(terms, most_terms);
  Index const scratch = scratch_bytes<R>(slice) + scratch_bytes<R>(tile);
  for_each_team(
      space, "shardops::conv3d::stencil", job.geometry.groups * job.geometry.outputs * tiles, tile, scratch,
      KOKKOS_LAMBDA(Team const& team, Index item) {
        Scratch<R> const filter(team.team_scratch(0), slice);
        Scratch<R> const sums(team.team_scratch(0), tile);
        Index const output = item / tiles;
        Index const first_channel = output / job.geometry.outputs * job.geometry.inputs;
        Index const first = item % tiles * tile;
        int const count = static_cast<int>(lesser<Index>(tile, positions - first));
        for (Index begin = 0; begin < terms; begin += slice) {
          Index const end = lesser(begin + slice, terms);
          Kokkos::parallel_for(Kokkos::TeamThreadRange(team, static_cast<int>(end - begin)),
                               [&](int k) { filter(k) = weight[output * terms + begin + k]; });
          team.team_barrier();
          Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count), [&](int i) {
            Position const p = position_in(job.patch, first + i);
            R sum = 0;
            for (Index c = begin / taps; c * taps < end; ++c) {
              Range const part = intersect({0, taps}, {begin - c * taps, end - c * taps});
              R const* const weights = &filter(c * taps + part.begin - begin);
              job.for_each_tap(first_channel + c, p, part, [&](Index k, R value) { sum += weights[k] * value; });
            }
            sums(i) = begin == 0 ? sum : sums(i) + sum;
            if (end == terms) *job.y.at(output, p) = sums(i) + bias[output];
          });
          team.team_barrier();
        }
      });
}

template <class T>
void team_unfolded(Space const& space, Job<T> const& job, T const* weight, Real<T> const* bias, char* scratch) {
  Index const groups = job.geometry.groups;
  Index const outputs = job.geometry.outputs;
  Index const taps = job.geometry.taps();
  Index const terms = job.geometry.inputs * taps;
  Index const positions = job.patch.size();
  auto* const sums = reinterpret_cast<Real<T>*>(scratch);
  auto* const columns = reinterpret_cast<T*>(sums + round_up(groups * outputs * positions, 16));
  for_each(
      space, "shardops::conv3d::unfold", groups * job.geometry.inputs * positions, KOKKOS_LAMBDA(Index i) {
        Index const channel = i / positions;
        T* const column = columns + channel * taps * positions + i % positions;
        job.for_each_tap(channel, position_in(job.patch, i % positions), {0, taps},
                         [&](Index tap, T value) { column[tap * positions] = value; });
      });
  gemm<T>(
      space,
      {{weight, outputs, terms}, Factor::plain, {columns, terms, positions}, Factor::plain, {sums, outputs, positions}},
      {groups, outputs * terms, terms * positions, outputs * positions});
  team_place(space, sums, groups * outputs, job.patch, bias, job.y);
}

double team_unfolded_bytes(Geometry const& geometry, Extent const& extent, Element operand) {
  Index const each =
      geometry.inputs * geometry.taps() * size_of(operand) + geometry.outputs * size_of(real_of(operand));
  return static_cast<double>(geometry.groups * each) * positions_in(extent) + 128;
}

template void team_place(Space const&, float const*, Index, Patch const&, float const*, Block<float> const&);
template void team_place(Space const&, double const*, Index, Patch const&, double const*, Block<double> const&);
template void team_stencil(Space const&, Job<float> const&, float const*, float const*);
template void team_stencil(Space const&, Job<double> const&, double const*, double const*);
template void team_stencil(Space const&, Job<bfloat16> const&, bfloat16 const*, float const*);
template void team_unfolded(Space const&, Job<float> const&, float const*, float const*, char*);
template void team_unfolded(Space const&, Job<double> const&, double const*, double const*, char*);
template void team_unfolded(Space const&, Job<bfloat16> const&, bfloat16 const*, float const*, char*);

}  // namespace shardops::conv3d
