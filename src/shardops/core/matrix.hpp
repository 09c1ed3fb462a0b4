#pragma once

#include <type_traits>

#include "shardops/core/index.hpp"

namespace shardops {

/// A row-major matrix in someone else's memory, perhaps a block of a wider one. It is for GEMMs and host code:
/// device kernels index views.
template <class T>
struct Matrix {
  T* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  /// Elements from one row to the next; at least `columns`.
  Index stride = 0;

  Matrix() = default;
  Matrix(T* first, Index height, Index width) : Matrix(first, height, width, width) {}
  Matrix(T* first, Index height, Index width, Index row_stride)
      : data(first), rows(height), columns(width), stride(row_stride) {}
  template <class U, class = std::enable_if_t<std::is_same_v<U const, T>>>
  Matrix(Matrix<U> const& other) : Matrix(other.data, other.rows, other.columns, other.stride) {}

  /// The stride as a BLAS wants it, which for a lone row may not be the one given.
  Index pitch() const { return rows > 1 ? stride : columns; }
  T* row(Index i) const { return data + i * stride; }
  T& operator()(Index i, Index j) const { return data[i * stride + j]; }
  Matrix block(Range row_range, Range column_range) const {
    return {row(row_range.begin) + column_range.begin, row_range.size(), column_range.size(), stride};
  }
  Matrix block(Range row_range) const { return block(row_range, {0, columns}); }
};

/// Whether a factor of a product is taken as it is stored.
enum class Factor { plain, transposed };

/// c = alpha * a * b + beta * c, each factor perhaps transposed. Where beta is 0, c is not read.
template <class T, class Sum>
struct Product {
  Matrix<T const> a;
  Factor a_is = Factor::plain;
  Matrix<T const> b;
  Factor b_is = Factor::plain;
  Matrix<Sum> c;
  Sum alpha = Sum(1.0F);
  Sum beta = Sum(0.0F);

  Index depth() const { return a_is == Factor::plain ? a.columns : a.rows; }
};

}  // namespace shardops
