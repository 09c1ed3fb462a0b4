#pragma once

// Steps that are written a batch at a time. Until the last batch they lie in a hidden group of the working file, with
// a record of how far they have come.

#include <string>
#include <vector>

#include "shardops/io/hdf5/hdf5.hpp"
#include "shardops/io/write/output_names.hpp"
#include "shardops/io/write/step_values.hpp"

namespace shardops::io {

/// The hidden group for a key.
std::string batches_group(std::string const& key);
/// Those that a file has.
std::vector<std::string> batches_groups_in(hid_t file);
/// How the names of their part files begin.
std::vector<std::string> part_prefixes_of_batches(hid_t file);

/// With `prefixes`, one for each step, the values go to part files. Without, the group gets room for all of them.
void create_batches_group(hid_t file, std::string const& group, std::vector<BatchedStep> const& steps,
                          std::vector<std::string> const& prefixes, std::size_t tallies);

/// How far a hidden group has come. Its dataset has two slots with checksums, which are overwritten in turn behind
/// HDF5's back. So a batch changes no metadata and needs no journal, and a torn write leaves the record before it.
class ProgressRecord {
 public:
  ProgressRecord(std::string path, std::string const& group);

  BatchProgress const& progress() const { return progress_; }
  /// It survives a kill at once. It waits for the disk only now and then, as that would slow short batches.
  void save(BatchProgress progress);

 private:
  std::string path_;
  Index offset_ = 0;
  Index slot_bytes_ = 0;
  int next_slot_ = 0;
  double synced_at_ = 0;
  BatchProgress progress_;
};

// With part files, a segment is a run of equal batches on one set of ranks. Each rank has one file for it.

/// Notes where the ranks' boxes of the batch `samples` lie. Returns how the names of each step's part files begin.
std::vector<std::string> add_segment(hid_t file, OutputNames const& names, std::string const& group,
                                     std::vector<BatchedStep> const& steps, Range samples, int ranks);

/// Whether none of the part files for the first `samples` is lost.
bool has_parts_of_batches(hid_t file, OutputNames const& names, std::string const& group, Index samples);

/// Turns the hidden group into finished steps. It writes the tensors that have no sample axis, which are whole here.
void finish_batches_group(hid_t file, std::string const& group, std::vector<BatchedStep> const& steps);

}  // namespace shardops::io
