// Trilinear decoding fused with the blend. A team takes a row of the video: its members write neighbouring samples,
// and read the same few cache lines of z.

#include "shardops/exec/team.hpp"
#include "shardops/ops/tiled/tables.hpp"

namespace shardops::tiled {

/// The two latents that a sample lies between, in its own tile (`distance` 0) or in the one before (1).
template <class R>
struct LatentPair {
  KOKKOS_FUNCTION LatentPair(AxisTables<R> const& tables, Index distance, Index sample)
      : low(tables.low(distance, sample)), high(tables.high(distance, sample)), share(tables.share(distance, sample)) {}

  std::int32_t low, high;
  R share;
};

template <class R>
KOKKOS_INLINE_FUNCTION bool fades_in(AxisTables<R> const& tables, Index sample) {
  return side(tables.weight, 0) > 0 && tables.weight(1, sample) > 0;
}

template <class Plane, class R>
KOKKOS_INLINE_FUNCTION R interpolated(Plane const& z, LatentPair<R> t, LatentPair<R> h, LatentPair<R> w) {
  auto const in_column = [&](Index column) {
    return mix(mix<R>(z(t.low, h.low, column), z(t.low, h.high, column), h.share),
               mix<R>(z(t.high, h.low, column), z(t.high, h.high, column), h.share), t.share);
  };
  return mix(in_column(w.low), in_column(w.high), w.share);
}

template <class T, class VideoView>
void interpolate_rows(Space const& space, std::array<AxisTables<Real<T>>, 3> const& tables, bool rounds, In<T, 5> z,
                      Box const& box, VideoView const& video) {
  using R = Real<T>;
  using Pair = LatentPair<R>;
  using Value = typename VideoView::value_type;
  constexpr int threads_per_row = 128;
  AxisTables<R> const along_t = tables[0], along_h = tables[1], along_w = tables[2];
  Index const first_item = box[0].begin, first_frame = box[2].begin, first_row = box[3].begin;
  for_each_team(
      space, "shardops::tiled::trilinear", grid(side(video, 0), side(video, 1), side(video, 2), side(video, 3)),
      threads_per_row, 0, KOKKOS_LAMBDA(Team const& team, Index item, Index channel, Index frame, Index row) {
        auto const plane =
            Kokkos::subview(z, first_item + item, channel % side(z, 1), Kokkos::ALL(), Kokkos::ALL(), Kokkos::ALL());
        Index const t = first_frame + frame;
        Index const h = first_row + row;
        bool const fades_t = fades_in(along_t, t);
        bool const fades_h = fades_in(along_h, h);
        Pair const own_t(along_t, 0, t), previous_t(along_t, fades_t ? 1 : 0, t);
        Pair const own_h(along_h, 0, h), previous_h(along_h, fades_h ? 1 : 0, h);
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, side(video, 4)), [&](Index w) {
          Pair const own_w(along_w, 0, w);
          R value = interpolated(plane, own_t, own_h, own_w);
          auto const fade = [&](AxisTables<R> const& along, Index sample, R previous) {
            value = cross_faded(value, previous, along.weight(0, sample), along.weight(1, sample), rounds);
          };
          if (fades_t) fade(along_t, t, interpolated(plane, previous_t, own_h, own_w));
          if (fades_h) fade(along_h, h, interpolated(plane, own_t, previous_h, own_w));
          if (fades_in(along_w, w)) fade(along_w, w, interpolated(plane, own_t, own_h, Pair(along_w, 1, w)));
          video(item, channel, frame, row, w) = static_cast<Value>(value);
        });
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
    std::visit([&](auto const& view) { interpolate_rows<T>(space, tables, rounds, sources.z, box, view); }, video);
  }
};

Entry device_trilinear() { return Entry::of<DeviceTrilinear>("device_trilinear", Kernel::team); }

}  // namespace shardops::tiled
