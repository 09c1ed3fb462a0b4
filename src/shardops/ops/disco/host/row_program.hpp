#pragma once

// Turns the taps of an output row into calls of simd::sum_lines.
//
// With filters first, a row has one list of steps for each output phase. It reads one channel of the ring, and writes
// that channel's K filtered lines. With weights first a row has one list, which reads the K mixtures of one output
// channel. It adds to one line for each phase, and uses the lines that follow them for partial sums.

#include <vector>

#include "shardops/ops/disco/host/lines_simd.hpp"
#include "shardops/ops/disco/plan/psi.hpp"
#include "shardops/ops/disco/plan/schedule.hpp"

namespace shardops::disco {

struct Step {
  simd::LineSums sums;
  Index first_offset = 0;
  Index first_factor = 0;
  /// If above 0 the step sums nothing, but continues its lines round the circle by this many elements at both ends.
  int wrap = 0;
  /// It reads partial sums, not the ring.
  bool reads_sums = false;
};

template <class R>
struct RowProgram {
  std::vector<Step> steps;
  /// Where in `steps` each list ends.
  std::vector<Index> list_ends;
  std::vector<Index> offsets;
  std::vector<R> factors;
  /// The input rows that must be in the ring.
  std::vector<int> rows;
  /// Its time for one position of one channel, in multiply-adds.
  double work = 0;
};

template <class R>
RowProgram<R> compile_row(Job const& job, HostSizes const& sizes, std::vector<Tap> const& taps);

}  // namespace shardops::disco
