#include "shardops/nn/kernels.hpp"

#include "shardops/exec/team_reduce.hpp"

namespace shardops::nn {

KOKKOS_INLINE_FUNCTION float silu_of(float x) { return x / (1 + expf(-x)); }
KOKKOS_INLINE_FUNCTION double silu_of(double x) { return x / (1 + exp(-x)); }

template <class From, class To>
void device_convert(Space const& space, In<From, 1> x, Out<To, 1> y) {
  for_each(
      space, "shardops::layers::convert", grid_of(y), KOKKOS_LAMBDA(Index i) { y(i) = static_cast<To>(x(i)); });
}

/// `x` is [group, value].
template <class T>
KOKKOS_INLINE_FUNCTION void sum_chunk(Team const& team, NormOperands<T> const& norm, In<Real<T>, 2> const& x,
                                      Index group, Index chunk, double unit) {
  Range const values = norm.values_of(chunk);
  double const centre = x(group, values.begin) * unit;
  double const offset =
      team_sum<double>(team, values, [&](Index i) { return x(group, i) * unit - centre; }) / values.size();
  double const squares = team_sum<double>(team, values, [&](Index i) {
    double const distance = (x(group, i) * unit - centre) - offset;
    return distance * distance;
  });
  if (team.team_rank() == 0) norm.moments(group, chunk) = {centre, offset, squares, unit};
}

template <class T>
KOKKOS_INLINE_FUNCTION simd::Moments merge_chunks(Team const& team, NormOperands<T> const& norm, Index group) {
  Range const chunks{0, norm.chunks()};
  double const offset = team_sum<double>(team, chunks, [&](Index i) { return norm.offset_term(group, i); });
  double const squares = team_sum<double>(team, chunks, [&](Index i) { return norm.squares_term(group, i, offset); });
  return norm.merged(group, offset, squares);
}

template <class T>
void device_group_norm(Space const& space, NormOperands<T> const& norm) {
  constexpr int threads = 256;
  Index const groups = side(norm.x, 0);
  In<Real<T>, 2> const x = reshaped(norm.x, groups, norm.group_size());
  for_each_team(
      space, "shardops::layers::moments", grid(groups, norm.chunks()), threads, 0,
      KOKKOS_LAMBDA(Team const& team, Index group, Index chunk) { sum_chunk(team, norm, x, group, chunk, 1); });
  for_each_team(
      space, "shardops::layers::merge_moments", groups, threads, 0, KOKKOS_LAMBDA(Team const& team, Index group) {
        simd::Moments whole = merge_chunks(team, norm, group);
        double const unit = norm.better_unit(whole);
        if (unit != 1) {
          for (Index chunk = 0; chunk < norm.chunks(); ++chunk) sum_chunk(team, norm, x, group, chunk, unit);
          team.team_barrier();
          whole = merge_chunks(team, norm, group);
        }
        if (team.team_rank() == 0) norm.moments(group, norm.chunks()) = whole;
      });
  Index const pieces = ceil_div(side(norm.x, 2), values_per_chunk);
  for_each_team(
      space, "shardops::layers::normalize", grid(groups, side(norm.x, 1), pieces), threads, 0,
      KOKKOS_LAMBDA(Team const& team, Index group, Index channel, Index piece) {
        auto const map = norm.affine(group, channel);
        Range const part = even_part(side(norm.x, 2), pieces, piece);
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, part.begin, part.end), [&](Index i) {
          Real<T> const value =
              ((norm.x(group, channel, i) * map.unit - map.centre) * map.scale + map.shift) * map.gain + map.bias;
          norm.y(group, channel, i) = norm.then_silu ? silu_of(value) : value;
        });
      });
}

template <class R>
void device_silu(Space const& space, In<R, 1> x, Out<R, 1> y) {
  for_each(
      space, "shardops::layers::silu", grid_of(y), KOKKOS_LAMBDA(Index i) { y(i) = silu_of(x(i)); });
}

template <class R>
void device_upsample(Space const& space, In<R, 3> x, std::array<Index, 3> const& factor, Out<R, 3> y) {
  Index const along_t = factor[0], along_h = factor[1], along_w = factor[2];
  for_each(
      space, "shardops::layers::upsample", grid_of(y),
      KOKKOS_LAMBDA(Index t, Index h, Index w) { y(t, h, w) = x(t / along_t, h / along_h, w / along_w); });
}

template <class R>
void device_add(Space const& space, In<R, 1> a, In<R, 1> b, Out<R, 1> y) {
  for_each(
      space, "shardops::layers::add", grid_of(y), KOKKOS_LAMBDA(Index i) { y(i) = a(i) + b(i); });
}

template <class T>
Kernels<T> device_kernels() {
  using R = Real<T>;
  return {device_convert<T, R>, device_convert<R, T>, device_group_norm<T>,
          device_silu<R>,       device_upsample<R>,   device_add<R>};
}

template Kernels<float> device_kernels();
template Kernels<double> device_kernels();
template Kernels<bfloat16> device_kernels();

}  // namespace shardops::nn
