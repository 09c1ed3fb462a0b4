#pragma once

// Two neighbouring outputs of three taps share products: they need 5 and not 6 at a stride of 2, and 4 at a stride
// of 1. No product has a sample outside the stencil of an output that it goes to, so no rounding error travels.

#include <algorithm>

#include "shardops/ops/conv3d/plan/geometry.hpp"

namespace shardops::conv3d {

/// Along one axis.
struct PairScheme {
  /// (x[first] + sign * x[second]) * a blend of the taps, which goes to each output with a share.
  struct Term {
    int first, second, sign;
    int blend;
    int shares[3];
  };

  static bool suits(Axis const& axis) {
    return axis.kernel == 1 || (axis.kernel == 3 && axis.stride <= 2 && axis.dilation == 1);
  }

  PairScheme() = default;
  explicit PairScheme(Axis const& axis) {
    if (axis.kernel == 1) return;
    outputs = 2;
    step = 2 * axis.stride;
    reach = axis.reach(2);
    if (axis.stride == 2) {
      terms = {{0, 2, -1, 0, {1, 0}},
               {2, 0, 0, 1, {1, 1}},
               {1, 0, 0, 2, {1, 0}},
               {4, 2, -1, 3, {0, 1}},
               {3, 0, 0, 2, {0, 1}}};
      blends = {{1, 0, 0}, {1, 0, 1}, {0, 1, 0}, {0, 0, 1}};
    } else {
      terms = {{0, 2, -1, 0, {1, 0}}, {1, 2, 1, 1, {1, 1}}, {2, 1, -1, 2, {1, -1}}, {3, 1, -1, 3, {0, 1}}};
      blends = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
    }
  }

  /// At a stride of 2, three outputs need 7 products. The rounding errors of sample 4 then reach the first, and those
  /// of sample 2 the last.
  static PairScheme triples() {
    PairScheme scheme;
    scheme.outputs = 3, scheme.step = 6, scheme.reach = 7;
    scheme.terms = {{0, 4, -1, 0, {1, 0, 0}}, {2, 4, 1, 1, {1, 1, 1}}, {4, 2, -1, 2, {1, -1, 1}},
                    {6, 2, -1, 3, {0, 0, 1}}, {1, 0, 0, 4, {1, 0, 0}}, {3, 0, 0, 4, {0, 1, 0}},
                    {5, 0, 0, 4, {0, 0, 1}}};
    scheme.blends = {{1, 0, 0}, {0.5, 0, 0.5}, {0.5, 0, -0.5}, {0, 0, 1}, {0, 1, 0}};
    return scheme;
  }

  /// Whether a tile that has only so many outputs needs the term.
  static bool serves(Term const& term, Index count) {
    return std::any_of(term.shares, term.shares + count, [](int share) { return share != 0; });
  }
  /// For so many outputs along the axis.
  Index products(Index count) const {
    return count / outputs * term_count() +
           std::count_if(terms.begin(), terms.end(), [&](Term const& term) { return serves(term, count % outputs); });
  }
  Index term_count() const { return static_cast<Index>(terms.size()); }
  Index blend_count() const { return static_cast<Index>(blends.size()); }
  /// The samples that some tiles read. With one tap, only those that an output reads count.
  Index samples(Index tiles) const { return (tiles - 1) * step + reach; }

  /// Of a tile: its outputs, and in samples the way to the next and its length.
  Index outputs = 1, step = 1, reach = 1;
  std::vector<Term> terms{{0, 0, 0, 0, {1, 0}}};
  std::vector<std::array<double, 3>> blends{{1, 0, 0}};
};

}  // namespace shardops::conv3d
