#include "shardops/exec/team.hpp"
#include "shardops/ops/tiled/kernels.hpp"

namespace shardops::tiled {

constexpr int threads_per_row = 128;

/// The four rows of a plane of z that one row of the video lies between.
template <class T>
struct LatentRows {
  using R = Real<T>;

  KOKKOS_FUNCTION LatentRows(T const* plane, simd::TrilinearTables<R> const& tables, simd::Taps<R> const& along_t,
                             Index t, simd::Taps<R> const& along_h, Index h)
      : first(plane + (along_t.low[t] * tables.latent_height + along_h.low[h]) * tables.latent_width),
        t_step((along_t.high[t] - along_t.low[t]) * tables.latent_height * tables.latent_width),
        h_step((along_h.high[h] - along_h.low[h]) * tables.latent_width),
        t_share(along_t.share[t]),
        h_share(along_h.share[h]) {}

  KOKKOS_FUNCTION R operator[](Index column) const {
    T const* const at = first + column;
    return simd::mix(simd::mix<R>(at[0], at[h_step], h_share), simd::mix<R>(at[t_step], at[t_step + h_step], h_share),
                     t_share);
  }

  T const* first;
  Index t_step, h_step;
  R t_share, h_share;
};

template <class T>
KOKKOS_INLINE_FUNCTION Real<T> interpolated(LatentRows<T> const& rows, simd::Taps<Real<T>> const& along_w, Index w) {
  return simd::mix(rows[along_w.low[w]], rows[along_w.high[w]], along_w.share[w]);
}

/// A team takes a row of the video. Its members write neighbouring samples, and read the same few cache lines of z.
template <class T>
void team_trilinear(Space const& space, simd::TrilinearTables<Real<T>> const& tables, VideoRows const& part, T const* z,
                    void* video) {
  using R = Real<T>;
  using Rows = LatentRows<T>;
  constexpr Index rows_per_launch = Index{1} << 20;
  Progress progress(part.count);
  for (Index first = 0; first < part.count; first += rows_per_launch) {
    Index const count = lesser(rows_per_launch, part.count - first);
    for_each_team(
        space, "shardops::tiled::trilinear", count, threads_per_row, 0, KOKKOS_LAMBDA(Team const& team, Index i) {
          VideoRows::Place const at = part.place(first + i);
          T const* const plane = z + at.z_offset;
          bool const fades_t = tables.t.fades(at.t);
          bool const fades_h = tables.h.fades(at.h);
          Rows const own(plane, tables, tables.t.own, at.t, tables.h.own, at.h);
          Rows const before = fades_t ? Rows(plane, tables, tables.t.previous, at.t, tables.h.own, at.h) : own;
          Rows const above = fades_h ? Rows(plane, tables, tables.t.own, at.t, tables.h.previous, at.h) : own;
          Kokkos::parallel_for(Kokkos::TeamThreadRange(team, tables.width), [&](Index w) {
            R value = interpolated(own, tables.w.own, w);
            auto const fade = [&](simd::TrilinearAxis<R> const& axis, Index sample, R previous) {
              value = simd::cross_faded(value, previous, axis.rise[sample], axis.fall[sample], tables.rounds);
            };
            if (fades_t) fade(tables.t, at.t, interpolated(before, tables.w.own, w));
            if (fades_h) fade(tables.h, at.h, interpolated(above, tables.w.own, w));
            if (tables.w.fades(w)) fade(tables.w, w, interpolated(own, tables.w.previous, w));
            simd::store_as(part.element, video, (first + i) * tables.width + w, value);
          });
        });
    progress.advance(count);
  }
}

template <class R>
void team_blend(Space const& space, StripBlend<R> const& job) {
  for_each(
      space, "shardops::tiled::blend", job.strip_sides.rows() * job.strip_sides.w, KOKKOS_LAMBDA(Index i) {
        Sides::Row const at = job.strip_sides.row(i / job.strip_sides.w);
        Index const w = i % job.strip_sides.w;
        R& value = job.core[job.core_sides.offset(at) + w];
        if (job.blend == TileBlend::reference) {
          StripWeights<R> const fade = job.fade(at);
          Index const column = job.axis == 2 ? w : 0;
          value = simd::cross_faded(value, job.strip[i], fade.other[column], fade.strip[column], job.rounds);
        } else {
          auto const weights = job.row_weights(at);
          value = simd::running_mean(value, job.strip[i], weights.scale * job.w.strip[w],
                                     weights.base + weights.scale * job.w.other[w]);
        }
      });
}

template <class R>
void team_store(Space const& space, CoreStore<R> const& job) {
  for_each(
      space, "shardops::tiled::store", job.core_sides.rows() * job.core_sides.w, KOKKOS_LAMBDA(Index i) {
        Index const row = job.box_sides.offset(job.core_sides.row(i / job.core_sides.w));
        simd::store_as(job.element, job.video, job.first + row + i % job.core_sides.w, job.core[i]);
      });
}

template void team_trilinear(Space const&, simd::TrilinearTables<float> const&, VideoRows const&, float const*, void*);
template void team_trilinear(Space const&, simd::TrilinearTables<float> const&, VideoRows const&, bfloat16 const*,
                             void*);
template void team_trilinear(Space const&, simd::TrilinearTables<double> const&, VideoRows const&, double const*,
                             void*);
template void team_blend(Space const&, StripBlend<float> const&);
template void team_blend(Space const&, StripBlend<double> const&);
template void team_store(Space const&, CoreStore<float> const&);
template void team_store(Space const&, CoreStore<double> const&);

}  // namespace shardops::tiled
