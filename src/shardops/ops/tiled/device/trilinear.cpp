// Trilinear decoding fused with the blend. A thread walks down four columns of the video. It keeps the two rows of z
// that it is between, enlarged along T and W, so that most samples cost one product and no load.

#include "shardops/exec/quad.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/ops/tiled/tables.hpp"

namespace shardops::tiled {

/// The two latents that a sample lies between, in its own tile (`distance` 0) or in the one before (1). They
/// count from `first`.
template <class R>
struct LatentPair {
  KOKKOS_FUNCTION LatentPair(AxisTables<R> const& tables, Index distance, Index sample, std::int32_t first = 0)
      : low(tables.low(distance, sample) - first),
        high(tables.high(distance, sample) - first),
        share(tables.share(distance, sample)) {}

  std::int32_t low, high;
  R share;
};

/// Four columns of one frame of a tile, between two rows of z.
template <class R>
struct TileColumns {
  /// `enlarged(row, column)` interpolates along T and W.
  template <class Enlarged>
  KOKKOS_FORCEINLINE_FUNCTION void move_to(LatentPair<R> h, Enlarged const& enlarged) {
    share = h.share;
    if (h.low == low && h.high == high) return;
    // One step down, the lower row becomes the upper.
    for (int row = h.low == high ? 1 : 0; row < 2; ++row) {
      for (int i = 0; i < 4; ++i) {
        upper[i] = lower[i];
        lower[i] = enlarged(row == 0 ? h.low : h.high, i);
      }
    }
    low = h.low;
    high = h.high;
  }

  KOKKOS_FORCEINLINE_FUNCTION R operator[](int column) const { return mix(upper[column], lower[column], share); }

  std::int32_t low = -1, high = -1;
  R share = 0, upper[4] = {}, lower[4] = {};
};

template <class Value, class R>
KOKKOS_FORCEINLINE_FUNCTION Value narrowed(R value) {
  if constexpr (sizeof(Value) == 2) {
    float const coarse = coarsened(value);
    std::uint32_t bits = 0;
    __builtin_memcpy(&bits, &coarse, sizeof bits);
    Value result;
    result.bits = static_cast<std::uint16_t>(bits >> 16);
    return result;
  } else {
    return video_sample<Value>(value);
  }
}

/// `Fades` is for the reference blend. The seamless one is all in the tables.
template <bool Fades, class T, class VideoView>
void interpolate_columns(Space const& space, std::array<AxisTables<Real<T>>, 3> const& tables, bool rounds,
                         Latents<T> const& latents, Box const& box, VideoView const& video) {
  using R = Real<T>;
  using Pair = LatentPair<R>;
  using Value = typename VideoView::value_type;
  constexpr Index rows_per_thread = 32;
  AxisTables<R> const along_t = tables[0], along_h = tables[1], along_w = tables[2];
  In<T, 5> const z = latents.values;
  auto const z_frame = static_cast<std::int32_t>(latents.box[2].begin);
  auto const z_row = static_cast<std::int32_t>(latents.box[3].begin);
  Index const first_item = box[0].begin - latents.box[0].begin, first_frame = box[2].begin, width = side(video, 4);
  Range const rows = box[3];
  auto const channels = static_cast<int>(lesser(side(z, 1), trilinear_channels));
  bool const in_quads =
      !memory_is_host && width % 4 == 0 && reinterpret_cast<std::uintptr_t>(video.data()) % sizeof(Quad<Value>) == 0;
  for_each(
      space, "shardops::tiled::trilinear",
      grid(side(video, 0), side(video, 1), side(video, 2), ceil_div(rows.size(), rows_per_thread), ceil_div(width, 4)),
      KOKKOS_LAMBDA(Index item, int channel, Index frame, Index band, Index quad) {
        auto const plane =
            Kokkos::subview(z, first_item + item, channel % channels, Kokkos::ALL(), Kokkos::ALL(), Kokkos::ALL());
        Index const t = first_frame + frame, left = 4 * quad;
        bool const fades_t = Fades && along_t.weight(1, t) > 0;
        Pair const own_t(along_t, 0, t, z_frame), previous_t(along_t, fades_t ? 1 : 0, t, z_frame);
        R const rise_t = fades_t ? along_t.weight(0, t) : 1, fall_t = fades_t ? along_t.weight(1, t) : 0;
        auto const enlarged = [&](Pair frames, Index distance) {
          return [&, frames, distance](std::int32_t row, int column) {
            Pair const w(along_w, distance, left + column);
            return mix(mix<R>(plane(frames.low, row, w.low), plane(frames.low, row, w.high), w.share),
                       mix<R>(plane(frames.high, row, w.low), plane(frames.high, row, w.high), w.share), frames.share);
          };
        };
        R rise_w[4], fall_w[4];
        for (int i = 0; i < 4; ++i) {
          rise_w[i] = Fades ? along_w.weight(0, left + i) : 1;
          fall_w[i] = Fades ? along_w.weight(1, left + i) : 0;
        }
        bool const fades_w = fall_w[0] + fall_w[1] + fall_w[2] + fall_w[3] > 0;
        TileColumns<R> own, earlier, above, beside;
        Index const top = rows.begin + band * rows_per_thread, end = lesser(top + rows_per_thread, rows.end);
        for (Index h = top; h < end; ++h) {
          Pair const own_h(along_h, 0, h, z_row);
          R const fall_h = Fades ? along_h.weight(1, h) : 0;
          R values[4];
          own.move_to(own_h, enlarged(own_t, 0));
          for (int i = 0; i < 4; ++i) values[i] = own[i];
          if (fades_t) {
            earlier.move_to(own_h, enlarged(previous_t, 0));
            for (int i = 0; i < 4; ++i) values[i] = cross_faded(values[i], earlier[i], rise_t, fall_t, rounds);
          }
          if (fall_h > 0) {
            above.move_to(Pair(along_h, 1, h, z_row), enlarged(own_t, 0));
            for (int i = 0; i < 4; ++i)
              values[i] = cross_faded(values[i], above[i], along_h.weight(0, h), fall_h, rounds);
          }
          if (fades_w) {
            beside.move_to(own_h, enlarged(own_t, 1));
            for (int i = 0; i < 4; ++i) {
              if (fall_w[i] > 0) values[i] = cross_faded(values[i], beside[i], rise_w[i], fall_w[i], rounds);
            }
          }
          Quad<Value> samples;
          for (int i = 0; i < 4; ++i) samples[i] = narrowed<Value>(values[i]);
          Value* const to = &video(item, channel, frame, h - rows.begin, left);
          if (in_quads) {
            *reinterpret_cast<Quad<Value>*>(to) = samples;
          } else {
            for (int i = 0; i < 4; ++i) {
              if (left + i < width) to[i] = samples[i];
            }
          }
        }
      });
}

template <class T>
class DeviceTrilinear : public TableKernel<T> {
 public:
  using TableKernel<T>::TableKernel;

  static bool applies(Problem const& problem) { return !problem.has_decoder; }

  std::string method() const override { return this->method_of("team"); }

  void run(Space const& space, Sources<T> const& sources, Box const& box, Video const& video,
           Workspace /*workspace*/) const override {
    auto const& tables = this->tables_;
    bool const rounds = this->problem_.rounds_each_step();
    bool const fades = this->problem_.options.blend == TileBlend::reference;
    visit_video<Real<T>>(video, [&](auto const& view) {
      fades ? interpolate_columns<true, T>(space, tables, rounds, sources.z, box, view)
            : interpolate_columns<false, T>(space, tables, rounds, sources.z, box, view);
    });
  }
};

Entry device_trilinear() { return Entry::of<DeviceTrilinear>("device_trilinear", Kernel::team); }

}  // namespace shardops::tiled
