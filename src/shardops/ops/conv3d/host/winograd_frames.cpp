#include "shardops/ops/conv3d/host/winograd_frames.hpp"

#include <algorithm>

#include "shardops/ops/conv3d/host/common.hpp"
#include "shardops/ops/conv3d/host/copy_simd.hpp"
#include "shardops/ops/conv3d/host/winograd_simd.hpp"

namespace shardops::conv3d {

template <class T>
void transform_frame(Operands<T> const& operands, WinogradLayout const& layout, FrameSource<Real<T>> const& from,
                     FramePoints<Real<T>> const& to, Workspace scratch) {
  using R = Real<T>;
  Index const lanes = layout.lanes;
  Index const halo = from.is_gradient ? 0 : 2;
  Index const rows = layout.height * tile_side + halo;
  Index const columns = layout.width * tile_side + halo;
  R* const planes = scratch.take<R>(lanes, layout.plane).data();
  R* const samples = scratch.take<R>(layout.plane, lanes).data();
  R* const halfway = scratch.take<R>(tile_span, columns, lanes).data();

  auto const along = [&](int axis, Index skipped, Index count) {
    Range const side = operands.patch.sides[axis];
    return Samples{operands.geometry.axes[axis].sample(side.begin) + skipped, 1, count,
                   clamped<Index>(side.size() + halo - skipped, 0, count)};
  };
  read_samples(operands, operands.patch.batch.begin, from.channels,
               {along(0, from.frame, 1), along(1, 0, rows), along(2, 0, columns)}, {planes, layout.plane, 0, columns});
  std::fill(planes + from.channels.size() * layout.plane, planes + lanes * layout.plane, R{0});
  std::array<R, 16> gains{};
  std::copy_n(from.gains, from.channels.size(), gains.begin());
  simd::copy_kernels<T>().interleave(planes, layout.plane, round_up(rows * columns, lanes), samples, gains.data(),
                                     to.magnitudes);

  auto const kernels = simd::winograd_kernels<R>();
  auto const transform = from.is_gradient ? kernels.spread : kernels.forward;
  Index const point = from.is_gradient ? layout.output_point : layout.input_point;
  Index const row = columns * lanes;
  for (Index i = 0; i < layout.height; ++i) {
    transform({tile_side,
               {1, 1, columns},
               {samples + i * tile_side * row, row, {0, 0, lanes}},
               {halfway, row, {0, 0, lanes}}});
    transform({tile_side,
               {1, tile_span, layout.width},
               {halfway, lanes, {0, row, tile_side * lanes}},
               {to.points + i * layout.width * lanes, point, {0, tile_span * point, lanes}}});
  }
}

template void transform_frame(Operands<float> const&, WinogradLayout const&, FrameSource<float> const&,
                              FramePoints<float> const&, Workspace);
template void transform_frame(Operands<double> const&, WinogradLayout const&, FrameSource<double> const&,
                              FramePoints<double> const&, Workspace);
template void transform_frame(Operands<bfloat16> const&, WinogradLayout const&, FrameSource<float> const&,
                              FramePoints<float> const&, Workspace);

}  // namespace shardops::conv3d
