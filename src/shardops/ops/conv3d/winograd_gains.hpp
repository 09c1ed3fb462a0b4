#pragma once

#include "shardops/exec/team.hpp"

namespace shardops::conv3d {

/// The largest |weight| of each [group, input channel] of 3 x 3 x 3 filters, which is_drowned needs.
template <class T>
void find_gains(Space const& space, In<T, 5> weight, Out<Real<T>, 2> gains) {
  using R = Real<T>;
  Index const outputs = side(weight, 0) / side(gains, 0);
  In<T, 4> const filters = reshaped(weight, side(gains, 0), outputs, side(gains, 1), 27);
  for_each(
      space, "shardops::conv3d::winograd_gains", grid_of(gains), KOKKOS_LAMBDA(Index group, Index input) {
        R largest = 0;
        for (Index output = 0; output < outputs; ++output) {
          for (int tap = 0; tap < 27; ++tap) {
            R const value = filters(group, output, input, tap);
            largest = greater(largest, greater(value, -value));
          }
        }
        gains(group, input) = largest;
      });
}

}  // namespace shardops::conv3d
