#pragma once

// The gradient of x as convolutions of stride 1. Along an axis of stride s, a sample of the padded x is read by the
// taps of one phase alone, so its gradient is that of y convolved with those taps, flipped.

#include "shardops/ops/conv3d/plan/geometry.hpp"

namespace shardops::conv3d {

/// The phases of an axis that have equally many taps. Value q of the phase whose first tap is j belongs to the sample
/// axis.sample(q, j).
struct AxisPhases {
  Axis axis;
  Range first_taps;
  Index taps;
  /// From one tap of a phase to the next: in the filter, and in values.
  Index tap_step;
  Index dilation;

  /// The values that `outputs` give, as far as they may belong to `samples`.
  Range values(Range outputs, Range samples) const;
};

/// Phases with one shape of filter. They make one convolution, whose output channels are [channel of x, phase].
struct PhaseClass {
  AxisPhases axes[3];

  SHARDOPS_HOST_DEVICE Index count() const {
    return axes[0].first_taps.size() * axes[1].first_taps.size() * axes[2].first_taps.size();
  }
  /// That convolution, on a gradient of y with this extent.
  Geometry convolution(Geometry const& forward, Extent const& outputs) const;
};

/// At most eight.
std::vector<PhaseClass> phase_classes(Geometry const& geometry);

/// The samples of the padded x that are `samples` of x, or copies of them.
Range padded_samples(Geometry const& geometry, int axis, Range samples);

/// Those of `outputs` whose stencil spans any of the padded `samples`.
Range outputs_reading(Axis const& axis, Range outputs, Range samples);

}  // namespace shardops::conv3d
