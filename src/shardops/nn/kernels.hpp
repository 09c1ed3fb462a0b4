#pragma once

// The layers other than convolutions, in both forms. Those that keep shape and type may work in place.

#include <array>

#include "shardops/exec/space.hpp"
#include "shardops/nn/host/elementwise_simd.hpp"

namespace shardops::run::layers {

/// The sizes of a group norm. Each group is summed in chunks, whose moments are then merged in float64.
struct NormSizes {
  static constexpr Index chunk = 4096;

  NormSizes(Shape const& shape, Index groups_per_item)
      : channels(shape[1]),
        plane(shape[2] * shape[3] * shape[4]),
        group_channels(channels / groups_per_item),
        groups(shape[0] * groups_per_item),
        chunks(ceil_div(group_size(), chunk)) {}

  SHARDOPS_HOST_DEVICE Index group_size() const { return group_channels * plane; }
  /// The values of chunk `i`, counted over all groups.
  SHARDOPS_HOST_DEVICE Range values_of(Index i) const {
    Index const first = i / chunks * group_size();
    return {first + i % chunks * chunk, first + lesser((i % chunks + 1) * chunk, group_size())};
  }
  Index scratch_moments() const { return groups * (chunks + 1); }

  Index channels, plane, group_channels;
  /// Over all batch items.
  Index groups;
  /// In one group.
  Index chunks;
};

template <class T>
struct GroupNorm {
  using R = Real<T>;

  struct Affine {
    R mean, scale, shift;
  };

  SHARDOPS_HOST_DEVICE simd::Moments* of_chunks() const { return scratch + sizes.groups; }

  /// A chunk's terms in its group's mean, and in its group's squares.
  SHARDOPS_HOST_DEVICE double mean_term(Index i) const {
    return of_chunks()[i].mean * static_cast<double>(sizes.values_of(i).size()) /
           static_cast<double>(sizes.group_size());
  }
  SHARDOPS_HOST_DEVICE double squares_term(Index i, double mean) const {
    double const offset = of_chunks()[i].mean - mean;
    return of_chunks()[i].squares + offset * offset * static_cast<double>(sizes.values_of(i).size());
  }

  /// For a plane, counted over all batch items, once `scratch` starts with the moments of the groups.
  SHARDOPS_HOST_DEVICE Affine affine(Index plane) const {
    simd::Moments const& group = scratch[plane / sizes.group_channels];
    Index const channel = plane % sizes.channels;
    R const gain = weight != nullptr ? static_cast<R>(weight[channel]) : R{1};
    return {static_cast<R>(group.mean),
            static_cast<R>(gain / sqrt(group.squares / static_cast<double>(sizes.group_size()) + eps)),
            bias != nullptr ? bias[channel] : R{0}};
  }

  NormSizes sizes;
  double eps;
  /// Either may be null.
  T const* weight;
  R const* bias;
  bool then_silu;
  R const* x;
  R* y;
  simd::Moments* scratch;
};

/// Nearest-neighbour enlargement.
template <class R>
struct Upsample {
  Upsample(Shape const& x_shape, std::array<Index, 3> const& factor, R const* from, R* to)
      : frames(x_shape[0] * x_shape[1] * x_shape[2]),
        height(x_shape[3]),
        width(x_shape[4]),
        along_t(factor[0]),
        along_h(factor[1]),
        along_w(factor[2]),
        x(from),
        y(to) {}

  /// Of x; the frames of all planes count together.
  Index frames, height, width;
  Index along_t, along_h, along_w;
  R const* x;
  R* y;
};

/// One form of the kernels.
template <class T>
struct Kernels {
  using R = Real<T>;

  void (*widen)(Space const& space, T const* x, Index count, R* y);
  void (*narrow)(Space const& space, R const* x, Index count, T* y);
  void (*group_norm)(Space const& space, GroupNorm<T> const& job);
  void (*silu)(Space const& space, R const* x, Index count, R* y);
  void (*upsample)(Space const& space, Upsample<R> const& job);
  void (*add)(Space const& space, R const* a, R const* b, Index count, R* y);
};

template <class T>
Kernels<T> host_kernels();
template <class T>
Kernels<T> team_kernels();

}  // namespace shardops::run::layers
