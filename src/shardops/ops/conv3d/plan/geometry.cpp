#include "shardops/ops/conv3d/plan/geometry.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "shardops/core/error.hpp"

namespace shardops {
namespace conv3d {
namespace {

/// With more, the points of a single tile would outgrow the workspace.
constexpr Index most_winograd_channels = Index{1} << 17;

constexpr char const* axis_names[] = {"T", "H", "W"};

Shape as_shape(std::array<Index, 3> const& triple) { return {triple.begin(), triple.end()}; }

void require_at_least(char const* key, std::array<Index, 3> const& triple, Index least) {
  if (*std::min_element(triple.begin(), triple.end()) >= least) return;
  throw InputError(key, fmt::format("{} = {}: each must be at least {}", key, to_string(as_shape(triple)), least));
}

/// The bound leaves room for sums of offsets, and for sizes in bytes.
void require_addressable(char const* key, char const* what, Shape const& shape) {
  double size = 1;
  for (Index const side : shape) size *= static_cast<double>(greater<Index>(side, 1));
  if (size < 0x1p56) return;
  throw InputError(
      key, fmt::format("{} has the shape {}, with {:.3g} elements: no memory could hold it (the limit is 2^56)", what,
                       to_string(shape), size));
}

void require_tensors(Shape const& x, Shape const& weight) {
  if (x.size() != 5 || x[0] < 0 || *std::min_element(x.begin() + 1, x.end()) < 1) {
    throw InputError("x",
                     "x has the shape " + to_string(x) + ", but must be [B, C, T, H, W], with all but B at least 1");
  }
  if (weight.size() != 5 || *std::min_element(weight.begin(), weight.end()) < 1) {
    throw InputError("weight", "weight has the shape " + to_string(weight) +
                                   ", but must be [O, C/groups, kt, kh, kw], with each at least 1");
  }
  require_addressable("x", "x", x);
  require_addressable("weight", "weight", weight);
}

void require_channels(Index inputs, Shape const& weight, Index groups) {
  if (groups < 1) throw InputError("groups", fmt::format("groups = {}: it must be at least 1", groups));
  if (inputs % groups != 0 || weight[0] % groups != 0) {
    throw InputError("groups", fmt::format("groups = {} must divide the {} input channels and the {} output channels",
                                           groups, inputs, weight[0]));
  }
  if (weight[1] != inputs / groups) {
    throw InputError("weight",
                     fmt::format("weight {} takes {} channels a group, but x has {}: {} channels in groups = {}",
                                 to_string(weight), weight[1], inputs / groups, inputs, groups));
  }
}

Axis axis_of(int index, Index input, Index kernel, Conv3dOptions const& options) {
  Axis axis{input, 0, kernel, options.stride[index], options.dilation[index], options.padding[index]};
  bool const causal = options.causal && index == 0;
  if (static_cast<double>(axis.dilation) * static_cast<double>(kernel - 1) >= 0x1p56) {
    throw InputError("dilation", fmt::format("dilation = {} spreads the kernel over more than 2^56 samples along {}",
                                             axis.dilation, axis_names[index]));
  }
  if (!causal && axis.padding >= Index{1} << 56) {
    throw InputError("padding",
                     fmt::format("padding = {} along {} is not below 2^56", axis.padding, axis_names[index]));
  }
  Index const span = axis.reach(1);
  if (causal) axis.padding = span - 1;
  Index const padded = input + axis.padding * (causal ? 1 : 2);
  if (span > padded) {
    throw InputError(kernel <= padded ? "dilation" : "weight",
                     fmt::format("the kernel of weight spans {} samples along {} ({} taps, dilation {}), but x has "
                                 "only {} with its padding: no output would be left",
                                 span, axis_names[index], kernel, axis.dilation, padded));
  }
  axis.output = (padded - span) / axis.stride + 1;
  // A step that is never taken may be of any size, so it is kept out of the arithmetic.
  if (axis.stride > padded) axis.stride = padded + 1;
  if (kernel == 1) axis.dilation = 1;
  return axis;
}

}  // namespace

Patch patch_of(Extent const& extent) { return {{0, extent[0]}, {{0, extent[1]}, {0, extent[2]}, {0, extent[3]}}}; }

Patch intersect(Patch const& a, Patch const& b) {
  return {intersect(a.batch, b.batch),
          {intersect(a.sides[0], b.sides[0]), intersect(a.sides[1], b.sides[1]), intersect(a.sides[2], b.sides[2])}};
}

std::vector<Patch> around(Patch const& inner, Patch outer) {
  if (inner.size() == 0) return {outer};
  std::vector<Patch> rest;
  for (int axis = 0; axis < 3; ++axis) {
    Range const all = outer.sides[axis];
    for (Range const side : {Range{all.begin, inner.sides[axis].begin}, Range{inner.sides[axis].end, all.end}}) {
      outer.sides[axis] = side;
      if (!side.empty()) rest.push_back(outer);
    }
    outer.sides[axis] = inner.sides[axis];
  }
  return rest;
}

double positions_in(Extent const& extent) { return static_cast<double>(patch_of(extent).size()); }

bool Geometry::suits_winograd() const {
  return greater(inputs, outputs) <= most_winograd_channels &&
         std::all_of(std::begin(axes), std::end(axes),
                     [](Axis const& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; });
}

bool Geometry::is_pointwise() const {
  return std::all_of(std::begin(axes), std::end(axes),
                     [](Axis const& axis) { return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0; });
}

Range Geometry::needed(int axis, Range range) const {
  if (range.empty()) return {};
  Axis const& along = axes[axis];
  Index const first = along.sample(range.begin);
  Index const kept = replicate ? 1 : 0;  // the padding is made of an edge sample
  return {clamped<Index>(first, 0, along.input - kept), clamped(first + along.reach(range.size()), kept, along.input)};
}

Patch Geometry::needed(Patch outputs) const {
  for (int axis = 0; axis < 3; ++axis) outputs.sides[axis] = needed(axis, outputs.sides[axis]);
  return outputs;
}

Geometry geometry_of(Shape const& x, Shape const& weight, Conv3dOptions const& options) {
  require_tensors(x, weight);
  require_channels(x[1], weight, options.groups);
  require_at_least("stride", options.stride, 1);
  require_at_least("padding", options.padding, 0);
  require_at_least("dilation", options.dilation, 1);
  if (options.workspace_bytes < 1) {
    throw InputError("workspace_bytes",
                     fmt::format("workspace_bytes = {}: it must be at least 1", options.workspace_bytes));
  }
  Geometry geometry{x[0],      options.groups,
                    weight[1], weight[0] / options.groups,
                    {},        options.padding_mode == Conv3dPadding::replicate};
  for (int axis = 0; axis < 3; ++axis) geometry.axes[axis] = axis_of(axis, x[2 + axis], weight[2 + axis], options);
  bool const padded = options.padding != std::array<Index, 3>{};
  require_addressable(padded ? "padding" : "weight", "the output", geometry.output_shape());
  if (options.algorithm == Conv3dAlgorithm::winograd && !geometry.suits_winograd()) {
    if (Index const channels = greater(geometry.inputs, geometry.outputs); channels > most_winograd_channels) {
      throw InputError("algorithm",
                       fmt::format("algorithm = winograd takes at most {} channels a group, not {}: use auto",
                                   most_winograd_channels, channels));
    }
    throw InputError("algorithm",
                     fmt::format("algorithm = winograd needs a 3 x 3 x 3 kernel with stride and dilation 1, "
                                 "not {} x {} x {} with stride {} and dilation {}: use auto",
                                 weight[2], weight[3], weight[4], to_string(as_shape(options.stride)),
                                 to_string(as_shape(options.dilation))));
  }
  return geometry;
}

void require_bias(Index values, Index outputs) {
  if (values == 0 || values == outputs) return;
  throw InputError("bias", fmt::format("bias has {} values, but weight has {} output channels", values, outputs));
}

Tiling::Tiling(Patch const& patch, Extent const& piece) : patch_(patch), piece_(piece) {
  Extent const extent = patch.extent();
  for (int axis = 0; axis < 4; ++axis) {
    piece_[axis] = greater<Index>(piece[axis], 1);
    counts_[axis] = ceil_div(extent[axis], piece_[axis]);
  }
}

Patch Tiling::operator[](Index i) const {
  Patch piece = patch_;
  for (int axis = 3; axis >= 0; --axis) {
    Range& range = axis == 0 ? piece.batch : piece.sides[axis - 1];
    range.begin += i % counts_[axis] * piece_[axis];
    range.end = lesser(range.end, range.begin + piece_[axis]);
    i /= counts_[axis];
  }
  return piece;
}

std::vector<Tiling::Kind> Tiling::kinds() const {
  Extent const extent = patch_.extent();
  std::vector<Kind> kinds;
  for (int remainders = 0; remainders < 16; ++remainders) {
    Kind kind{piece_, 1};
    for (int axis = 0; axis < 4; ++axis) {
      if ((remainders >> axis) % 2 == 1) {
        kind.extent[axis] = extent[axis] % piece_[axis];
      } else {
        kind.count *= extent[axis] / piece_[axis];
      }
    }
    if (kind.count > 0 && patch_of(kind.extent).size() > 0) kinds.push_back(kind);
  }
  return kinds;
}

Extent shrink(Extent extent, FunctionRef<bool(Extent const&)> fits) {
  constexpr Index tile = 4;
  constexpr Index long_row = 16;
  for (Index& side : extent) side = greater<Index>(side, 1);
  while (!fits(extent) && positions_in(extent) > 1) {
    int axis = extent[1] > 2 * extent[2] || extent[2] == 1 ? 1 : 2;
    if (extent[axis] == 1 || extent[3] > long_row * extent[axis]) axis = 3;
    if (extent[0] > 1) axis = 0;
    Index const half = ceil_div(extent[axis], 2);
    extent[axis] = axis > 0 && extent[axis] > tile ? round_up(half, tile) : half;
  }
  return extent;
}

std::vector<Index> even_sizes(Index side, Index unit, std::initializer_list<Index> limits) {
  Index const units = greater<Index>(1, ceil_div(side, unit));
  std::vector<Index> sizes;
  for (Index const limit : limits) {
    Index const size = ceil_div(units, ceil_div(units, limit)) * unit;
    if (sizes.empty() || size != sizes.back()) sizes.push_back(size);
  }
  return sizes;
}

}  // namespace conv3d

Shape conv3d_output_shape(Shape const& x, Shape const& weight, Conv3dOptions const& options) {
  return conv3d::geometry_of(x, weight, options).output_shape();
}

}  // namespace shardops
