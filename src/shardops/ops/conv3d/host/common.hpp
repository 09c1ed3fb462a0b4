#pragma once

// What the host kernels share: copying blocks of x and y, and running tasks with scratch memory.

#include "shardops/core/function_ref.hpp"
#include "shardops/ops/conv3d/kernel.hpp"

namespace shardops::conv3d {

/// The samples first, first + step, ... of an axis of the padded x.
struct Samples {
  Index first;
  Index step;
  Index count;
  /// Those from here on are read as zeros: no output needs them, so the rank may not have them.
  Index needed;
};

/// Scratch memory as [channels][frames][rows][columns], with adjacent columns.
template <class R>
struct Planes {
  R* data;
  Index channel_pitch;
  Index frame_pitch;
  Index row_pitch;
};

/// Copies samples of x, with padding and halos in their places. Copies of bfloat16 are float or bfloat16.
template <class T, class To = Real<T>>
void read_samples(Operands<T> const& operands, Index batch, Range channels, std::array<Samples, 3> const& samples,
                  Planes<To> const& to);

/// Copies results for one batch item's `patch` to y, adding `bias`, which has every channel, and then activating
/// them while they are in the cache. Returns whether all were finite before that.
template <class R>
bool write_results(Planes<R const> const& from, Range channels, Patch const& patch, In<R, 1> const& bias,
                   Activation activation, Subtensor<R> const& y);

/// At least `count`, and an odd number of 16s: it keeps vectors aligned, and planes in different sets of the cache.
constexpr Index odd_pitch(Index count) { return (ceil_div(count, 16) | 1) * 16; }

/// The threads that share a set of tasks: all of them, or the calling one alone. Each has a part of the workspace.
struct Workers {
  bool all;
  Workspace workspace;
  Index bytes_each;

  Index count() const;
  void run(char const* label, Index tasks, FunctionRef<void(Index task, Workspace own)> work) const;
};

/// Of a vector of sums.
Index lanes_of(Element operand);

/// What the choice of blocks needs to know of the machine and the operands.
struct HostMachine {
  explicit HostMachine(Problem const& problem);

  Index real_bytes;
  Index lanes;
  Index workers;
  double cache_bytes;
  /// For all workers together.
  double scratch_bytes;

  /// Cycles for one core to move reals between its cache and memory.
  double transfer(double reals) const { return reals * static_cast<double>(real_bytes) / 5; }
};

}  // namespace shardops::conv3d
