#pragma once

#include "shardops/core/index.hpp"

namespace shardops::disco {

/// One step of Kahan's summation: moves `part` into `total`, and leaves in `part` what that lost to rounding. A plain
/// float32 sum of n like terms is off by up to 2e-8 n, so all long sums go through here, a piece at a time.
template <class R>
SHARDOPS_HOST_DEVICE inline void carry(R& total, R& part) {
  R const sum = total + part;
  bool const is_finite = sum * 0 == 0;
  part = is_finite ? part - (sum - total) : 0;
  total = sum;
}

}  // namespace shardops::disco
