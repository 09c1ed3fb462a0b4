#pragma once

#include <memory>

#include "shardops/core/heartbeat.hpp"
#include "shardops/ops/disco/stage.hpp"

namespace shardops::disco {

template <class R>
struct HostTables;

/// Makes a rank's output with vector instructions, a row at a time, so that nothing K-fold leaves the cache.
template <class T>
class HostStage {
 public:
  explicit HostStage(Ingredients<T> const& ingredients);
  ~HostStage();

  /// Adds the pass's part to this rank's y, which the pass of a slab's first channels sets. Advances `progress` by the
  /// planes times the output rows.
  void run(Pass const& pass, Planes<T> const& planes, Real<T>* y, Progress& progress);

 private:
  std::unique_ptr<HostTables<Real<T>>> tables_;
};

}  // namespace shardops::disco
