#include "shardops/exec/gemm/packed_gemm.hpp"

#include <vector>

#include "shardops/exec/gemm/packed_bfloat16_simd.hpp"
#include "shardops/exec/host.hpp"

namespace shardops {

void packed_gemm(simd::Bfloat16Unit const& unit, Product<bfloat16, float> const& product) {
  constexpr Index side = 512;
  struct alignas(64) Room {
    bfloat16 values[side * side];
  };
  auto const piece = [](Index number, Index end) { return Range{number * side, lesser((number + 1) * side, end)}; };
  auto const part = [](Matrix<bfloat16 const> const& factor, Factor factor_is, Range rows, Range columns) {
    return factor_is == Factor::plain ? factor.block(rows, columns) : factor.block(columns, rows);
  };
  Index const across = ceil_div(product.c.columns, side);
  host_for("shardops::packed_gemm", ceil_div(product.c.rows, side) * across, [&](Index task, int /*worker*/) {
    thread_local std::vector<Room> rooms(2);
    Range const rows = piece(task / across, product.c.rows);
    Range const columns = piece(task % across, product.c.columns);
    for (Index run = 0; run * side < product.depth(); ++run) {
      Range const terms = piece(run, product.depth());
      simd::PackedFactor left(simd::Side::left, terms.size(), rooms[0].values);
      simd::PackedFactor right(simd::Side::right, terms.size(), rooms[1].values);
      left.pack(part(product.a, product.a_is, rows, terms), product.a_is);
      right.pack(part(product.b, product.b_is, terms, columns), product.b_is);
      simd::multiply_packed(unit, left, right, product.c.block(rows, columns), product.alpha,
                            run == 0 ? product.beta : 1);
    }
  });
}

}  // namespace shardops
