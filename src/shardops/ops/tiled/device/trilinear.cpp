// Trilinear decoding fused with the blend. A thread walks down four columns of the video. It keeps the two rows of z
// that it is between, enlarged along T and W, so that most samples cost one product and no load.

#include "shardops/exec/quad.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/ops/tiled/tables.hpp"

namespace shardops::tiled {

/// The two latents that a sample lies between, in its own tile (`distance` 0) or in the one before (1).
template <class R>
struct LatentPair {
  std::int32_t low, high;
  R share;
};

template <class R>
KOKKOS_FORCEINLINE_FUNCTION LatentPair<R> latents_at(AxisTables<R> const& tables, Index distance, Index sample) {
  return {tables.low(distance, sample), tables.high(distance, sample), tables.share(distance, sample)};
}

template <class R>
KOKKOS_FORCEINLINE_FUNCTION bool fades_in(AxisTables<R> const& tables, Index sample) {
  return side(tables.weight, 0) > 0 && tables.weight(1, sample) > 0;
}

/// Four columns of one frame of a tile.
template <class R>
class TileColumns {
 public:
  template <class Plane>
  KOKKOS_FORCEINLINE_FUNCTION void move_to(Plane const& z, LatentPair<R> t, LatentPair<R> h, LatentPair<R> const* w) {
    if (h.low == low_ && h.high == high_) return;
    // One step down, the lower row becomes the upper.
    for (int row = h.low == high_ ? 1 : 0; row < 2; ++row) {
      auto const* const early = &z(t.low, row == 0 ? h.low : h.high, 0);
      auto const* const late = &z(t.high, row == 0 ? h.low : h.high, 0);
      for (int i = 0; i < 4; ++i) {
        upper_[i] = lower_[i];
        lower_[i] = mix(mix<R>(early[w[i].low], early[w[i].high], w[i].share),
                        mix<R>(late[w[i].low], late[w[i].high], w[i].share), t.share);
      }
    }
    low_ = h.low;
    high_ = h.high;
  }

  KOKKOS_FORCEINLINE_FUNCTION R at(int column, R share) const { return mix(upper_[column], lower_[column], share); }

 private:
  std::int32_t low_ = -1, high_ = -1;
  R upper_[4] = {}, lower_[4] = {};
};

/// Writes the first `count` values, if that is under four.
template <class Value, class R>
KOKKOS_FORCEINLINE_FUNCTION void store_columns(R const* values, Index count, Value* to) {
  Quad<Value> quad;
  for (int i = 0; i < 4; ++i) quad[i] = static_cast<Value>(values[i]);
  if (!memory_is_host && count >= 4 && reinterpret_cast<std::uintptr_t>(to) % sizeof quad == 0) {
    *reinterpret_cast<Quad<Value>*>(to) = quad;
    return;
  }
  for (int i = 0; i < 4; ++i) {
    if (i < count) to[i] = quad[i];
  }
}

template <class T, class VideoView>
void interpolate_columns(Space const& space, std::array<AxisTables<Real<T>>, 3> const& tables, bool rounds, In<T, 5> z,
                         Box const& box, VideoView const& video) {
  using R = Real<T>;
  constexpr Index rows_per_thread = 32;
  AxisTables<R> const along_t = tables[0], along_h = tables[1], along_w = tables[2];
  Index const first_item = box[0].begin, first_frame = box[2].begin;
  Range const rows = box[3];
  for_each(
      space, "shardops::tiled::trilinear",
      grid(side(video, 0), side(video, 1), side(video, 2), ceil_div(rows.size(), rows_per_thread),
           ceil_div(side(video, 4), 4)),
      KOKKOS_LAMBDA(Index item, Index channel, Index frame, Index band, Index quad) {
        int const latent_channel =
            static_cast<int>(channel) % static_cast<int>(lesser(side(z, 1), +trilinear_channels));
        auto const plane =
            Kokkos::subview(z, first_item + item, latent_channel, Kokkos::ALL(), Kokkos::ALL(), Kokkos::ALL());
        Index const t = first_frame + frame, left = 4 * quad;
        bool const fades_t = fades_in(along_t, t);
        LatentPair<R> const own_t = latents_at(along_t, 0, t), previous_t = latents_at(along_t, fades_t ? 1 : 0, t);
        R const rise_t = fades_t ? along_t.weight(0, t) : 1, fall_t = fades_t ? along_t.weight(1, t) : 0;
        LatentPair<R> own_w[4], previous_w[4];
        R rise_w[4], fall_w[4];
        bool fades_w = false;
        for (int i = 0; i < 4; ++i) {
          bool const fades = fades_in(along_w, left + i);
          own_w[i] = latents_at(along_w, 0, left + i);
          previous_w[i] = latents_at(along_w, fades ? 1 : 0, left + i);
          rise_w[i] = fades ? along_w.weight(0, left + i) : 1;
          fall_w[i] = fades ? along_w.weight(1, left + i) : 0;
          fades_w = fades_w || fades;
        }
        TileColumns<R> own, earlier, above, beside;
        Index const top = rows.begin + band * rows_per_thread, end = lesser(top + rows_per_thread, rows.end);
        for (Index h = top; h < end; ++h) {
          LatentPair<R> const own_h = latents_at(along_h, 0, h);
          R values[4];
          own.move_to(plane, own_t, own_h, own_w);
          for (int i = 0; i < 4; ++i) values[i] = own.at(i, own_h.share);
          if (fades_t) {
            earlier.move_to(plane, previous_t, own_h, own_w);
            for (int i = 0; i < 4; ++i)
              values[i] = cross_faded(values[i], earlier.at(i, own_h.share), rise_t, fall_t, rounds);
          }
          if (fades_in(along_h, h)) {
            LatentPair<R> const previous_h = latents_at(along_h, 1, h);
            R const rise = along_h.weight(0, h), fall = along_h.weight(1, h);
            above.move_to(plane, own_t, previous_h, own_w);
            for (int i = 0; i < 4; ++i)
              values[i] = cross_faded(values[i], above.at(i, previous_h.share), rise, fall, rounds);
          }
          if (fades_w) {
            beside.move_to(plane, own_t, own_h, previous_w);
            for (int i = 0; i < 4; ++i) {
              R const faded = cross_faded(values[i], beside.at(i, own_h.share), rise_w[i], fall_w[i], rounds);
              values[i] = fall_w[i] > 0 ? faded : values[i];
            }
          }
          store_columns(values, side(video, 4) - left, &video(item, channel, frame, h - rows.begin, left));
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
    visit_video<Real<T>>(
        video, [&](auto const& view) { interpolate_columns<T>(space, tables, rounds, sources.z, box, view); });
  }
};

Entry device_trilinear() { return Entry::of<DeviceTrilinear>("device_trilinear", Kernel::team); }

}  // namespace shardops::tiled
