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

template <class T>
void device_group_norm(Space const& space, NormOperands<T> const& norm) {
  constexpr int threads = 256;
  Index const groups = side(norm.x, 0);
  In<Real<T>, 2> const x = reshaped(norm.x, groups, norm.group_size());
  for_each_team(
      space, "shardops::layers::moments", grid(groups, norm.chunks()), threads, 0,
      KOKKOS_LAMBDA(Team const& team, Index group, Index chunk) {
        Range const values = norm.values_of(chunk);
        double const mean = team_sum<double>(team, values, [&](Index i) { return x(group, i); }) / values.size();
        double const squares =
            team_sum<double>(team, values, [&](Index i) { return (x(group, i) - mean) * (x(group, i) - mean); });
        if (team.team_rank() == 0) norm.moments(group, chunk) = {mean, squares};
      });
  for_each_team(
      space, "shardops::layers::merge_moments", groups, threads, 0, KOKKOS_LAMBDA(Team const& team, Index group) {
        Range const chunks{0, norm.chunks()};
        double const mean = team_sum<double>(team, chunks, [&](Index i) { return norm.mean_term(group, i); });
        double const squares =
            team_sum<double>(team, chunks, [&](Index i) { return norm.squares_term(group, i, mean); });
        if (team.team_rank() == 0) norm.moments(group, chunks.end) = {mean, squares};
      });
  Index const pieces = ceil_div(side(norm.x, 2), values_per_chunk);
  for_each_team(
      space, "shardops::layers::normalize", grid(groups, side(norm.x, 1), pieces), threads, 0,
      KOKKOS_LAMBDA(Team const& team, Index group, Index channel, Index piece) {
        auto const affine = norm.affine(group, channel);
        Range const part = even_part(side(norm.x, 2), pieces, piece);
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, part.begin, part.end), [&](Index i) {
          Real<T> const value = (norm.x(group, channel, i) - affine.mean) * affine.scale + affine.shift;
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
