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

  struct Affine {
    R mean, scale, shift;
  };

  KOKKOS_FUNCTION Index group_size() const { return side(x, 1) * side(x, 2); }
  KOKKOS_FUNCTION Index chunks() const { return side(moments, 1) - 1; }
  /// Within its group.
  KOKKOS_FUNCTION Range values_of(Index chunk) const {
    return {chunk * values_per_chunk, lesser((chunk + 1) * values_per_chunk, group_size())};
  }

  /// A chunk's terms in its group's mean, and in its group's squares.
  KOKKOS_FUNCTION double mean_term(Index group, Index chunk) const {
    return moments(group, chunk).mean * static_cast<double>(values_of(chunk).size()) /
           static_cast<double>(group_size());
  }
  KOKKOS_FUNCTION double squares_term(Index group, Index chunk, double mean) const {
    double const offset = moments(group, chunk).mean - mean;
    return moments(group, chunk).squares + offset * offset * static_cast<double>(values_of(chunk).size());
  }

  /// Once the group's moments are merged.
  KOKKOS_FUNCTION Affine affine(Index group, Index channel) const {
    simd::Moments const& merged = moments(group, chunks());
    R const gain = side(weight, 0) > 0 ? static_cast<R>(weight(group % side(weight, 0), channel)) : R{1};
    return {static_cast<R>(merged.mean),
            static_cast<R>(gain / sqrt(merged.squares / static_cast<double>(group_size()) + eps)),
            side(bias, 0) > 0 ? bias(group % side(bias, 0), channel) : R{0}};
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
