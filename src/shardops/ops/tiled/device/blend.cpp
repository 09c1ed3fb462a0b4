// Blends strips into a decoded core, in place and with a thread for each value, and rounds it into the video.

#include "shardops/exec/team.hpp"
#include "shardops/ops/tiled/tables.hpp"

namespace shardops::tiled {

template <class R>
void blend_strip(Space const& space, Tiling const& tiling, StripWeights<R> const& weights, In<R, 5> strip,
                 Out<R, 5> core) {
  bool const seamless = tiling.options.blend == TileBlend::seamless;
  bool const rounds = tiling.rounds_each_step();
  auto const columns = weights.along[2], fade = weights.along[weights.axis];
  for_each(
      space, "shardops::tiled::blend", grid_of(strip),
      KOKKOS_LAMBDA(Index item, Index channel, Index t, Index h, Index w) {
        R& value = core(item, channel, t, h, w);
        R const other = strip(item, channel, t, h, w);
        if (seamless) {
          auto const row = weights.row(t, h);
          value = running_mean(value, other, row.scale * columns.strip(w), row.base + row.scale * columns.other(w));
        } else {
          Index const sample = weights.axis == 0 ? t : weights.axis == 1 ? h : w;
          value = cross_faded(value, other, fade.other(sample), fade.strip(sample), rounds);
        }
      });
}

template <class R, class VideoView>
void store_core(Space const& space, In<R, 5> core, VideoView const& video) {
  using Value = typename VideoView::value_type;
  for_each(
      space, "shardops::tiled::store", grid_of(core),
      KOKKOS_LAMBDA(Index item, Index channel, Index t, Index h, Index w) {
        video(item, channel, t, h, w) = static_cast<Value>(core(item, channel, t, h, w));
      });
}

template <class T>
class DeviceBlend : public TableKernel<T> {
 public:
  using R = Real<T>;
  using TableKernel<T>::TableKernel;

  static bool applies(Problem const& problem) { return problem.has_decoder; }

  std::string method() const override { return this->method_of("team"); }

  void run(Space const& space, Sources<T> const& sources, Box const& box, Video const& video,
           Workspace /*workspace*/) const override {
    for (Strip<R> const& strip : sources.strips) {
      blend_strip<R>(space, this->problem_, this->weights(box, strip.distance), strip.values, sources.core);
    }
    std::visit([&](auto const& view) { store_core<R>(space, sources.core, view); }, video);
  }
};

Entry device_blend() { return Entry::of<DeviceBlend>("device_blend", Kernel::team); }

}  // namespace shardops::tiled
