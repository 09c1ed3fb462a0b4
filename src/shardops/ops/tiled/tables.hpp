#pragma once

// What kernels look up for each sample along T, H and W.

#include <cstdint>

#include "shardops/ops/tiled/arithmetic.hpp"
#include "shardops/ops/tiled/kernel.hpp"

namespace shardops::tiled {

/// Each is [distance to the tile that is read, sample of the video], and has no rows where it is not needed.
template <class R>
struct AxisTables {
  /// Without a decoder: the two latents that a sample lies between, and the share of the second.
  Out<std::int32_t, 2> low, high;
  Out<R, 2> share;
  /// What the tile weighs. A seamless blend without a decoder has that in `share`.
  Out<R, 2> weight;
  /// For a seamless blend with a decoder: the sum of `weight` up to this distance.
  Out<R, 2> total;
};

/// What a strip weighs at each sample of a core.
template <class R>
struct StripWeights {
  struct Along {
    In<R, 1> strip;
    /// The reference blend's weight of the core. For the seamless one, the sum over this strip and all nearer ones.
    In<R, 1> other;
  };

  /// For the seamless blend, the weights in a row are `scale * along[2].strip(w)`, and those of all strips so far
  /// `base + scale * along[2].other(w)`. That holds as strips come in row-major order of their distances.
  struct Row {
    R scale, base;
  };

  KOKKOS_FUNCTION Row row(Index t, Index h) const {
    R const in_t = along[0].strip(t);
    R const in_h = along[1].strip(h);
    return {in_t * in_h, (along[0].other(t) - in_t) + in_t * (along[1].other(h) - in_h)};
  }

  Along along[3];
  /// The one axis along which a strip of the reference blend comes.
  int axis;
};

/// A kernel that keeps these tables.
template <class T>
class TableKernel : public TiledKernel<T> {
 public:
  using R = Real<T>;

  TableKernel(Space const& space, Problem const& problem);
  static KernelMemory memory(Problem const& problem);

 protected:
  StripWeights<R> weights(Box const& core, Triple const& distance) const;
  std::string method_of(char const* form) const;

  Problem problem_;
  Buffer<char> memory_;
  std::array<AxisTables<R>, 3> tables_;
};

}  // namespace shardops::tiled
