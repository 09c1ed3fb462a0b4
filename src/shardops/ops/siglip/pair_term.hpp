#pragma once

// The arithmetic of one pair, which host and device kernels share.

#include <cmath>

#include "shardops/ops/siglip/host/terms_simd.hpp"

namespace shardops::siglip {

using simd::PairSums;

struct Logits {
  double scale = 0;
  double bias = 0;
};

template <class R>
struct PairTerm {
  R loss;
  R grad_logit;
};

/// Neither overflows nor cancels, whatever the logit. One that is not finite spoils the loss.
template <class R>
SHARDOPS_HOST_DEVICE PairTerm<R> pair_term(R logit, bool matches) {
  R const against = matches ? -logit : logit;
  R const size = fabs(against);
  R const e = exp(-size);
  R const sigmoid = (against < 0 ? e : 1) / (1 + e);
  return {(against + size) / 2 + static_cast<R>(log1p(e)), matches ? -sigmoid : sigmoid};
}

}  // namespace shardops::siglip
