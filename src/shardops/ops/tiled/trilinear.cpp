#include "shardops/ops/tiled/trilinear.hpp"

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/tiled/kernels.hpp"
#include "shardops/ops/tiled/plan/tables.hpp"

namespace shardops::tiled {
namespace {

constexpr Index samples_per_task = Index{1} << 17;
/// A larger video is better written straight to memory.
constexpr Index most_cached_bytes = Index{8} << 20;

/// In elements.
Index scratch_per_worker(Tiling const& tiling) {
  return tiling.options.kernel == Kernel::simd ? simd::trilinear_scratch(tiling.z[4], tiling.video[4]) : 0;
}

std::vector<simd::ColumnRun> column_runs(Axis const& axis) {
  if (axis.blend() == TileBlend::seamless) return {{0, 0, axis.samples()}};
  std::vector<simd::ColumnRun> runs;
  for (Index tile = 0; tile < axis.tiles(); ++tile) {
    Range const core = axis.core(tile);
    runs.push_back({core.begin, core.begin + axis.strip(tile, 1).size(), core.end});
  }
  return runs;
}

}  // namespace

int trilinear_split_axis(Tiling const& tiling, int ranks) {
  auto const largest_part = [&](int axis) {
    return volume(tiling.video) / tiling.video[axis] * ceil_div(tiling.video[axis], ranks);
  };
  int best = 2;
  for (int const axis : {0, 3}) best = largest_part(axis) < largest_part(best) ? axis : best;
  return best;
}

std::vector<Box> trilinear_part(Tiling const& tiling, int rank, int ranks) {
  // Computing a sample again is quicker than receiving it.
  if (tiling.options.replicate) return {whole(tiling.video)};
  int const axis = trilinear_split_axis(tiling, ranks);
  Box box = whole(tiling.video);
  box[axis] = even_part(tiling.video[axis], ranks, rank);
  if (box[axis].empty()) return {};
  return {box};
}

Cost trilinear_cost(Tiling const& tiling) {
  Index const real = size_of(real_of(tiling.operand_type));
  Index const taps = 2 * Index{sizeof(std::int32_t)} + real;
  Index const per_sample = tiling.options.blend == TileBlend::reference ? 2 * taps + 2 * real : taps;
  Index bytes = host_workers() * scratch_per_worker(tiling) * real;
  for (Axis const& axis : tiling.axes) bytes += (axis.samples() + simd::row_padding) * per_sample;
  return {static_cast<double>(bytes)};
}

template <class T>
Trilinear<T>::Trilinear(Tiling const& tiling)
    : tiling_(tiling),
      runs_(column_runs(tiling.axes[2])),
      scratch_("shardops::tiled::rows", host_workers() * scratch_per_worker(tiling)) {
  tables_.t = make_axis(tiling.axes[0]);
  tables_.h = make_axis(tiling.axes[1]);
  tables_.w = make_axis(tiling.axes[2]);
  tables_.latent_height = tiling.z[3];
  tables_.latent_width = tiling.z[4];
  tables_.width = tiling.video[4];
  tables_.rounds = tiling.rounds_each_step();
  zero_bytes(Space(), scratch_.data(), scratch_.size() * Index{sizeof(R)});
}

template <class T>
template <class Value>
Value const* Trilinear<T>::keep(std::vector<Value> table) {
  table.resize(table.size() + simd::row_padding);
  Buffer<char> const& buffer = kept_.emplace_back("shardops::tiled::tables", table.size() * sizeof(Value));
  copy_to_device(Space(), buffer.data(), table.data(), buffer.size());
  return reinterpret_cast<Value const*>(buffer.data());
}

template <class T>
simd::Taps<Real<T>> Trilinear<T>::make_taps(Axis const& axis, Index distance) {
  std::vector<std::int32_t> low;
  std::vector<std::int32_t> high;
  std::vector<R> share;
  for (Tap const& tap : trilinear_taps(axis, distance, tiling_.rounds_each_step())) {
    low.push_back(static_cast<std::int32_t>(tap.low));
    high.push_back(static_cast<std::int32_t>(tap.high));
    share.push_back(static_cast<R>(tap.share));
  }
  return {keep(std::move(low)), keep(std::move(high)), keep(std::move(share))};
}

template <class T>
simd::TrilinearAxis<Real<T>> Trilinear<T>::make_axis(Axis const& axis) {
  simd::TrilinearAxis<R> tables;
  tables.own = make_taps(axis, 0);
  if (axis.blend() == TileBlend::seamless) return tables;
  auto const weights = [&](Index distance) {
    std::vector<double> const exact = strip_weights(axis, distance);
    return keep(std::vector<R>(exact.begin(), exact.end()));
  };
  tables.previous = make_taps(axis, 1);
  tables.rise = weights(0);
  tables.fall = weights(1);
  return tables;
}

template <class T>
void Trilinear<T>::run(Space const& space, T const* z, Box const& box, void* video) const {
  if (tiling_.options.kernel == Kernel::simd) return run_on_host(z, box, video);
  team_trilinear(space, tables_, VideoRows(tiling_, box), z, video);
}

template <class T>
void Trilinear<T>::run_on_host(T const* z, Box const& box, void* video) const {
  auto const kernels = simd::tiled_row_kernels<R>();
  VideoRows const part(tiling_, box);
  Index const element = size_of(part.element);
  Index const rows_per_task = greater<Index>(1, samples_per_task / tables_.width);
  Index const tasks = ceil_div(part.count, rows_per_task);
  bool const past_cache = volume(box) * element > most_cached_bytes;
  Progress progress(tasks);
  host_for("shardops::tiled::trilinear", tasks, [&](Index task, int worker) {
    R* const scratch = scratch_.data() + worker * scratch_per_worker(tiling_);
    Index const end = lesser(part.count, (task + 1) * rows_per_task);
    for (Index row = task * rows_per_task; row < end;) {
      VideoRows::Place const at = part.place(row);
      Range const rows = intersect(part.heights, {at.h, at.h + end - row});
      kernels.trilinear({&tables_, runs_.data(), static_cast<Index>(runs_.size()), z + at.z_offset, element_of<T>(),
                         at.t, rows, scratch, static_cast<char*>(video) + row * tables_.width * element, part.element,
                         past_cache});
      row += rows.size();
    }
    progress.advance();
  });
}

template class Trilinear<float>;
template class Trilinear<double>;
template class Trilinear<bfloat16>;

}  // namespace shardops::tiled
