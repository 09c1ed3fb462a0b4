#include <algorithm>
#include <cmath>

#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/knn/host/integers_simd.hpp"
#include "shardops/ops/knn/host/search.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {
namespace {

/// Screens with rows and queries that are rounded to 16-bit integers as they pass, so it keeps no copy. A task goes on
/// in float32 if integers cannot tell its rows apart.
template <class T>
class HostIntegers final : public HostSearch<T> {
  using R = Real<T>;

 public:
  static bool applies(Problem const& problem) { return std::is_same_v<R, float> && problem.features <= 1 << 16; }
  /// Short rows spend their time on selection, and the bound of long ones is too wide.
  static bool pays(Problem const& problem) {
    return simd::integer_kernels().pay && problem.features >= 32 && problem.features <= 4096 &&
           memory(problem).workspace_bytes <= problem.options.workspace_bytes;
  }
  static KernelMemory memory(Problem const& problem) { return HostSearch<T>::memory_with(problem, tiling_of(problem)); }

  HostIntegers(Space const& /*space*/, Problem const& problem) : HostSearch<T>(problem, tiling_of(problem)) {}

  std::string method() const override { return "int16 screen, exact rescoring (simd)"; }

 private:
  /// The queries whose products are screened together, and a multiple of any panel.
  static constexpr Index strip = 64, widest_panel = 32;

  /// In pairs. An odd number of cache lines keeps the rows of a tile in different sets.
  static Index row_pitch(Index features) { return (ceil_div(features, 32) | 1) * 16; }

  static HostTiling tiling_of(Problem const& problem) {
    Index const block = lesser(round_up(problem.batch, query_lanes), largest_block),
                padded = round_up(block, widest_panel);
    Index const rows = lesser<Index>(problem.rows, 120), pitch = row_pitch(problem.features);
    return {block, greater<Index>(rows, 1), (padded + rows) * (pitch + 1) + 2 * pitch + rows * (padded + query_lanes)};
  }

  void search(QueryBlock<R>& block, HostTiling const& tiling, Out<R, 1> scratch) const override {
    if constexpr (std::is_same_v<R, float>)
      search_floats(block, tiling, Packed(block.queries(), tiling.tile_rows, scratch.data()));
  }

  /// The scratch memory of a task. Pairs lie in floats.
  struct Packed {
    Packed(Matrix<float const> given, Index tile_rows, float* scratch)
        : padded(round_up(given.columns, widest_panel)),
          pairs(ceil_div(given.rows, 2)),
          pitch(row_pitch(given.rows)),
          queries(reinterpret_cast<simd::Pair*>(scratch)),
          rows(queries + padded * pitch),
          column(scratch + (padded + tile_rows) * pitch),
          query_units(column + 2 * pitch),
          products(query_units + padded),
          row_units(products + tile_rows * (padded + query_lanes)) {}

    Index padded, pairs, pitch;
    simd::Pair *queries, *rows;
    float *column, *query_units, *products, *row_units;
  };

  /// Returns what a unit of the integers stands for.
  float quantize(float const* values, Index count, float length, simd::Pair* to) const {
    kernels_.quantize(values, count, length == 0 ? 0 : simd::integer_length / length, to);
    return length / simd::integer_length;
  }

  void pack_queries(QueryBlock<float> const& block, Packed const& packed) const {
    Matrix<float const> const queries = block.queries();
    Index const width = kernels_.panel_width;
    for (Index j = 0; j < packed.padded; ++j) {
      for (Index i = 0; i < queries.rows; ++i) packed.column[i] = j < queries.columns ? queries(i, j) : 0;
      packed.query_units[j] = quantize(packed.column, queries.rows, block.query_length(j), packed.rows);
      for (Index i = 0; i < packed.pairs; ++i)
        packed.queries[(j - j % width) * packed.pairs + i * width + j % width] = packed.rows[i];
    }
  }

  void search_floats(QueryBlock<float>& block, HostTiling const& tiling, Packed const& packed) const {
    Matrix<float const> const queries = block.queries();
    pack_queries(block, packed);
    // No value moves by over half a unit. The hundredth more covers the rounding of the scales.
    double const moved = std::sqrt(static_cast<double>(queries.rows)) / 2 / simd::integer_length;
    block.widen_bounds(1.01 * moved * (2 + moved));
    bool rounds = true;
    Index screened = 0;
    block.for_each_tile(tiling.tile_rows, [&](Matrix<float const> rows) {
      if (rounds && block.rescored() > screened / 64 + 4 * queries.columns) {
        rounds = false;
        block.widen_bounds(0);
      }
      if (!rounds) {
        Matrix<float> const products(packed.products, rows.rows, queries.columns, queries.columns + query_lanes);
        host_gemm<float>({rows, Factor::plain, queries, Factor::plain, products});
        return block.screen(products, 0);
      }
      for (Index i = 0; i < rows.rows; ++i)
        packed.row_units[i] = quantize(rows.row(i), rows.columns, block.row_length(i), packed.rows + i * packed.pitch);
      for_pieces(queries.columns, strip, [&](Range some) {
        kernels_.multiply(simd::IntegerProduct{packed.rows, packed.pitch, packed.queries + some.begin * packed.pairs,
                                               rows.rows, ceil_div(some.size(), kernels_.panel_width), packed.pairs,
                                               packed.row_units, packed.query_units + some.begin, packed.products,
                                               lesser(strip, packed.padded)});
        block.screen(Matrix<float const>(packed.products, rows.rows, some.size(), lesser(strip, packed.padded)),
                     some.begin);
      });
      screened += rows.rows * queries.columns;
    });
  }

  simd::IntegerKernels kernels_ = simd::integer_kernels();
};

}  // namespace

Entry host_integers() { return Entry::of<HostIntegers>("host_integers", Kernel::simd); }

}  // namespace shardops::knn
