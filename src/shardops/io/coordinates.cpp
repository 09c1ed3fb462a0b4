#include "shardops/io/coordinates.hpp"

#include <algorithm>

namespace shardops::io {
namespace {

template <class T>
void keep_indices(AxisFate const& fate, std::vector<T>& values) {
  if (fate.axis < 0) values.clear();
  if (fate.count < 0 || values.empty()) return;
  std::vector<T> kept(fate.count);
  for (Index i = 0; i < fate.count; ++i) kept[i] = std::move(values.at(fate.first + i * fate.step));
  values = std::move(kept);
}

}  // namespace

Coordinates rearranged(Coordinates coordinates, FunctionRef<AxisFate(int axis)> fate_of) {
  for (Coordinate* const angle : {&coordinates.latitude, &coordinates.longitude}) {
    if (angle->axis < 0) continue;
    AxisFate const fate = fate_of(angle->axis);
    keep_indices(fate, angle->degrees);
    angle->axis = angle->degrees.empty() ? -1 : fate.axis;
  }
  std::vector<Scale>& scales = coordinates.scales;
  for (Scale& scale : scales) {
    AxisFate const fate = fate_of(scale.axis);
    keep_indices(fate, scale.numbers);
    keep_indices(fate, scale.texts);
    scale.axis = fate.axis;
  }
  scales.erase(std::remove_if(scales.begin(), scales.end(), [](Scale const& scale) { return scale.axis < 0; }),
               scales.end());
  return coordinates;
}

}  // namespace shardops::io
