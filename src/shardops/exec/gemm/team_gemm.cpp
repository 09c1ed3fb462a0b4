#include "shardops/exec/gemm/team_gemm.hpp"

#include "shardops/exec/team.hpp"

namespace shardops {
namespace detail {

constexpr int gemm_tile = 32;
/// Odd, so that a column of a tile lies in many banks.
constexpr int gemm_pitch = gemm_tile + 1;

/// [item of the batch, row, column]
template <class T>
Strided<T, 3> batched(Matrix<T> const& matrix, Index count, Index stride) {
  return Strided<T, 3>(matrix.data, Kokkos::LayoutStride(count, stride, matrix.rows, matrix.stride, matrix.columns, 1));
}

/// Calls `visit(i, j)` for each cell of a tile. Neighbouring threads get neighbouring columns.
template <class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_cell(Team const& team, Visit const& visit) {
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, gemm_tile * gemm_tile),
                       [&](int cell) { visit(cell / gemm_tile, cell % gemm_tile); });
}

/// The tile of a factor at (row, column), with zeros beyond its edges.
template <class T>
KOKKOS_FUNCTION void load_tile(Team const& team, Strided<T const, 3> const& stored, Index item, Factor factor,
                               Index row, Index column, Scratch<Real<T>, 2> const& tile) {
  bool const plain = factor == Factor::plain;
  for_each_cell(team, [&](int down, int across) {
    Index const i = (plain ? row : column) + down;
    Index const j = (plain ? column : row) + across;
    (plain ? tile(down, across) : tile(across, down)) =
        i < side(stored, 1) && j < side(stored, 2) ? static_cast<Real<T>>(stored(item, i, j)) : 0;
  });
}

}  // namespace detail

template <class T, class Result>
void team_gemm(Space const& space, Product<T, Result> const& product, Batch const& batch) {
  using detail::gemm_pitch;
  using detail::gemm_tile;
  using Sum = Real<T>;
  auto const a = detail::batched(product.a, batch.count, batch.a_stride);
  auto const b = detail::batched(product.b, batch.count, batch.b_stride);
  auto const c = detail::batched(product.c, batch.count, batch.c_stride);
  Index const depth = product.depth();
  Sum const alpha = product.alpha;
  Sum const beta = product.beta;
  for_each_team(
      space, "shardops::team_gemm",
      grid(batch.count, ceil_div(product.c.rows, gemm_tile), ceil_div(product.c.columns, gemm_tile)), 256,
      2 * scratch_bytes<Sum>(gemm_tile * gemm_pitch) + scratch_bytes<double>(gemm_tile * gemm_pitch),
      KOKKOS_LAMBDA(Team const& team, Index item, Index down, Index across) {
        Scratch<double, 2> const sums(team.team_scratch(0), gemm_tile, gemm_pitch);
        Scratch<Sum, 2> const left(team.team_scratch(0), gemm_tile, gemm_pitch);
        Scratch<Sum, 2> const right(team.team_scratch(0), gemm_tile, gemm_pitch);
        Index const row = down * gemm_tile;
        Index const column = across * gemm_tile;
        detail::for_each_cell(team, [&](int i, int j) { sums(i, j) = 0; });
        for (Index term = 0; term < depth; term += gemm_tile) {
          detail::load_tile<T>(team, a, item, product.a_is, row, term, left);
          detail::load_tile<T>(team, b, item, product.b_is, term, column, right);
          team.team_barrier();
          detail::for_each_cell(team, [&](int i, int j) {
            Sum sum = 0;
            for (int k = 0; k < gemm_tile; ++k) sum += left(i, k) * right(k, j);
            sums(i, j) += sum;
          });
          team.team_barrier();
        }
        detail::for_each_cell(team, [&](int i, int j) {
          if (row + i >= side(c, 1) || column + j >= side(c, 2)) return;
          Result& result = c(item, row + i, column + j);
          result = static_cast<Result>(alpha * static_cast<Sum>(sums(i, j)) + (beta == 0 ? 0 : beta * result));
        });
      });
}

template void team_gemm<float>(Space const&, Product<float, float> const&, Batch const&);
template void team_gemm<double>(Space const&, Product<double, double> const&, Batch const&);
template void team_gemm<bfloat16>(Space const&, Product<bfloat16, float> const&, Batch const&);
template void team_gemm<float16>(Space const&, Product<float16, float> const&, Batch const&);
template void team_gemm<bfloat16>(Space const&, Product<bfloat16, bfloat16> const&, Batch const&);
template void team_gemm<float16>(Space const&, Product<float16, float16> const&, Batch const&);

}  // namespace shardops
