#pragma once

// The one call of Kokkos Kernels, and the guards that it needs. Private to gemm.cpp and host_gemm.cpp.

#include <KokkosBlas3_gemm.hpp>
#include <limits>

#include "shardops/core/matrix.hpp"
#include "shardops/exec/gpu_api.hpp"

namespace shardops::detail {

/// A BLAS counts in int.
constexpr Index blas_limit = std::numeric_limits<int>::max();

template <class Exec, class T>
auto as_view(Matrix<T> const& matrix) {
  // Kokkos Kernels reaches the BLAS only if all three views have this one layout and device.
  using View = Kokkos::View<T**, Kokkos::LayoutRight, Kokkos::Device<Exec, typename Exec::memory_space>,
                            Kokkos::MemoryTraits<Kokkos::Unmanaged>>;
  View const wide(matrix.data, matrix.rows, matrix.pitch());
  return View(wide, Kokkos::ALL(), Kokkos::pair<Index, Index>(0, matrix.columns));
}

template <class T>
bool fits_blas(Matrix<T> const& matrix) {
  return matrix.rows <= blas_limit && matrix.columns <= blas_limit && (matrix.rows == 1 || matrix.stride <= blas_limit);
}

/// The part of `product` that makes `rows` by `columns` of c from the terms `depth` of its sums.
template <class T, class Sum>
Product<T, Sum> part_of(Product<T, Sum> product, Range rows, Range columns, Range depth) {
  product.a = product.a_is == Factor::plain ? product.a.block(rows, depth) : product.a.block(depth, rows);
  product.b = product.b_is == Factor::plain ? product.b.block(depth, columns) : product.b.block(columns, depth);
  product.c = product.c.block(rows, columns);
  if (depth.begin > 0) product.beta = Sum(1.0F);
  return product;
}

/// A BLAS may add a sum's terms one by one, and if they are alike their rounding errors pile up to 2e-8 of the sum for
/// each float32 term. So a deep product goes in several calls, each of which sums from zero.
template <class Sum>
Index calls_for(Index depth) {
  constexpr Index most_terms = sizeof(Sum) == 4 ? 512 : 65536;
  return 2 * depth <= 3 * most_terms ? 1 : ceil_div(depth, most_terms);
}

/// Beyond this, adding the calls' results would lose too much in its turn.
constexpr Index most_calls = 128;

/// Calls `multiply` with each of `calls` parts of the product's terms, which begin at multiples of 64.
template <class T, class Sum, class Multiply>
void in_calls(Product<T, Sum> const& product, Index calls, Multiply const& multiply) {
  Index const terms = round_up(ceil_div(product.depth(), calls), 64);
  for (Index first = 0; first < product.depth(); first += terms) {
    multiply(
        part_of(product, {0, product.c.rows}, {0, product.c.columns}, {first, lesser(first + terms, product.depth())}));
  }
}

template <class Exec>
bool is_default_instance([[maybe_unused]] Exec const& space) {
#ifdef SHARDOPS_GPU
  if constexpr (std::is_same_v<Exec, Space>) return stream_of(space) == stream_of(Exec());
#endif
  return true;
}

template <class Exec, class T>
void call_kernels(Exec const& space, Product<T, T> product) {
  char const* a_mode = product.a_is == Factor::plain ? "N" : "T";
  char const* const b_mode = product.b_is == Factor::plain ? "N" : "T";
  // Kokkos Kernels 4 turns "N","N" with one column into a GEMV that forgets the strides of b and c. The same numbers
  // as a row times a transposed matrix, or term by term, do not take that path.
  bool const loses_strides =
      product.a_is == Factor::plain && product.b_is == Factor::plain && product.c.columns == 1 &&
      ((product.b.rows > 1 && product.b.stride != 1) || (product.c.rows > 1 && product.c.stride != 1));
  if (loses_strides) {
    if (product.c.rows > 1 && product.c.stride != 1 && (product.b.rows == 1 || product.b.stride == 1)) {
      product.b = {product.b.data, 1, product.b.rows};
      product.b_is = Factor::transposed;
      return call_kernels(space, product);
    }
    Index const rows = product.c.stride == 1 ? product.c.rows : 1;
    for (Index row = 0; row < product.c.rows; row += rows) {
      call_kernels(space, Product<T, T>{product.b,
                                        Factor::transposed,
                                        product.a.block({row, row + rows}),
                                        Factor::transposed,
                                        {product.c.row(row), 1, rows},
                                        product.alpha,
                                        product.beta});
    }
    return;
  }
#if KOKKOS_VERSION >= 40000
  KokkosBlas::gemm(space, a_mode, b_mode, product.alpha, as_view<Exec>(product.a), as_view<Exec>(product.b),
                   product.beta, as_view<Exec>(product.c));
#else
  // This version takes no execution space, and works on the default one.
  bool const other_stream = !is_default_instance(space);
  if (other_stream) space.fence();
  KokkosBlas::gemm(a_mode, b_mode, product.alpha, as_view<Exec>(product.a), as_view<Exec>(product.b), product.beta,
                   as_view<Exec>(product.c));
  if (other_stream) Exec().fence();
#endif
}

/// For a product with at least one term. Halves whichever side makes it too large for a BLAS.
template <class Exec, class T>
void kernels_gemm(Exec const& space, Product<T, T> const& product) {
  if (fits_blas(product.a) && fits_blas(product.b) && fits_blas(product.c)) return call_kernels(space, product);
  Range sides[] = {{0, product.c.rows}, {0, product.c.columns}, {0, product.depth()}};
  auto const side_to_cut = [](auto const& matrix, int row_side, int column_side) {
    return matrix.columns > blas_limit ? column_side : row_side;
  };
  int cut = side_to_cut(product.c, 0, 1);
  if (!fits_blas(product.a))
    cut = product.a_is == Factor::plain ? side_to_cut(product.a, 0, 2) : side_to_cut(product.a, 2, 0);
  if (!fits_blas(product.b))
    cut = product.b_is == Factor::plain ? side_to_cut(product.b, 2, 1) : side_to_cut(product.b, 1, 2);
  Index const size = sides[cut].size();
  for (Index half = 0; half < 2; ++half) {
    sides[cut] = even_part(size, 2, half);
    kernels_gemm(space, part_of(product, sides[0], sides[1], sides[2]));
  }
}

}  // namespace shardops::detail
