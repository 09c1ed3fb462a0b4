#pragma once

// The gradients of a convolution's activation and bias. Views are [B, C, T, H, W] with adjacent columns, and `form` is
// `simd` or `team`.

#include "shardops/core/activation.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/exec/kernel.hpp"
#include "shardops/exec/views.hpp"

namespace shardops {

template <class R>
void activate_values(Space const& space, Kernel form, Activation activation, Out<R, 1> values);

/// `to` gets grad_y times the activation's derivative at `before`, which it may overwrite. Without an activation
/// `before` is not read.
template <class T>
void undo_activation(Space const& space, Kernel form, Activation activation, Strided<Real<T> const, 5> before,
                     Strided<T const, 5> grad_y, Strided<T, 5> to);

/// The gradient of a bias: the sum of each channel of what undo_activation gives, over any number of boxes, in float64
/// and in a fixed order.
template <class T>
class ChannelSums {
 public:
  explicit ChannelSums(Index channels) : parts_("shardops::channel_sums", channels * parts_per_channel) {}

  static double bytes(Index channels) { return static_cast<double>(channels) * parts_per_channel * sizeof(double); }

  void clear(Space const& space) const;
  void add(Space const& space, Kernel form, Activation activation, Strided<Real<T> const, 5> before,
           Strided<T const, 5> values) const;
  void store(Space const& space, Out<Real<T>, 1> sums) const;

 private:
  /// They keep all threads busy where channels are few.
  static constexpr Index parts_per_channel = 16;

  Buffer<double> parts_;
};

}  // namespace shardops
