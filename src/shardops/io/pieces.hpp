#pragma once

// Cutting boxes into bounded pieces, and putting the pieces in their places.

#include <cstddef>

#include "shardops/core/element.hpp"
#include "shardops/core/function_ref.hpp"
#include "shardops/core/shape.hpp"

namespace shardops::io {

/// The elements that are read or made at once: few enough to stay in cache while they are converted.
constexpr Index piece_elements = Index{1} << 17;

/// The sides of a cell of about `limit` elements, or of one `unit` if that has more, for cutting up a box of `extent`.
/// It is made of whole units, and is longest in the last axes.
Shape cell_of(Shape const& extent, Shape const& unit, Index limit);

/// Visits the parts of `box` in the cells of a grid that has a corner at `anchor`, in row-major order.
void for_each_cell(Box const& box, Shape const& anchor, Shape const& cell, FunctionRef<void(Box const&)> visit);

/// Visits pieces of at most `limit` elements, which follow each other in the box's row-major order.
void for_each_piece(Box const& box, Index limit, FunctionRef<void(Box const&)> visit);

Shape corner_of(Box const& box);

/// The index of the element that is at `position` in the box's row-major order.
Shape index_in(Box const& box, Index position);

/// The length of the runs of the box's elements that are neighbours in a row-major tensor of `shape`.
Index run_length(Box const& box, Shape const& shape);

/// Evenly spaced elements of a tensor, seen as a tensor of their own: on each axis, index i stands for first + i *
/// step.
struct Lattice {
  Shape first;
  Shape step;

  static Lattice everywhere(std::size_t rank) { return {Shape(rank, 0), Shape(rank, 1)}; }

  /// The lattice's elements that lie in a box of the tensor.
  Box inside(Box box) const;
  /// The smallest box of the tensor around some of the lattice's elements.
  Box around(Box box) const;
  /// How far apart they lie in row-major memory that holds a box of the tensor.
  Shape strides_in(Box const& held) const;

  /// Visits the parts of `box` in the cells of a grid on the tensor, which has a corner at `anchor`. None is empty.
  void for_each_cell(Box const& box, Shape const& anchor, Shape const& cell, FunctionRef<void(Box const&)> visit) const;
  /// Cuts `box` wherever a step on one of the first `axes` axes skips more than `gap` elements of the box around it.
  void for_each_cluster(Box const& box, std::size_t axes, Index gap, FunctionRef<void(Box const&)> visit) const;
};

/// A box of a tensor, and the memory that its values go to.
struct Window {
  Box box;
  Element element;
  /// Where the box's first value goes.
  std::byte* first;
  /// In elements. Permuted axes have them out of order, and flipped ones negative.
  Shape stride;

  static Window row_major(Box const& box, Element element, void* memory);

  /// The same memory, for a box inside this one.
  Window part(Box const& inner) const;
  bool is_row_major() const;
  /// The axis along which values lie closest in memory, or -1 if the box has only one value.
  int fastest_axis() const;
};

/// Copies the box of `to` between two windows that both have it.
void copy_values(Window const& from, Window const& to);

/// Copies numbers of 1, 2, 4, 8 or 16 bytes. The strides count numbers.
void copy_numbers(Shape const& extent, Index bytes, std::byte const* from, Shape const& from_stride, std::byte* to,
                  Shape const& to_stride);

}  // namespace shardops::io
