#pragma once

#include <vector>

#include "shardops/core/cost.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/exec/space.hpp"
#include "shardops/ops/tiled/host/rows_simd.hpp"
#include "shardops/ops/tiled/plan/tiling.hpp"

namespace shardops::tiled {

/// The axis of the video, of B, T and H, whose even split leaves the largest part smallest. Rows stay whole, so that
/// each is computed alike at any rank count.
int trilinear_split_axis(Tiling const& tiling, int ranks);

/// A rank's box, or none.
std::vector<Box> trilinear_part(Tiling const& tiling, int rank, int ranks);

/// The same for every rank. Nothing is sent.
Cost trilinear_cost(Tiling const& tiling);

/// Trilinear decoding fused with the blend: each sample of a box of the video comes straight from z, and no tile is
/// ever stored.
template <class T>
class Trilinear {
 public:
  using R = Real<T>;

  explicit Trilinear(Tiling const& tiling);

  void run(Space const& space, T const* z, Box const& box, void* video) const;

 private:
  template <class Value>
  Value const* keep(std::vector<Value> table);
  simd::Taps<R> make_taps(Axis const& axis, Index distance);
  simd::TrilinearAxis<R> make_axis(Axis const& axis);
  void run_on_host(T const* z, Box const& box, void* video) const;

  Tiling tiling_;
  std::vector<Buffer<char>> kept_;
  simd::TrilinearTables<R> tables_;
  std::vector<simd::ColumnRun> runs_;
  Buffer<R> scratch_;
};

}  // namespace shardops::tiled
