#pragma once

// The tensors of one rank's convolution, as host and device kernels both see them.

#include "shardops/exec/views.hpp"
#include "shardops/ops/conv3d/plan/geometry.hpp"

namespace shardops::conv3d {

/// In a whole tensor.
struct Position {
  Index batch;
  Index t;
  Index h;
  Index w;
};

/// The position that lies so far from the first of `patch`.
SHARDOPS_HOST_DEVICE inline Position position_in(Patch const& patch, Index batch = 0, Index t = 0, Index h = 0,
                                                 Index w = 0) {
  return {patch.batch.begin + batch, patch.sides[0].begin + t, patch.sides[1].begin + h, patch.sides[2].begin + w};
}

/// A box of a tensor, indexed by positions in the whole and by channels that count from its own first.
template <class T>
struct Subtensor {
  /// [batch, channel, T, H, W], with adjacent columns.
  Strided<T, 5> view;
  Position origin{};

  KOKKOS_FORCEINLINE_FUNCTION T& operator()(Index channel, Position const& p) const {
    return view(p.batch - origin.batch, channel, p.t - origin.t, p.h - origin.h, p.w - origin.w);
  }

  /// Also for the host, which may not index device memory.
  KOKKOS_FORCEINLINE_FUNCTION T* address(Index channel, Position const& p) const {
    return view.data() + (p.batch - origin.batch) * stride(0) + channel * stride(1) + (p.t - origin.t) * stride(2) +
           (p.h - origin.h) * stride(3) + (p.w - origin.w);
  }

  /// What it has of T (0), H (1) or W (2).
  KOKKOS_FORCEINLINE_FUNCTION Range held(int axis) const {
    Index const first = axis == 0 ? origin.t : axis == 1 ? origin.h : origin.w;
    return {first, first + static_cast<Index>(axis == 0   ? view.extent(2)
                                              : axis == 1 ? view.extent(3)
                                                          : view.extent(4))};
  }

  KOKKOS_FUNCTION bool holds(Position const& p) const {
    return held(0).contains(p.t) && held(1).contains(p.h) && held(2).contains(p.w);
  }

  KOKKOS_FORCEINLINE_FUNCTION Index stride(int axis) const { return static_cast<Index>(view.stride(axis)); }

  /// Positions that it has.
  Subtensor part(Patch const& patch) const {
    auto const within = [](Range range, Index first) { return span({range.begin - first, range.end - first}); };
    return {Kokkos::subview(view, within(patch.batch, origin.batch), Kokkos::ALL(), within(patch.sides[0], origin.t),
                            within(patch.sides[1], origin.h), within(patch.sides[2], origin.w)),
            position_in(patch)};
  }

  Subtensor channels(Range range) const {
    return {Kokkos::subview(view, Kokkos::ALL(), span(range), Kokkos::ALL(), Kokkos::ALL(), Kokkos::ALL()), origin};
  }
};

enum class AxisOrder { batch_first, channels_first };

/// Contiguous memory that holds the positions `held` in some channels.
template <class T>
Subtensor<T> subtensor(T* data, Index channels, Patch const& held, AxisOrder order = AxisOrder::batch_first) {
  auto const [batch, frames, rows, columns] = held.extent();
  Index const clip = frames * rows * columns;
  bool const batch_first = order == AxisOrder::batch_first;
  Kokkos::LayoutStride const layout(batch, batch_first ? channels * clip : clip, channels,
                                    batch_first ? clip : batch * clip, frames, rows * columns, rows, columns, columns,
                                    1);
  return {Strided<T, 5>(data, layout), position_in(held)};
}

/// x as a rank has it: its own shard, and along one axis the halos on both sides of that.
template <class T>
struct HaloedInput {
  Subtensor<T const> own;
  int axis = 0;
  Subtensor<T const> before = {};
  Subtensor<T const> after = {};

  /// The one of the three that has `p`, a position within x.
  Subtensor<T const> const& holder_of(Position const& p) const {
    return is_before(p) ? before : is_after(p) ? after : own;
  }

  /// Calls `use` with that one. A kernel that took its address would copy all three to slow memory.
  template <class Use>
  KOKKOS_FORCEINLINE_FUNCTION auto with_holder(Position const& p, Use const& use) const {
    return is_before(p) ? use(before) : is_after(p) ? use(after) : use(own);
  }

  KOKKOS_FORCEINLINE_FUNCTION Index along(Position const& p) const { return axis == 0 ? p.t : axis == 1 ? p.h : p.w; }
  KOKKOS_FORCEINLINE_FUNCTION bool is_before(Position const& p) const { return along(p) < own.held(axis).begin; }
  KOKKOS_FORCEINLINE_FUNCTION bool is_after(Position const& p) const { return along(p) >= own.held(axis).end; }
};

/// The samples at one position; zeros by default.
template <class T>
struct Channels {
  T const* first = nullptr;
  Index step = 0;

  KOKKOS_FORCEINLINE_FUNCTION T operator[](Index channel) const {
    return first == nullptr ? T{} : first[channel * step];
  }
};

/// The positions `patch` of y are to be computed.
template <class T>
struct Operands {
  using R = Real<T>;

  Geometry geometry;
  HaloedInput<T> x;
  /// [O]; zeros if the caller has none.
  In<R, 1> bias;
  Subtensor<R> y;
  Patch patch;
  Activation activation = Activation::none;

  /// x with its padding. Only samples within the box that the patch reads are on this rank.
  KOKKOS_FUNCTION Channels<T> samples(Position const& p) const {
    Position const inside{p.batch, clamped<Index>(p.t, 0, geometry.axes[0].input - 1),
                          clamped<Index>(p.h, 0, geometry.axes[1].input - 1),
                          clamped<Index>(p.w, 0, geometry.axes[2].input - 1)};
    if (!geometry.replicate && (inside.t != p.t || inside.h != p.h || inside.w != p.w)) return {};
    return x.with_holder(inside, [&](Subtensor<T const> const& holder) {
      return Channels<T>{&holder(0, inside), holder.stride(1)};
    });
  }

  /// Calls `visit(kt, kh, kw, value)` with each sample of `channel` that the output at `p` reads.
  template <class Visit>
  KOKKOS_FUNCTION void for_each_tap(Index channel, Position const& p, Visit const& visit) const {
    auto const& axes = geometry.axes;
    auto const tap = [&](Index t, Index h, Index w) {
      return Position{p.batch, axes[0].sample(p.t, t), axes[1].sample(p.h, h), axes[2].sample(p.w, w)};
    };
    // Most stencils meet neither padding nor a halo.
    bool const own =
        x.own.holds(tap(0, 0, 0)) && x.own.holds(tap(axes[0].kernel - 1, axes[1].kernel - 1, axes[2].kernel - 1));
    for (Index t = 0; t < axes[0].kernel; ++t) {
      for (Index h = 0; h < axes[1].kernel; ++h) {
        if (own) {
          for (Index w = 0; w < axes[2].kernel; ++w) visit(t, h, w, x.own(channel, tap(t, h, w)));
        } else {
          for (Index w = 0; w < axes[2].kernel; ++w) visit(t, h, w, samples(tap(t, h, w))[channel]);
        }
      }
    }
  }
};

}  // namespace shardops::conv3d
