#include "shardops/ops/siglip/device/gradients.hpp"

#include "shardops/exec/team_reduce.hpp"

namespace shardops::siglip {

template <class R>
void add_rows(Space const& space, Out<R, 2> to, In<R, 2> from) {
  for_each_team(
      space, "shardops::siglip::add_gradient", grid(side(to, 0)), memory_is_host ? 1 : 128, 0,
      KOKKOS_LAMBDA(Team const& team, Index i) {
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, side(to, 1)), [&](Index j) { to(i, j) += from(i, j); });
      });
}

/// Normalising forgets a row's length, so its gradient loses its part along the row.
template <class T>
void normalize_backward(Space const& space, Kernel form, In<T, 2> rows, In<double, 1> lengths,
                        Out<Real<T>, 2> gradient) {
  for_each_team(
      space, "shardops::siglip::normalize_backward", grid(side(rows, 0)), form == Kernel::team ? 64 : 1, 0,
      KOKKOS_LAMBDA(Team const& team, Index i) {
        double const length = lengths(i);
        auto const unit = [&](Index j) { return length > 0 ? static_cast<Real<T>>(rows(i, j)) / length : 0; };
        auto const along =
            team_sum<double>(team, {0, side(rows, 1)}, [&](Index j) { return gradient(i, j) * unit(j); });
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, side(rows, 1)), [&](Index j) {
          gradient(i, j) = length > 0 ? static_cast<Real<T>>((gradient(i, j) - along * unit(j)) / length) : 0;
        });
      });
}

template void add_rows<float>(Space const&, Out<float, 2>, In<float, 2>);
template void add_rows<double>(Space const&, Out<double, 2>, In<double, 2>);
template void normalize_backward<float>(Space const&, Kernel, In<float, 2>, In<double, 1>, Out<float, 2>);
template void normalize_backward<double>(Space const&, Kernel, In<double, 2>, In<double, 1>, Out<double, 2>);
template void normalize_backward<bfloat16>(Space const&, Kernel, In<bfloat16, 2>, In<double, 1>, Out<float, 2>);

}  // namespace shardops::siglip
