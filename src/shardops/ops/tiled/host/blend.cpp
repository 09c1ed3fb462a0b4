// Blends strips into a copy of a decoded core, row by row, and rounds it into the video.

#include <algorithm>

#include "shardops/exec/host.hpp"
#include "shardops/ops/tiled/host/rows_simd.hpp"
#include "shardops/ops/tiled/tables.hpp"

namespace shardops::tiled {
namespace {

/// Calls `visit(item, channel, t, h)`.
template <class View, class Visit>
void for_each_row(char const* label, View const& view, Visit const& visit) {
  Index const rows = static_cast<Index>(view.size()) / side(view, 4);
  Index const per_task = greater<Index>(1, (Index{1} << 15) / side(view, 4));
  host_for(label, ceil_div(rows, per_task), [&](Index task, int /*worker*/) {
    for (Index row = task * per_task; row < lesser(rows, (task + 1) * per_task); ++row) {
      Index const frame = row / side(view, 3);
      Index const plane = frame / side(view, 2);
      visit(plane / side(view, 1), plane % side(view, 1), frame % side(view, 2), row % side(view, 3));
    }
  });
}

template <class T>
class HostBlend : public TableKernel<T> {
 public:
  using R = Real<T>;
  using TableKernel<T>::TableKernel;

  static bool applies(Problem const& problem) { return problem.has_decoder; }

  std::string method() const override { return this->method_of("simd"); }

  void run(Space const& /*space*/, Sources<T> const& sources, Box const& box, Video const& video,
           Workspace /*workspace*/) const override {
    Problem const& problem = this->problem_;
    auto const rows = simd::tiled_row_kernels<R>();
    if (sources.core.data() != sources.blended.data()) {
      for_each_row("shardops::tiled::core", sources.core, [&](Index item, Index channel, Index t, Index h) {
        std::copy_n(&sources.core(item, channel, t, h, 0), box[4].size(), &sources.blended(item, channel, t, h, 0));
      });
    }
    for (Strip<R> const& strip : sources.strips) {
      StripWeights<R> const weights = this->weights(box, strip.distance);
      Index const width = side(strip.values, 4);
      for_each_row("shardops::tiled::blend", strip.values, [&](Index item, Index channel, Index t, Index h) {
        R* const to = &sources.blended(item, channel, t, h, 0);
        R const* const from = &strip.values(item, channel, t, h, 0);
        if (problem.options.blend == TileBlend::reference) {
          auto const& fade = weights.along[weights.axis];
          Index const sample = Triple{t, h, 0}[weights.axis];
          rows.cross_fade(to, from, width, &fade.other(sample), &fade.strip(sample), weights.axis == 2,
                          problem.rounds_each_step());
        } else {
          auto const row = weights.row(t, h);
          rows.add_to_mean(to, from, width, row.scale, row.base, weights.along[2].strip.data(),
                           weights.along[2].other.data());
        }
      });
    }
    for_each_row("shardops::tiled::store", sources.core, [&](Index item, Index channel, Index t, Index h) {
      void* const to = std::visit([&](auto const& view) -> void* { return &view(item, channel, t, h, 0); }, video);
      rows.store(&sources.blended(item, channel, t, h, 0), box[4].size(), problem.options.output_type, to);
    });
  }
};

}  // namespace

Entry host_blend() { return Entry::of<HostBlend>("host_blend", Kernel::simd); }

}  // namespace shardops::tiled
