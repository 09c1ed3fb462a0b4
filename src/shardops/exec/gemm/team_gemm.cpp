#include "shardops/exec/gemm/team_gemm.hpp"

#include "shardops/exec/team.hpp"

namespace shardops {
namespace detail {

constexpr int gemm_tile = 32;
/// Odd, so that a column of a tile lies in many banks.
constexpr int gemm_pitch = gemm_tile + 1;

/// The tile of the factor at (row, column), with zeros beyond its edges. Neighbouring threads read neighbouring values.
template <class T>
KOKKOS_FUNCTION void load_tile(Team const& team, Matrix<T const> const& matrix, Index offset, Factor factor, Index row,
                               Index column, Scratch<Real<T>> const& tile) {
  bool const plain = factor == Factor::plain;
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, gemm_tile * gemm_tile), [&](int cell) {
    int const slow = cell / gemm_tile;
    int const fast = cell % gemm_tile;
    Index const i = (plain ? row : column) + slow;
    Index const j = (plain ? column : row) + fast;
    tile(plain ? slow * gemm_pitch + fast : fast * gemm_pitch + slow) =
        i < matrix.rows && j < matrix.columns ? static_cast<Real<T>>(matrix.row(i)[offset + j]) : 0;
  });
}

}  // namespace detail

template <class T>
void team_gemm(Space const& space, Product<T, Real<T>> const& product, Batch const& batch) {
  using detail::gemm_pitch;
  using detail::gemm_tile;
  using Sum = Real<T>;
  Index const down = ceil_div(product.c.rows, gemm_tile);
  Index const across = ceil_div(product.c.columns, gemm_tile);
  for_each_team(
      space, "shardops::team_gemm", batch.count * down * across, 256, 3 * scratch_bytes<Sum>(gemm_tile * gemm_pitch),
      KOKKOS_LAMBDA(Team const& team, Index task) {
        Scratch<Sum> const a(team.team_scratch(0), gemm_tile * gemm_pitch);
        Scratch<Sum> const b(team.team_scratch(0), gemm_tile * gemm_pitch);
        Scratch<Sum> const sums(team.team_scratch(0), gemm_tile * gemm_pitch);
        Index const item = task / (down * across);
        Index const row = task / across % down * gemm_tile;
        Index const column = task % across * gemm_tile;
        auto const cells = Kokkos::TeamThreadRange(team, gemm_tile * gemm_tile);
        Kokkos::parallel_for(cells, [&](int cell) { sums(cell) = 0; });
        for (Index term = 0; term < product.depth(); term += gemm_tile) {
          detail::load_tile<T>(team, product.a, item * batch.a_stride, product.a_is, row, term, a);
          detail::load_tile<T>(team, product.b, item * batch.b_stride, product.b_is, term, column, b);
          team.team_barrier();
          Kokkos::parallel_for(cells, [&](int cell) {
            Sum sum = 0;
            for (int k = 0; k < gemm_tile; ++k)
              sum += a(cell / gemm_tile * gemm_pitch + k) * b(k * gemm_pitch + cell % gemm_tile);
            sums(cell) += sum;
          });
          team.team_barrier();
        }
        Kokkos::parallel_for(cells, [&](int cell) {
          Index const i = row + cell / gemm_tile;
          Index const j = column + cell % gemm_tile;
          if (i >= product.c.rows || j >= product.c.columns) return;
          Sum& result = product.c.row(i)[item * batch.c_stride + j];
          result = product.alpha * sums(cell) + (product.beta == 0 ? 0 : product.beta * result);
        });
      });
}

template void team_gemm<float>(Space const&, Product<float, float> const&, Batch const&);
template void team_gemm<double>(Space const&, Product<double, double> const&, Batch const&);
template void team_gemm<bfloat16>(Space const&, Product<bfloat16, float> const&, Batch const&);

}  // namespace shardops
