#pragma once

#include <vector>

#include "shardops/exec/buffer.hpp"
#include "shardops/ops/disco/host/row_program.hpp"
#include "shardops/ops/disco/stage.hpp"

namespace shardops::disco {

/// All that a HostStage prepares. Output rows count from the rank's first.
template <class R>
struct HostTables {
  template <class T>
  explicit HostTables(Ingredients<T> const& given);

  Job job;
  HostSizes sizes;
  Reach reach;
  std::vector<std::vector<Run>> arcs;
  Buffer<R> weight;
  Buffer<R> bias;

  /// Their steps, offsets and factors have moved to the buffers below.
  std::vector<RowProgram<R>> programs;
  std::vector<Step const*> row_steps;
  std::vector<Index const*> row_offsets;
  std::vector<R const*> row_factors;
  Buffer<Step> steps;
  Buffer<Index> offsets;
  Buffer<R> factors;

  /// For each worker, its lines, and the input row in each slot of its ring.
  Buffer<R> memory;
  std::vector<std::vector<Index>> slot_rows;
  /// A task is one band of output rows of one slab.
  std::vector<Range> bands;
  /// Whether y should bypass the cache.
  bool streams;
  /// Whether the BLAS is fastest on products small enough for it to skip packing.
  bool small_products;
};

}  // namespace shardops::disco
