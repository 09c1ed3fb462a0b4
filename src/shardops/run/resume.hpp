#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shardops/io/write/output.hpp"
#include "shardops/run/job.hpp"

namespace shardops::run {

/// For each step, a hash of its precision, its inputs and those of its keys that are not at their defaults. Outputs
/// store it, so the recipe must not change: a step that was finished would be done again.
std::vector<std::string> fingerprints(Job const& job);

/// For each step, its record among `earlier` if it need not run. An unsaved step runs again for a reader that does.
std::vector<std::optional<io::StepRecord>> steps_to_keep(Job const& job, std::vector<std::string> const& fingerprints,
                                                         std::vector<io::StepRecord> const& earlier);

}  // namespace shardops::run
