#include "shardops/exec/gemm/host_gemm.hpp"

#include <algorithm>
#include <functional>
#include <vector>

#include "shardops/core/float16.hpp"
#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/gemm/blas.hpp"
#include "shardops/exec/gemm/convert_simd.hpp"
#include "shardops/exec/gemm/kokkos_kernels.hpp"
#include "shardops/exec/gemm/packed_bfloat16_simd.hpp"
#include "shardops/exec/gemm/packed_gemm.hpp"

namespace shardops {
namespace {

template <class T>
void scale(Matrix<T> const& c, T beta) {
  for (Index i = 0; i < c.rows; ++i) {
    std::transform(c.row(i), c.row(i) + c.columns, c.row(i),
                   [beta](T const& value) { return beta == 0 ? 0 : beta * value; });
  }
}

template <class T>
Matrix<float const> widen(Matrix<T const> const& narrow, float* to) {
  Matrix<float> const wide(to, narrow.rows, narrow.columns);
  if constexpr (std::is_same_v<T, bfloat16>) {
    simd::widen_bfloat16(narrow, wide);
  } else {
    for (Index i = 0; i < narrow.rows; ++i) std::copy_n(narrow.row(i), narrow.columns, to + i * wide.stride);
  }
  return wide;
}

template <class T>
void multiply(Product<T, T> const& product) {
#ifdef KOKKOSKERNELS_ENABLE_TPL_BLAS
  BlasTurn const turn;
  detail::kernels_gemm(Kokkos::DefaultHostExecutionSpace(), product);
#else
  // Without a BLAS, Kokkos Kernels launches a kernel of its own, which it cannot do from inside a host_for.
  scale(product.c, product.beta);
  for (Index i = 0; i < product.c.rows; ++i) {
    for (Index k = 0; k < product.depth(); ++k) {
      T const a = product.alpha * (product.a_is == Factor::plain ? product.a(i, k) : product.a(k, i));
      for (Index j = 0; j < product.c.columns; ++j) {
        product.c(i, j) += a * (product.b_is == Factor::plain ? product.b(k, j) : product.b(j, k));
      }
    }
  }
#endif
}

template <class T, class = std::enable_if_t<sizeof(T) == 2>>
void multiply(Product<T, float> const& product) {
  if constexpr (std::is_same_v<T, bfloat16>) {
    // A thinner product would not repay its packing.
    if (std::min({product.c.rows, product.c.columns, product.depth()}) >= 2 * simd::block_side) {
      simd::Bfloat16Unit const unit = simd::best_bfloat16_unit();
      if (unit.pays) return packed_gemm(unit, product);
    }
  }
  constexpr Index side = 512;
  constexpr Index terms = 256;
  thread_local std::vector<float> scratch(2 * side * terms);
  auto const step = [](Index first, Index size, Index end) { return Range{first, std::min(first + size, end)}; };
  for (Index k = 0; k < product.depth(); k += terms) {
    for (Index j = 0; j < product.c.columns; j += side) {
      Matrix<float const> b;
      for (Index i = 0; i < product.c.rows; i += side) {
        auto const part = detail::part_of(product, step(i, side, product.c.rows), step(j, side, product.c.columns),
                                          step(k, terms, product.depth()));
        if (i == 0) b = widen(part.b, scratch.data() + side * terms);
        multiply(Product<float, float>{widen(part.a, scratch.data()), part.a_is, b, part.b_is, part.c, part.alpha,
                                       part.beta});
      }
    }
  }
}

/// Adds the calls' results in float64, for a block of c at a time.
template <class T, class Sum>
void multiply_very_deep(Product<T, Sum> const& product, Index calls) {
  constexpr Index side = 128;
  std::vector<Sum> results(side * side);
  std::vector<double> totals;
  scale(product.c, product.beta);
  for (Index i = 0; i < product.c.rows; i += side) {
    for (Index j = 0; j < product.c.columns; j += side) {
      auto const block = detail::part_of(product, {i, std::min(i + side, product.c.rows)},
                                         {j, std::min(j + side, product.c.columns)}, {0, product.depth()});
      Matrix<Sum> const result(results.data(), block.c.rows, block.c.columns);
      totals.assign(block.c.rows * block.c.columns, 0);
      detail::in_calls(block, calls, [&](Product<T, Sum> const& part) {
        multiply(Product<T, Sum>{part.a, part.a_is, part.b, part.b_is, result, part.alpha, 0});
        std::transform(totals.begin(), totals.end(), results.begin(), totals.begin(), std::plus<>());
        heartbeat();
      });
      for (Index row = 0; row < block.c.rows; ++row) {
        std::transform(block.c.row(row), block.c.row(row) + block.c.columns, &totals[row * block.c.columns],
                       block.c.row(row), std::plus<>());
      }
    }
  }
}

}  // namespace

template <class T>
void host_gemm(Product<T, Real<T>> const& product) {
  if (product.c.rows == 0 || product.c.columns == 0) return;
  if (product.depth() == 0) return scale(product.c, product.beta);
  Index const calls = detail::calls_for<Real<T>>(product.depth());
  if (calls > detail::most_calls) return multiply_very_deep(product, calls);
  detail::in_calls(product, calls, [](Product<T, Real<T>> const& part) { multiply(part); });
  heartbeat();
}

template <class T>
void host_gemm_rounded(Product<T, T> const& product) {
  constexpr Index side = 512;
  std::vector<float> sums(lesser(side, product.c.rows) * lesser(side, product.c.columns));
  for (Index i = 0; i < product.c.rows; i += side) {
    for (Index j = 0; j < product.c.columns; j += side) {
      auto const block = detail::part_of(product, {i, std::min(i + side, product.c.rows)},
                                         {j, std::min(j + side, product.c.columns)}, {0, product.depth()});
      Matrix<float> const wide(sums.data(), block.c.rows, block.c.columns);
      if (product.beta != 0) widen<T>(block.c, wide.data);
      host_gemm<T>({block.a, block.a_is, block.b, block.b_is, wide, product.alpha, product.beta});
      for (Index row = 0; row < wide.rows; ++row) {
        std::transform(wide.row(row), wide.row(row) + wide.columns, block.c.row(row), [](float sum) { return T(sum); });
      }
    }
  }
}

template void host_gemm<float>(Product<float, float> const&);
template void host_gemm<double>(Product<double, double> const&);
template void host_gemm<bfloat16>(Product<bfloat16, float> const&);
template void host_gemm<float16>(Product<float16, float> const&);
template void host_gemm_rounded<bfloat16>(Product<bfloat16, bfloat16> const&);
template void host_gemm_rounded<float16>(Product<float16, float16> const&);

}  // namespace shardops
