#pragma once

// Which steps can take their samples a batch at a time, and what that means for the tensors between them.

#include <vector>

#include "shardops/run/job.hpp"

namespace shardops::run {

/// Fills Job::chains, with no batches yet. A chain reaches as far as a step reads one of its outputs sample by sample,
/// and ends before one that needs such an output whole.
void find_chains(Job& job);

/// The chain's steps, for so many samples. Throws InputError, as does set_batch.
std::vector<JobStep> draft_chain(Job const& job, Chain const& chain, Index samples);

/// 0, or a batch that has all samples, means no batches.
void set_batch(Job const& job, Chain& chain, Index batch);

/// Whether an earlier step's output waits in memory for a reader outside its chain. One that is made in batches and
/// saved is read from the output file.
bool is_held(Job const& job, Feed const& feed);

/// Whether the batches of a step's output must be put together in memory, for a step after the chain.
bool is_gathered(Job const& job, Chain const& chain, int step, int output);

/// A batch's port, with its boxes where they lie among all `samples`.
Port within_all(Port port, Index first_sample, Index samples);

}  // namespace shardops::run
