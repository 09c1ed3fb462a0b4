#include "shardops/nn/kernels.hpp"
#include "shardops/exec/team_reduce.hpp"

namespace shardops::run::layers {

constexpr int threads_per_team = 256;

KOKKOS_INLINE_FUNCTION float silu_of(float x) { return x / (1 + expf(-x)); }
KOKKOS_INLINE_FUNCTION double silu_of(double x) { return x / (1 + exp(-x)); }

template <class From, class To>
void team_convert(Space const& space, From const* x, Index count, To* y) {
  for_each(
      space, "shardops::layers::convert", count, KOKKOS_LAMBDA(Index i) { y[i] = static_cast<To>(x[i]); });
}

template <class T>
void team_group_norm(Space const& space, GroupNorm<T> const& job) {
  NormSizes const sizes = job.sizes;
  for_each_team(
      space, "shardops::layers::moments", sizes.groups * sizes.chunks, threads_per_team, 0,
      KOKKOS_LAMBDA(Team const& team, Index chunk) {
        Range const values = sizes.values_of(chunk);
        double const mean = team_sum<double>(team, values, [&](Index i) { return job.x[i]; }) / values.size();
        double const squares =
            team_sum<double>(team, values, [&](Index i) { return (job.x[i] - mean) * (job.x[i] - mean); });
        if (team.team_rank() == 0) job.of_chunks()[chunk] = {mean, squares};
      });
  for_each_team(
      space, "shardops::layers::merge_moments", sizes.groups, threads_per_team, 0,
      KOKKOS_LAMBDA(Team const& team, Index group) {
        Range const chunks{group * sizes.chunks, (group + 1) * sizes.chunks};
        double const mean = team_sum<double>(team, chunks, [&](Index i) { return job.mean_term(i); });
        double const squares = team_sum<double>(team, chunks, [&](Index i) { return job.squares_term(i, mean); });
        if (team.team_rank() == 0) job.scratch[group] = {mean, squares};
      });
  Index const pieces = ceil_div(sizes.plane, NormSizes::chunk);
  for_each_team(
      space, "shardops::layers::normalize", sizes.groups * sizes.group_channels * pieces, threads_per_team, 0,
      KOKKOS_LAMBDA(Team const& team, Index piece) {
        auto const affine = job.affine(piece / pieces);
        Range const part = even_part(sizes.plane, pieces, piece % pieces);
        Index const first = piece / pieces * sizes.plane + part.begin;
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, part.size()), [&](Index i) {
          Real<T> const value = (job.x[first + i] - affine.mean) * affine.scale + affine.shift;
          job.y[first + i] = job.then_silu ? silu_of(value) : value;
        });
      });
}

template <class R>
void team_silu(Space const& space, R const* x, Index count, R* y) {
  for_each(
      space, "shardops::layers::silu", count, KOKKOS_LAMBDA(Index i) { y[i] = silu_of(x[i]); });
}

template <class R>
void team_upsample(Space const& space, Upsample<R> const& job) {
  Index const width = job.width * job.along_w;
  Index const height = job.height * job.along_h;
  for_each(
      space, "shardops::layers::upsample", job.frames * job.along_t * height * width, KOKKOS_LAMBDA(Index i) {
        Index const row = i / width;
        Index const source = row / height / job.along_t * job.height + row % height / job.along_h;
        job.y[i] = job.x[source * job.width + i % width / job.along_w];
      });
}

template <class R>
void team_add(Space const& space, R const* a, R const* b, Index count, R* y) {
  for_each(
      space, "shardops::layers::add", count, KOKKOS_LAMBDA(Index i) { y[i] = a[i] + b[i]; });
}

template <class T>
Kernels<T> team_kernels() {
  using R = Real<T>;
  return {team_convert<T, R>, team_convert<R, T>, team_group_norm<T>, team_silu<R>, team_upsample<R>, team_add<R>};
}

template Kernels<float> team_kernels();
template Kernels<double> team_kernels();
template Kernels<bfloat16> team_kernels();

}  // namespace shardops::run::layers
