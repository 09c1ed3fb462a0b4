// Trilinear decoding fused with the blend: rows of the video come straight from z, and no tile is ever stored.

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/tiled/host/rows_simd.hpp"
#include "shardops/ops/tiled/tables.hpp"

namespace shardops::tiled {
namespace {

constexpr Index samples_per_task = Index{1} << 17;
/// A larger video is better written straight to memory.
constexpr Index most_cached_bytes = Index{8} << 20;

std::vector<simd::ColumnRun> column_runs(Axis const& axis) {
  if (axis.blend() == TileBlend::seamless) return {{0, 0, axis.samples()}};
  std::vector<simd::ColumnRun> runs(axis.tiles());
  for (Index tile = 0, begin = 0; tile < axis.tiles(); begin = runs[tile++].end) {
    runs[tile] = {begin, begin + axis.strip(tile, 1).size(), begin + axis.strip(tile, 0).size()};
  }
  return runs;
}

template <class R>
simd::TrilinearAxis<R> pointers_to(AxisTables<R> const& tables) {
  auto const row = [](auto const& table, Index number) {
    return number < side(table, 0) ? &table(number, 0) : nullptr;
  };
  auto const taps = [&](Index distance) {
    return simd::Taps<R>{row(tables.low, distance), row(tables.high, distance), row(tables.share, distance)};
  };
  return {taps(0), taps(1), row(tables.weight, 0), row(tables.weight, 1)};
}

template <class T>
class HostTrilinear : public TableKernel<T> {
 public:
  using R = Real<T>;

  static bool applies(Problem const& problem) { return !problem.has_decoder; }

  static KernelMemory memory(Problem const& problem) {
    return {TableKernel<T>::memory(problem).held_bytes,
            Workspace::bytes_for([&](Workspace& workspace) { take_rows(workspace, problem); })};
  }

  HostTrilinear(Space const& space, Problem const& problem)
      : TableKernel<T>(space, problem),
        runs_(problem.has_work ? column_runs(problem.axes[2]) : std::vector<simd::ColumnRun>()) {}

  std::string method() const override { return this->method_of("simd"); }

  void run(Space const& /*space*/, Sources<T> const& sources, Box const& box, Video const& video,
           Workspace workspace) const override {
    Problem const& problem = this->problem_;
    Index const width = problem.video[4];
    simd::TrilinearTables<R> const tables{pointers_to(this->tables_[0]),
                                          pointers_to(this->tables_[1]),
                                          pointers_to(this->tables_[2]),
                                          sources.z.box[2],
                                          sources.z.box[3],
                                          problem.z[4],
                                          width,
                                          problem.rounds_each_step()};
    auto const trilinear = simd::tiled_row_kernels<R>().trilinear;
    Out<R, 2> const scratch = take_rows(workspace, problem);
    Element const output = problem.options.output_type;
    bool const past_cache = volume(box) * size_of(output) > most_cached_bytes;
    Index const first_item = box[0].begin - sources.z.box[0].begin;
    Index const count = volume(box) / width;
    Index const rows_per_task = greater<Index>(1, samples_per_task / width);
    Index const tasks = ceil_div(count, rows_per_task);
    Progress progress(tasks);
    host_for("shardops::tiled::trilinear", tasks, [&](Index task, int worker) {
      Index const end = lesser(count, (task + 1) * rows_per_task);
      for (Index row = task * rows_per_task; row < end;) {
        Index const h = row % box[3].size();
        Index const t = row / box[3].size() % box[2].size();
        Index const plane = row / box[3].size() / box[2].size();
        Index const item = plane / trilinear_channels;
        Index const channel = plane % trilinear_channels;
        Range const rows = intersect(box[3], {box[3].begin + h, box[3].begin + h + end - row});
        void* const to = std::visit([&](auto const& view) -> void* { return &view(item, channel, t, h, 0); }, video);
        trilinear({&tables, runs_.data(), static_cast<Index>(runs_.size()),
                   &sources.z.values(first_item + item, channel % problem.z[1], 0, 0, 0), element_of<T>(),
                   box[2].begin + t, rows, &scratch(worker, 0), to, output, past_cache});
        row += rows.size();
      }
      progress.advance();
    });
  }

 private:
  static Out<R, 2> take_rows(Workspace& workspace, Problem const& problem) {
    return workspace.take<R>(problem.has_work ? host_workers() : 0,
                             simd::trilinear_scratch(problem.z[4], problem.video[4]));
  }

  std::vector<simd::ColumnRun> runs_;
};

}  // namespace

Entry host_trilinear() { return Entry::of<HostTrilinear>("host_trilinear", Kernel::simd); }

}  // namespace shardops::tiled
