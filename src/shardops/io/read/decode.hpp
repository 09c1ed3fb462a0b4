#pragma once

#include <optional>

#include "shardops/io/read/encoding.hpp"

namespace shardops::io {

/// A value that the wanted element type cannot hold.
struct Misfit {
  Index position;
  long double value;
};

/// Turns `count` stored numbers into `values`, rounding once, and returns the first that does not fit, if any: a real
/// that would become infinite, or an integer that is not whole or is too large. It may change `stored`,
/// which is `values` itself if the encoding is plain. A missing value is NaN among reals, and stays among integers.
std::optional<Misfit> decode(Encoding const& encoding, void* stored, Index count, Element element, void* values);

}  // namespace shardops::io
