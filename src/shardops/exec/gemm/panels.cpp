#include "shardops/exec/gemm/panels.hpp"

#include <algorithm>
#include <cstring>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/gemm/blas.hpp"
#include "shardops/exec/gemm/kokkos_kernels.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/exec/target_simd.hpp"

namespace shardops {
namespace {

/// With these many terms a panel fits the level-1 cache.
constexpr Index terms_per_call = 128;
/// With more, a short strip would pass the million products up to which OpenBLAS skips packing.
constexpr Index terms_per_short_call = 640;

/// Sixteen rows at a time, so that whole cache lines are written.
template <class T>
void transpose(Matrix<T const> from, Real<T>* to) {
  constexpr Index group = 16;
  constexpr Index width = panel_width<Real<T>>;
  Index const grouped = from.rows / group * group;
  for (Index first = 0; first < grouped; first += group) {
    for (Index k = 0; k < from.columns; ++k) {
      for (Index j = first; j < first + group; ++j) to[k * width + j] = from(j, k);
    }
  }
  for (Index j = grouped; j < from.rows; ++j) {
    for (Index k = 0; k < from.columns; ++k) to[k * width + j] = from(j, k);
  }
}

}  // namespace

template <class R>
Index panel_columns(Index depth) {
  static bool const worthwhile = blas_skips_packing();
  if (!worthwhile || simd::vector_bytes() < 64) return 0;
  Index const panels = level2_cache_bytes() * 5 / 8 / (panel_width<R> * Index{sizeof(R)}) / greater<Index>(depth, 1);
  return panels * panel_width<R>;
}

template <class T>
Panels<Real<T>> pack_panels(Matrix<T const> b, Factor b_is, Real<T>* to) {
  constexpr Index width = panel_width<Real<T>>;
  Panels<Real<T>> const panels{to, b_is == Factor::plain ? b.rows : b.columns,
                               b_is == Factor::plain ? b.columns : b.rows};
  if (b_is == Factor::transposed) {
    for (Index j = 0; j < b.rows; j += width) transpose(b.block({j, lesser(j + width, b.rows)}), to + j * panels.depth);
    return panels;
  }
  for (Index k = 0; k < b.rows; ++k) {
    for (Index j = 0; j < b.columns; j += width) {
      std::copy_n(&b(k, j), lesser(width, b.columns - j), to + j * panels.depth + k * width);
    }
  }
  return panels;
}

template <class R>
void multiply_panels(Matrix<R const> a, Factor a_is, Panels<R> const& b, Matrix<R> c, R beta) {
  constexpr Index width = panel_width<R>;
  Kokkos::DefaultHostExecutionSpace const space;
  Index const calls = ceil_div(b.depth, c.rows > panel_short_rows ? terms_per_call : terms_per_short_call);
  for (Index call = 0; call < calls; ++call) {
    BlasTurn const turn;
    Range const terms = even_part(b.depth, calls, call);
    Matrix<R const> const left = a_is == Factor::plain ? a.block({0, c.rows}, terms) : a.block(terms);
    for (Index j = 0; j < b.columns; j += width) {
      Range const columns{j, lesser(j + width, b.columns)};
      Matrix<R const> const right(b.data + j * b.depth + terms.begin * width, terms.size(), columns.size(), width);
      detail::kernels_gemm(space, Product<R, R>{left, a_is, right, Factor::plain, c.block({0, c.rows}, columns), 1,
                                                call == 0 ? beta : 1});
    }
  }
  heartbeat();
}

template Index panel_columns<float>(Index);
template Index panel_columns<double>(Index);
template Panels<float> pack_panels(Matrix<float const>, Factor, float*);
template Panels<double> pack_panels(Matrix<double const>, Factor, double*);
template Panels<float> pack_panels(Matrix<bfloat16 const>, Factor, float*);
template void multiply_panels(Matrix<float const>, Factor, Panels<float> const&, Matrix<float>, float);
template void multiply_panels(Matrix<double const>, Factor, Panels<double> const&, Matrix<double>, double);

}  // namespace shardops
