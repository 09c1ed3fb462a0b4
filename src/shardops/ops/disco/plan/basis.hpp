#pragma once

#include <memory>
#include <vector>

#include "shardops/ops/disco/options.hpp"

namespace shardops::disco {

/// The K functions on a disc that a filter is a sum of.
class Basis {
 public:
  struct Value {
    int k;
    double value;
  };

  virtual ~Basis() = default;

  /// Appends the functions whose support holds the point at distance r <= radius and bearing phi in [0, 2 pi).
  virtual void evaluate(double r, double phi, std::vector<Value>& values) const = 0;
  virtual bool is_isotropic(Index k) const = 0;
};

/// For a filter that filter_count accepts.
std::unique_ptr<Basis> make_basis(DiscoFilter const& filter, double radius);

/// What a cost model needs to know of a basis.
struct BasisTraits {
  /// How many functions cover a point of the disc, on average.
  double cover;
  /// Every function covers the whole disc.
  bool dense;
  /// Every function is even or odd in longitude.
  bool mirrored;
};

BasisTraits traits_of(DiscoFilter const& filter);

}  // namespace shardops::disco
