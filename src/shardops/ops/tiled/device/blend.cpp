// Blends a decoded core with its strips and rounds it into the video, in one pass.

#include "shardops/exec/team.hpp"
#include "shardops/ops/tiled/tables.hpp"

namespace shardops::tiled {

/// So many tiles meet a core unless they overlap by over a half. Further strips take further launches.
constexpr int strips_per_launch = 7;
/// A thread takes a few rows of one column, which share most of their arithmetic on indices.
constexpr int blended_rows = 4;

/// A strip that is left out has no samples.
template <class R>
struct WeightedStrip {
  Strided<R const, 5> values;
  StripWeights<R> weights;
};

template <class R>
struct Blend {
  /// Takes the strips from `First` on into the rows from `top`. A loop would index the functor, and so copy it.
  template <int First = 0>
  KOKKOS_FORCEINLINE_FUNCTION void add(Index item, Index channel, Index t, Index top, Index w, R* rows) const {
    auto const& strip = strips[First].values;
    auto const& weights = strips[First].weights;
    auto const& along = weights.along;
    if (t < side(strip, 2) && top < side(strip, 3) && w < side(strip, 4)) {
      for (int i = 0; i < blended_rows; ++i) {
        Index const h = lesser(top + i, side(strip, 3) - 1);
        R const other = strip(item, channel, t, h, w);
        R value;
        if (seamless) {
          auto const row = weights.row(t, h);
          value = running_mean(rows[i], other, row.scale * along[2].strip(w), row.base + row.scale * along[2].other(w));
        } else {
          R const rise = weights.axis == 0   ? along[0].other(t)
                         : weights.axis == 1 ? along[1].other(h)
                                             : along[2].other(w);
          R const fall = weights.axis == 0   ? along[0].strip(t)
                         : weights.axis == 1 ? along[1].strip(h)
                                             : along[2].strip(w);
          value = cross_faded(rows[i], other, rise, fall, rounds);
        }
        if (h == top + i) rows[i] = value;
      }
    }
    if constexpr (First + 1 < strips_per_launch) add<First + 1>(item, channel, t, top, w, rows);
  }

  WeightedStrip<R> strips[strips_per_launch];
  bool seamless, rounds;
};

template <class R, class View>
void blend_core(Space const& space, Blend<R> const& blend, Strided<R const, 5> const& core, View const& to) {
  using Value = typename View::value_type;
  Index const height = side(core, 3);
  for_each(
      space, "shardops::tiled::blend",
      grid(side(core, 0), side(core, 1), side(core, 2), ceil_div(height, blended_rows), side(core, 4)),
      KOKKOS_LAMBDA(Index item, Index channel, Index t, Index band, Index w) {
        Index const top = band * blended_rows;
        R rows[blended_rows];
        for (int i = 0; i < blended_rows; ++i) rows[i] = core(item, channel, t, lesser(top + i, height - 1), w);
        blend.add(item, channel, t, top, w, rows);
        for (int i = 0; i < blended_rows; ++i) {
          if (top + i < height) to(item, channel, t, top + i, w) = video_sample<Value>(rows[i]);
        }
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
    Blend<R> const none{{}, this->problem_.options.blend == TileBlend::seamless, this->problem_.rounds_each_step()};
    Blend<R> blend = none;
    Strided<R const, 5> core = sources.core;
    int count = 0;
    for (Strip<R> const& strip : sources.strips) {
      if (count == strips_per_launch) {
        blend_core(space, blend, core, Strided<R, 5>(sources.blended));
        core = sources.blended;
        blend = none;
        count = 0;
      }
      blend.strips[count++] = {strip.values, this->weights(box, strip.distance)};
    }
    visit_video<R>(video, [&](auto const& view) { blend_core(space, blend, core, view); });
  }
};

Entry device_blend() { return Entry::of<DeviceBlend>("device_blend", Kernel::team); }

}  // namespace shardops::tiled
