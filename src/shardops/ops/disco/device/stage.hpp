#pragma once

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/exec/space.hpp"
#include "shardops/ops/disco/stage.hpp"

namespace shardops::disco {

/// Makes a rank's output on a GPU: it gathers the arcs into a window, and then alternates a correlation kernel with
/// batched GEMMs, on pieces as large as the workspace allows.
template <class T>
class TeamStage {
 public:
  explicit TeamStage(Ingredients<T> const& ingredients);

  /// As HostStage::run, in the order of `space`.
  void run(Space const& space, Pass const& pass, Planes<T> const& planes, Real<T>* y, Progress& progress) const;

 private:
  using R = Real<T>;

  void filter_then_mix(Space const& space, Pass const& pass, Range rows, R* y) const;
  void mix_then_filter(Space const& space, Pass const& pass, Pass const& outputs, R* y) const;
  template <class From, class To>
  auto correlation(Range rows, From const* from, Index planes, To* to) const;

  Job job_;
  TeamSizes sizes_;
  int block_filters_;
  Buffer<T> weight_;
  Buffer<R> bias_;
  Buffer<Run> runs_;
  Buffer<Index> starts_;
  Buffer<Index> offsets_;
  Buffer<R> factors_;
  Buffer<T> window_;
  Buffer<T> filtered_;
  Buffer<R> mixtures_;
};

}  // namespace shardops::disco
