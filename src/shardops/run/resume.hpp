#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shardops/io/write/output.hpp"
#include "shardops/run/job.hpp"

namespace shardops::run {

/// Text that changes with the files that a step reads by itself, but not with their folder. Empty if it has none.
std::string own_files_fingerprint(JobStep const& step);

/// For each step, a hash of its precision, TF32 if it is allowed, its inputs and those of its keys that are not at
/// their defaults, however they are spelled. Outputs store it, so the recipe must not change: a step that was finished
/// would be done again.
std::vector<std::string> fingerprints(Job const& job);

/// Release 0.1.0 hashed the keys as they were spelled. If such a record is of the job's step of its name, as the job
/// or one of the earlier `decks` spells it, this gives it that step's fingerprint from `current`.
void renew_fingerprints(Job const& job, std::vector<std::string> const& current, std::vector<std::string> const& decks,
                        std::vector<io::StepRecord>& records);

/// For each step, its record among `earlier` if it need not run. An unsaved step runs again for a reader that does.
std::vector<std::optional<io::StepRecord>> steps_to_keep(Job const& job, std::vector<std::string> const& fingerprints,
                                                         std::vector<io::StepRecord> const& earlier);

}  // namespace shardops::run
