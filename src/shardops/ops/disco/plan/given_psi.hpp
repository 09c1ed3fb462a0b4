#pragma once

// A caller's psi, in host memory, on its way to the ranks that make its output rows.

#include <vector>

#include "shardops/ops/disco/plan/psi.hpp"

namespace shardops::disco {

struct Nonzero {
  Index t;
  Tap tap;
};

/// Checks the entries, whose `indices` are [3, entries] and whose input latitudes count from the first of `rows`, and
/// sorts them by output row. Throws InputError.
std::vector<Nonzero> read_entries(Geometry const& geometry, Range rows, std::vector<Index> const& indices,
                                  std::vector<double> const& values);

/// From all the entries of `out_rows`, in any order.
PsiRows gather_rows(Geometry const& geometry, Range out_rows, std::vector<Nonzero> entries);

}  // namespace shardops::disco
