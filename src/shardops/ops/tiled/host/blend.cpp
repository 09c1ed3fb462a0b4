#include "shardops/exec/host.hpp"
#include "shardops/ops/tiled/host/rows_simd.hpp"
#include "shardops/ops/tiled/kernels.hpp"

namespace shardops::tiled {
namespace {

void for_each_row(char const* label, Sides const& sides, FunctionRef<void(Sides::Row const&)> visit) {
  Index const per_task = greater<Index>(1, (Index{1} << 15) / sides.w);
  host_for(label, ceil_div(sides.rows(), per_task), [&](Index task, int /*worker*/) {
    for (Index row = task * per_task; row < lesser(sides.rows(), (task + 1) * per_task); ++row) visit(sides.row(row));
  });
}

}  // namespace

template <class R>
void host_blend(StripBlend<R> const& job) {
  auto const kernels = simd::tiled_row_kernels<R>();
  for_each_row("shardops::tiled::blend", job.strip_sides, [&](Sides::Row const& at) {
    R* const row = job.core + job.core_sides.offset(at);
    R const* const strip = job.strip + job.strip_sides.offset(at);
    if (job.blend == TileBlend::reference) {
      StripWeights<R> const fade = job.fade(at);
      kernels.cross_fade(row, strip, job.strip_sides.w, fade.other, fade.strip, job.axis == 2, job.rounds);
    } else {
      auto const weights = job.row_weights(at);
      kernels.add_to_mean(row, strip, job.strip_sides.w, weights.scale, weights.base, job.w.strip, job.w.other);
    }
  });
}

template <class R>
void host_store(CoreStore<R> const& job) {
  auto const kernels = simd::tiled_row_kernels<R>();
  for_each_row("shardops::tiled::store", job.core_sides, [&](Sides::Row const& at) {
    kernels.store(job.core + job.core_sides.offset(at), job.core_sides.w, job.element, job.video,
                  job.first + job.box_sides.offset(at));
  });
}

template void host_blend(StripBlend<float> const&);
template void host_blend(StripBlend<double> const&);
template void host_store(CoreStore<float> const&);
template void host_store(CoreStore<double> const&);

}  // namespace shardops::tiled
