#include "shardops/io/pieces.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace shardops::io {
namespace {

struct Axis {
  Index size = 1;
  Index from_stride = 0;
  Index to_stride = 0;
};

/// Copies two axes, `inner` being the fastest in `to`, in strips narrow enough that a transposition stays in cache.
template <Index Bytes>
void copy_plane(std::byte const* from, std::byte* to, Axis outer, Axis inner) {
  if (inner.from_stride == 1 && inner.to_stride == 1) {
    for (Index i = 0; i < outer.size; ++i) {
      std::memcpy(to + i * outer.to_stride * Bytes, from + i * outer.from_stride * Bytes, inner.size * Bytes);
    }
    return;
  }
  Index const strip = std::abs(inner.from_stride) == 1 ? inner.size : 64 / Bytes;
  for (Index begin = 0; begin < inner.size; begin += strip) {
    Index const end = std::min(inner.size, begin + strip);
    for (Index i = 0; i < outer.size; ++i) {
      for (Index j = begin; j < end; ++j) {
        std::memcpy(to + (i * outer.to_stride + j * inner.to_stride) * Bytes,
                    from + (i * outer.from_stride + j * inner.from_stride) * Bytes, Bytes);
      }
    }
  }
}

template <Index Bytes>
void copy_axes(std::byte const* from, std::byte* to, Axis const* axes, std::size_t count) {
  if (count == 2) return copy_plane<Bytes>(from, to, axes[0], axes[1]);
  for (Index i = 0; i < axes->size; ++i) {
    copy_axes<Bytes>(from + i * axes->from_stride * Bytes, to + i * axes->to_stride * Bytes, axes + 1, count - 1);
  }
}

}  // namespace

Shape cell_of(Shape const& extent, Shape const& unit, Index limit) {
  Shape cell = unit;
  Index elements = 1;
  for (std::size_t axis = 0; axis < cell.size(); ++axis) elements *= clamped<Index>(extent[axis], 1, unit[axis]);
  for (auto axis = cell.size(); axis-- > 0;) {
    Index const others = elements / clamped<Index>(extent[axis], 1, unit[axis]);
    Index const room = limit / others;
    // One unit more than the extent needs, as the box may begin inside a unit.
    Index const units = room >= extent[axis] ? ceil_div(extent[axis], unit[axis]) + 1 : room / unit[axis];
    cell[axis] = unit[axis] * std::max<Index>(units, 1);
    if (room < extent[axis]) break;
    elements = others * std::max<Index>(extent[axis], 1);
  }
  return cell;
}

void for_each_cell(Box const& box, Shape const& anchor, Shape const& cell, FunctionRef<void(Box const&)> visit) {
  Lattice::everywhere(box.size()).for_each_cell(box, anchor, cell, visit);
}

Box Lattice::inside(Box box) const {
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    auto const index_from = [&](Index at) { return ceil_div(std::max<Index>(at - first[axis], 0), step[axis]); };
    box[axis] = {index_from(box[axis].begin), index_from(box[axis].end)};
  }
  return box;
}

Box Lattice::around(Box box) const {
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    box[axis] = {first[axis] + box[axis].begin * step[axis], first[axis] + (box[axis].end - 1) * step[axis] + 1};
  }
  return box;
}

Shape Lattice::strides_in(Box const& held) const {
  Shape stride = strides(extents(held));
  for (std::size_t axis = 0; axis < stride.size(); ++axis) stride[axis] *= std::min(step[axis], held[axis].size());
  return stride;
}

void Lattice::for_each_cluster(Box const& box, std::size_t axes, Index gap, FunctionRef<void(Box const&)> visit) const {
  Shape const inner = strides(extents(around(box)));
  Shape cell = extents(box);
  for (std::size_t axis = 0; axis < axes; ++axis) {
    if (step[axis] - 1 > gap / inner[axis]) cell[axis] = 1;
  }
  io::for_each_cell(box, corner_of(box), cell, visit);
}

void Lattice::for_each_cell(Box const& box, Shape const& anchor, Shape const& cell,
                            FunctionRef<void(Box const&)> visit) const {
  if (volume(box) == 0) return;
  auto const range_from = [&](std::size_t axis, Index begin) {
    Index const rest_of_cell = cell[axis] - (first[axis] + begin * step[axis] - anchor[axis]) % cell[axis];
    return Range{begin, begin + std::min(box[axis].end - begin, ceil_div(rest_of_cell, step[axis]))};
  };
  Box piece(box.size());
  for (std::size_t axis = 0; axis < box.size(); ++axis) piece[axis] = range_from(axis, box[axis].begin);
  for (bool more = true; more;) {
    visit(piece);
    more = false;
    for (auto axis = box.size(); !more && axis-- > 0;) {
      more = piece[axis].end < box[axis].end;
      piece[axis] = range_from(axis, more ? piece[axis].end : box[axis].begin);
    }
  }
}

void for_each_piece(Box const& box, Index limit, FunctionRef<void(Box const&)> visit) {
  for_each_cell(box, corner_of(box), cell_of(extents(box), Shape(box.size(), 1), limit), visit);
}

Shape corner_of(Box const& box) {
  Shape corner(box.size());
  std::transform(box.begin(), box.end(), corner.begin(), [](Range range) { return range.begin; });
  return corner;
}

Shape index_in(Box const& box, Index position) {
  Shape index = corner_of(box);
  for (auto axis = box.size(); axis-- > 0; position /= box[axis].size()) index[axis] += position % box[axis].size();
  return index;
}

Index run_length(Box const& box, Shape const& shape) {
  Index run = 1;
  for (auto axis = box.size(); axis-- > 0;) {
    run *= box[axis].size();
    if (box[axis].size() != shape[axis]) break;
  }
  return run;
}

Window Window::row_major(Box const& box, Element element, void* memory) {
  return {box, element, static_cast<std::byte*>(memory), strides(extents(box))};
}

Window Window::part(Box const& inner) const {
  Index offset = 0;
  for (std::size_t axis = 0; axis < box.size(); ++axis) offset += (inner[axis].begin - box[axis].begin) * stride[axis];
  return {inner, element, first + offset * size_of(element), stride};
}

bool Window::is_row_major() const {
  Index expected = 1;
  for (auto axis = box.size(); axis-- > 0; expected *= box[axis].size()) {
    if (box[axis].size() > 1 && stride[axis] != expected) return false;
  }
  return true;
}

int Window::fastest_axis() const {
  int fastest = -1;
  for (int axis = 0; axis < static_cast<int>(box.size()); ++axis) {
    if (box[axis].size() > 1 && (fastest < 0 || std::abs(stride[axis]) < std::abs(stride[fastest]))) fastest = axis;
  }
  return fastest;
}

void copy_values(Window const& from, Window const& to) {
  copy_numbers(extents(to.box), size_of(to.element), from.part(to.box).first, from.stride, to.first, to.stride);
}

void copy_numbers(Shape const& extent, Index bytes, std::byte const* from, Shape const& from_stride, std::byte* to,
                  Shape const& to_stride) {
  std::vector<Axis> axes(2);
  for (std::size_t axis = 0; axis < extent.size(); ++axis) {
    Axis const next{extent[axis], from_stride[axis], to_stride[axis]};
    if (next.size == 1) continue;
    Axis& last = axes.back();
    if (last.from_stride == next.size * next.from_stride && last.to_stride == next.size * next.to_stride) {
      last = {last.size * next.size, next.from_stride, next.to_stride};
    } else {
      axes.push_back(next);
    }
  }
  // The axis that is fastest in `to` goes innermost, which leaves the fastest in `from` next to it.
  if (axes.size() > 2) {
    auto const closer = [](Axis a, Axis b) { return std::abs(a.to_stride) < std::abs(b.to_stride); };
    auto const fastest = std::min_element(axes.begin() + 2, axes.end(), closer);
    std::rotate(fastest, fastest + 1, axes.end());
  }
  auto* const copy = bytes == 1   ? copy_axes<1>
                     : bytes == 2 ? copy_axes<2>
                     : bytes == 4 ? copy_axes<4>
                     : bytes == 8 ? copy_axes<8>
                                  : copy_axes<16>;
  copy(from, to, axes.data(), axes.size());
}

}  // namespace shardops::io
