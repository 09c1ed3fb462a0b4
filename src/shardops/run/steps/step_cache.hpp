#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>

#include "shardops/run/job.hpp"

namespace shardops::run {

/// A step with its tensors and its plan, which can run again when its samples have been replaced.
struct LoadedStep {
  JobStep step;
  /// For each input that has no samples, text that stands for its values.
  std::map<std::string, std::string> contents;
  Shards inputs{};
  Shards outputs{};
  /// Empty until the first run.
  Plan plan{};
  /// What run.tune found, if it ran.
  std::string tuning{};
  std::string kernel_name{};
};

/// Steps that have run, kept so that weights are not read again nor plans built again: for a shorter last batch, and
/// for the next file of run.for_each. All ranks make the same calls, and keep the same steps.
class StepCache {
 public:
  /// Collective. The one that was kept for these shapes and contents. Or else a new one with no plan, which has only
  /// the kernel and those inputs that a step of its name can give it.
  std::unique_ptr<LoadedStep> take(Group const& group, JobStep const& step,
                                   std::map<std::string, std::string> contents);

  void put(std::unique_ptr<LoadedStep> loaded);

  /// Collective. Frees the oldest steps, until the rest take no more than `bytes`.
  void trim(Group const& group, double bytes);

 private:
  std::deque<std::unique_ptr<LoadedStep>> kept_;
};

}  // namespace shardops::run
