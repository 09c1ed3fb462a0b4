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
  Strided<R const, 5> values;
};

/// A box of z, and its values.
template <class T>
struct Latents {
  Box box;
  In<T, 5> values;
};

/// What a box of the video is made from: z without a decoder, and else the rest.
template <class T>
struct Sources {
  /// It has whole rows, and begins with the first channel.
  Latents<T> z;
  /// The decoded values of the tile that owns the box.
  Strided<Real<T> const, 5> core;
  /// Room of the same shape for partial blends. It may be where `core` lies.
  Out<Real<T>, 5> blended;
  /// In the order of blending. Their rows are contiguous, with `row_padding` readable values after the end.
  std::vector<Strip<Real<T>>> strips;
};

/// A box of the video, in the options' `output_type`. Its rows are contiguous.
using Video = std::variant<Strided<bfloat16, 5>, Strided<float, 5>, Strided<double, 5>, Strided<std::uint8_t, 5>>;

/// As std::visit, but compiles `use` only for the types that a plan with sums of type R takes.
template <class R, class Use>
void visit_video(Video const& video, Use const& use) {
  if (auto const* const view = std::get_if<Strided<R, 5>>(&video)) return use(*view);
  if (auto const* const view = std::get_if<Strided<float, 5>>(&video)) return use(*view);
  if (auto const* const view = std::get_if<Strided<std::uint8_t, 5>>(&video)) return use(*view);
  use(std::get<Strided<bfloat16, 5>>(video));
}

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
