#pragma once

// What the kernels of tiled decoding work on, and their two forms.

#include "shardops/exec/space.hpp"
#include "shardops/ops/tiled/plan/tiling.hpp"
#include "shardops/ops/tiled/sample_tables.hpp"

namespace shardops::tiled {

/// The rows of a box of a trilinear video that has all channels and whole rows.
struct VideoRows {
  VideoRows(Tiling const& tiling, Box const& box)
      : first_item(box[0].begin),
        frames(box[2]),
        heights(box[3]),
        count(volume(box) / box[4].size()),
        z_channels(tiling.z[1]),
        z_plane(tiling.z[2] * tiling.z[3] * tiling.z[4]),
        element(tiling.options.output_type) {}

  struct Place {
    /// Of the plane of z that the row comes from.
    Index z_offset;
    Index t, h;
  };

  SHARDOPS_HOST_DEVICE Place place(Index row) const {
    Index const frame = row / heights.size();
    Index const plane = frame / frames.size();
    Index const item = first_item + plane / trilinear_channels;
    return {(item * z_channels + plane % trilinear_channels % z_channels) * z_plane,
            frames.begin + frame % frames.size(), heights.begin + row % heights.size()};
  }

  Index first_item;
  Range frames, heights;
  Index count;
  Index z_channels, z_plane;
  Element element;
};

/// The sides of a row-major block [planes, t, h, w].
struct Sides {
  Sides() = default;
  /// For a box of a tensor [B, channels, t, h, w].
  explicit Sides(Box const& box)
      : planes(box[0].size() * box[1].size()), t(box[2].size()), h(box[3].size()), w(box[4].size()) {}

  struct Row {
    Index plane, t, h;
  };

  SHARDOPS_HOST_DEVICE Index rows() const { return planes * t * h; }
  SHARDOPS_HOST_DEVICE Row row(Index number) const { return {number / h / t, number / h % t, number % h}; }
  SHARDOPS_HOST_DEVICE Index offset(Row const& at) const { return ((at.plane * t + at.t) * h + at.h) * w; }

  Index planes = 0, t = 0, h = 0, w = 0;
};

/// A strip's weights along one axis, from the start of the core.
template <class R>
struct StripWeights {
  R const* strip = nullptr;
  /// The reference blend's weight of the core. For the seamless one, the sum over this strip and all nearer ones.
  R const* other = nullptr;
};

/// A strip to blend into the start of a core, in place.
template <class R>
struct StripBlend {
  /// For the seamless blend, the weights in a row are `scale * w.strip[i]`, and those of all strips so far
  /// `base + scale * w.other[i]`. That holds as strips come in row-major order of their distances.
  struct RowWeights {
    R scale, base;
  };

  SHARDOPS_HOST_DEVICE RowWeights row_weights(Sides::Row const& at) const {
    R const along_t = t.strip[at.t];
    R const along_h = h.strip[at.h];
    return {along_t * along_h, (t.other[at.t] - along_t) + along_t * (h.other[at.h] - along_h)};
  }

  /// For the reference blend, the weights from the start of a row. They vary within it only if `axis` is W.
  SHARDOPS_HOST_DEVICE StripWeights<R> fade(Sides::Row const& at) const {
    if (axis == 0) return {t.strip + at.t, t.other + at.t};
    if (axis == 1) return {h.strip + at.h, h.other + at.h};
    return w;
  }

  R* core = nullptr;
  Sides core_sides;
  R const* strip = nullptr;
  Sides strip_sides;
  StripWeights<R> t, h, w;
  TileBlend blend = TileBlend::reference;
  /// The one axis along which a strip of the reference blend comes.
  int axis = 0;
  bool rounds = false;
};

/// A finished core to round into a box of the video.
template <class R>
struct CoreStore {
  R const* core;
  Sides core_sides;
  void* video;
  Element element;
  Sides box_sides;
  /// Where in `video` the core starts.
  Index first;
};

template <class T>
void team_trilinear(Space const& space, simd::TrilinearTables<Real<T>> const& tables, VideoRows const& part, T const* z,
                    void* video);

template <class R>
void host_blend(StripBlend<R> const& job);
template <class R>
void team_blend(Space const& space, StripBlend<R> const& job);

template <class R>
void host_store(CoreStore<R> const& job);
template <class R>
void team_store(Space const& space, CoreStore<R> const& job);

}  // namespace shardops::tiled
