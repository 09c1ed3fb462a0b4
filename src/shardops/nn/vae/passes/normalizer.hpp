#pragma once

#include <optional>

#include "shardops/comm/rank_sum.hpp"
#include "shardops/nn/vae/passes/pass.hpp"

namespace shardops::vae {

/// A norm of a pass's input, which the kernels apply as they stage it.
class Normalizer {
 public:
  Normalizer(Site const& site, Norm norm) : site_(site), norm_(std::move(norm)) {}

  /// For `measure`, and for staging so many positions at once.
  KernelMemory memory(Index staged_positions) const;
  /// In each call of `measure`.
  double sent_bytes(Slab const& slab) const;

  void prepare(Space const& space);
  /// Collective. A group norm sums over all ranks of the slab.
  NormOperands measure(Call const& call) const;

 private:
  Index channels() const { return site_.kernels.padded(site_.x.channels); }
  Index parts(Slab const& slab) const {
    return lesser(site_.kernels.moment_parts, ceil_div(slab.positions(site_.x), 64));
  }

  Site site_;
  Norm norm_;
  Buffer<float> weight_, bias_;
  /// A group norm's scale and shift by channel, and its sums by group.
  Buffer<float> affine_;
  Buffer<double> sums_;
  std::optional<RankSum<double>> rank_sum_;
};

}  // namespace shardops::vae
