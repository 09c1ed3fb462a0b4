#pragma once

// What a kernel of tiled decoding is given and must do, and the list of them.

#include <variant>

#include "shardops/exec/kernel_list.hpp"
#include "shardops/exec/views.hpp"
#include "shardops/ops/tiled/plan/tiling.hpp"

namespace shardops::tiled {

struct Problem : Tiling {
  /// Without one, tiles are trilinear and come straight from z.
  bool has_decoder;
  /// A rank that computes none of the video needs no memory.
  bool has_work;
};

/// The part of a decoded tile that lies over the start of the core `distance` tiles further on.
template <class R>
struct Strip {
  Triple distance;
  In<R, 5> values;
};

/// What a box of the video is made from: z without a decoder, and else the rest.
template <class T>
struct Sources {
  In<T, 5> z;
  /// The decoded values of the tile that owns the box. A kernel may overwrite them.
  Out<Real<T>, 5> core;
  /// In the order of blending. Each has `row_padding` readable values after its end.
  std::vector<Strip<Real<T>>> strips;
};

/// A box of the video, in the options' `output_type`. Its rows are contiguous.
using Video = std::variant<Strided<bfloat16, 5>, Strided<float, 5>, Strided<double, 5>>;

template <class T>
class TiledKernel : public KernelBase<Problem> {
 public:
  /// Fills `video`, which is the box `box` of the whole. With a decoder that is one tile's core. Without, it is
  /// contiguous, and has all channels and whole rows.
  virtual void run(Space const& space, Sources<T> const& sources, Box const& box, Video const& video,
                   Workspace workspace) const = 0;
};

using Entry = KernelEntry<Problem, TiledKernel>;

SHARDOPS_KERNEL_LIST(host_trilinear, host_blend, device_trilinear, device_blend)

}  // namespace shardops::tiled
