#pragma once

// Ways to see buffers and blocks of matrices as Kokkos views, whose indices a sanitized build checks.

#include <stdexcept>

#include "shardops/core/matrix.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/exec/space.hpp"

namespace shardops {

/// A view whose axes may have any strides, such as a box of a larger tensor.
template <class T, int Rank>
using Strided = Kokkos::View<typename detail::Pointers<T, Rank>::type, Kokkos::LayoutStride, Memory,
                             Kokkos::MemoryTraits<Kokkos::Unmanaged>>;

template <class View>
KOKKOS_FORCEINLINE_FUNCTION Index side(View const& view, int axis) {
  return static_cast<Index>(view.extent(axis));
}

/// A range as Kokkos::subview takes it.
KOKKOS_FORCEINLINE_FUNCTION Kokkos::pair<Index, Index> span(Range range) { return {range.begin, range.end}; }

/// Memory in `Memory`, seen as a tensor of a shape that has `Rank` sides.
template <int Rank, class T>
Out<T, Rank> shaped_view(T* data, Shape const& shape) {
  Kokkos::LayoutRight layout;
  for (int axis = 0; axis < Rank; ++axis) layout.dimension[axis] = static_cast<std::size_t>(shape.at(axis));
  return Out<T, Rank>(data, layout);
}

/// The first values of a contiguous view, as a tensor with other sides.
template <class View, class... Sides>
auto reshaped(View const& view, Sides... sides) {
  auto const result = view_of(view.data(), sides...);
  if (result.size() > view.size() || (result.size() > 0 && !view.span_is_contiguous())) {
    throw std::logic_error("a view is reshaped beyond its memory");
  }
  return result;
}

/// A buffer as a vector, or its first values as a tensor with the given sides.
template <class T, class... Sides>
auto view_of(Buffer<T> const& buffer, Sides... sides) {
  if constexpr (sizeof...(Sides) == 0) {
    return view_of(buffer.data(), buffer.size());
  } else {
    return reshaped(view_of(buffer.data(), buffer.size()), sides...);
  }
}

/// A factor of a product as a view, whose rows keep their padding.
template <class T>
Out<T, 2> view_of(Matrix<T> const& matrix) {
  return Out<T, 2>(view_of(matrix.data, matrix.rows, matrix.pitch()), Kokkos::ALL(), span({0, matrix.columns}));
}

/// A view with two axes and adjacent columns, as a factor of a product.
template <class View>
Matrix<typename View::value_type> matrix_of(View const& view) {
  return {view.data(), side(view, 0), side(view, 1), greater(static_cast<Index>(view.stride(0)), side(view, 1))};
}

}  // namespace shardops
