#include "shardops/ops/conv3d/plan/phases.hpp"

#include <numeric>

namespace shardops::conv3d {
namespace {

/// The q from 0 on for which q * stride + offset is among the padded `samples`, for some offset from `least` to `most`.
Range steps_to(Axis const& axis, Range samples, Index least, Index most) {
  auto const first_from = [&](Index sample) { return ceil_div(greater<Index>(sample + axis.padding, 0), axis.stride); };
  return {first_from(samples.begin - most), first_from(samples.end - least)};
}

std::vector<AxisPhases> phases_of(Axis const& axis) {
  Index const common = std::gcd(axis.stride, axis.dilation);
  Index const step = axis.stride / common;
  Index const longer = axis.kernel % step;
  std::vector<AxisPhases> classes;
  if (longer > 0) classes.push_back({axis, {0, longer}, axis.kernel / step + 1, step, axis.dilation / common});
  if (axis.kernel >= step) classes.push_back({axis, {longer, step}, axis.kernel / step, step, axis.dilation / common});
  return classes;
}

}  // namespace

Range AxisPhases::values(Range outputs, Range samples) const {
  if (outputs.empty()) return {};
  return intersect(steps_to(axis, samples, first_taps.begin * axis.dilation, (first_taps.end - 1) * axis.dilation),
                   {outputs.begin, outputs.end + (taps - 1) * dilation});
}

Geometry PhaseClass::convolution(Geometry const& forward, Extent const& outputs) const {
  Geometry geometry{outputs[0], forward.groups, forward.outputs, forward.inputs * count(), {}, false};
  for (int i = 0; i < 3; ++i) {
    Index const span = (axes[i].taps - 1) * axes[i].dilation;
    geometry.axes[i] = {outputs[1 + i], outputs[1 + i] + span, axes[i].taps, 1, span > 0 ? axes[i].dilation : 1, span};
  }
  return geometry;
}

std::vector<PhaseClass> phase_classes(Geometry const& geometry) {
  std::vector<PhaseClass> classes;
  for (AxisPhases const& t : phases_of(geometry.axes[0])) {
    for (AxisPhases const& h : phases_of(geometry.axes[1])) {
      for (AxisPhases const& w : phases_of(geometry.axes[2])) classes.push_back({{t, h, w}});
    }
  }
  return classes;
}

Range padded_samples(Geometry const& geometry, int axis, Range samples) {
  Axis const& along = geometry.axes[axis];
  if (!geometry.replicate) return samples;
  return {samples.begin == 0 ? -along.padding : samples.begin,
          samples.end == along.input ? along.input + along.padding : samples.end};
}

Range outputs_reading(Axis const& axis, Range outputs, Range samples) {
  return intersect(outputs, steps_to(axis, samples, 0, axis.reach(1) - 1));
}

}  // namespace shardops::conv3d
