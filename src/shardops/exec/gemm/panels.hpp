#pragma once

// A faster way through host_gemm for a right-hand factor that many rows are multiplied by. Some BLAS libraries multiply
// small matrices where they lie, without packing them first. Packing that factor once, and cutting the product into
// such calls, beats their own large GEMM, and leaves each strip of the result in the cache.

#include "shardops/core/element.hpp"
#include "shardops/core/matrix.hpp"

namespace shardops {

/// The columns of one panel: four AVX-512 vectors.
template <class R>
constexpr Index panel_width = 256 / sizeof(R);

/// How many rows to give multiply_panels at a time.
constexpr Index panel_strip_rows = 48;
/// These many or fewer stay in the level-1 cache whole, and are multiplied in fewer, deeper calls.
constexpr Index panel_short_rows = 24;

/// How many columns of `depth` terms to pack at a time, so that they stay in the level-2 cache: a multiple of the
/// panel width, or 0 where one large host_gemm is faster with this BLAS and processor.
template <class R>
Index panel_columns(Index depth);

/// A factor of `depth` by `columns`, as panels of `depth` by panel_width, one after another.
template <class R>
struct Panels {
  R const* data = nullptr;
  Index depth = 0;
  Index columns = 0;
};

/// `to` has room for depth * round_up(columns, panel_width) values. Runs on the calling thread.
template <class T>
Panels<Real<T>> pack_panels(Matrix<T const> b, Factor b_is, Real<T>* to);

/// c = a * b + beta * c, for a depth of at least 1. Call it inside a host_for.
template <class R>
void multiply_panels(Matrix<R const> a, Factor a_is, Panels<R> const& b, Matrix<R> c, R beta);

}  // namespace shardops
