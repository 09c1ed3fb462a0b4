#pragma once

// The kernels of the layers other than convolutions, in both forms. Those that keep shape and type may work in place.

#include <array>

#include "shardops/exec/kernel.hpp"
#include "shardops/exec/views.hpp"
#include "shardops/nn/host/elementwise_simd.hpp"

namespace shardops::nn {

template <class View>
Out<typename View::value_type, 1> flat(View const& view) {
  return reshaped(view, view.size());
}

/// A group is summed in chunks, whose moments are then merged in float64.
constexpr Index values_per_chunk = 4096;

/// A group norm. Its groups count over all batch items.
template <class T>
struct NormOperands {
  using R = Real<T>;

  /// Variances from 1 / safe to safe are summed in R with room to spare. Values times `rescale`, or over it, bring any
  /// other into that room.
  static constexpr double safe = sizeof(R) == 4 ? 0x1p100 : 0x1p900;
  static constexpr double rescale = sizeof(R) == 4 ? 0x1p90 : 0x1p600;

  KOKKOS_FUNCTION Index group_size() const { return side(x, 1) * side(x, 2); }
  KOKKOS_FUNCTION Index chunks() const { return side(moments, 1) - 1; }
  /// Within its group.
  KOKKOS_FUNCTION Range values_of(Index chunk) const {
    return {chunk * values_per_chunk, lesser((chunk + 1) * values_per_chunk, group_size())};
  }

  /// A chunk's mean, from the centre of its group's first chunk.
  KOKKOS_FUNCTION double offset_of(Index group, Index chunk) const {
    return (moments(group, chunk).centre - moments(group, 0).centre) + moments(group, chunk).offset;
  }
  /// A chunk's terms in that offset for the whole group, and in the group's squares.
  KOKKOS_FUNCTION double offset_term(Index group, Index chunk) const {
    return offset_of(group, chunk) * static_cast<double>(values_of(chunk).size()) / static_cast<double>(group_size());
  }
  KOKKOS_FUNCTION double squares_term(Index group, Index chunk, double offset) const {
    double const distance = offset_of(group, chunk) - offset;
    return moments(group, chunk).squares + distance * distance * static_cast<double>(values_of(chunk).size());
  }
  /// From the sums of those terms.
  KOKKOS_FUNCTION simd::Moments merged(Index group, double offset, double squares) const {
    simd::Moments const& first = moments(group, 0);
    double const centre = static_cast<R>(first.centre + offset);
    return {centre, (first.centre - centre) + offset, squares, first.unit};
  }

  /// The unit in which to sum a group again, because its squares have overflowed or underflowed; or else 1.
  KOKKOS_FUNCTION double better_unit(simd::Moments const& whole) const {
    double const variance = whole.squares / static_cast<double>(group_size());
    if (!(variance <= safe)) return 1 / rescale;
    // Only equal values have so small a variance further from 0.
    return variance + eps < 1 / safe && fabs(whole.centre) < 1 ? rescale : 1;
  }

  /// Once the group's moments are merged.
  KOKKOS_FUNCTION simd::Affine<R> affine(Index group, Index channel) const {
    simd::Moments const& whole = moments(group, chunks());
    double const spread = whole.squares / static_cast<double>(group_size()) + eps * whole.unit * whole.unit;
    // Equal values give 0 for any eps above 0, so their scale must stay finite.
    double const scale = spread > 0 ? lesser(1 / sqrt(spread), +safe) : 1 / sqrt(spread);
    R const gain = side(weight, 0) > 0 ? static_cast<R>(weight(group % side(weight, 0), channel)) : R{1};
    R const last = side(bias, 0) > 0 ? bias(group % side(bias, 0), channel) : R{0};
    double const both = scale * gain;
    auto const unit = static_cast<R>(whole.unit), centre = static_cast<R>(whole.centre);
    if (fabs(both) <= safe && fabs(both) >= 1 / safe)
      return {unit, centre, static_cast<R>(both), static_cast<R>(last - whole.offset * both)};
    return {unit, centre, static_cast<R>(scale), static_cast<R>(-whole.offset * scale), gain, last};
  }

  /// [group, channel in the group, sample]
  In<R, 3> x;
  Out<R, 3> y;
  /// [group of one item, channel in the group], or empty.
  In<T, 2> weight;
  In<R, 2> bias;
  double eps;
  bool then_silu;
  /// [group, chunk], with the whole group's after its last chunk.
  Out<simd::Moments, 2> moments;
};

/// One form of the kernels.
template <class T>
struct Kernels {
  using R = Real<T>;

  void (*widen)(Space const& space, In<T, 1> x, Out<R, 1> y);
  void (*narrow)(Space const& space, In<R, 1> x, Out<T, 1> y);
  void (*group_norm)(Space const& space, NormOperands<T> const& norm);
  void (*silu)(Space const& space, In<R, 1> x, Out<R, 1> y);
  /// The views are [frame, H, W], where the frames of all items and channels count together.
  void (*upsample)(Space const& space, In<R, 3> x, std::array<Index, 3> const& factor, Out<R, 3> y);
  void (*add)(Space const& space, In<R, 1> a, In<R, 1> b, Out<R, 1> y);
};

template <class T>
Kernels<T> host_kernels();
template <class T>
Kernels<T> device_kernels();

template <class T>
Kernels<T> kernels_of(Kernel kernel) {
  return resolve(kernel) == Kernel::simd ? host_kernels<T>() : device_kernels<T>();
}

}  // namespace shardops::nn
