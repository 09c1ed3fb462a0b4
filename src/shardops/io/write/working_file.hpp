#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shardops/io/write/batches.hpp"
#include "shardops/io/write/claim.hpp"
#include "shardops/io/write/output_format.hpp"

namespace shardops::io {

/// A whole step of an earlier run, and the file that has it.
struct EarlierStep {
  SavedStep saved;
  std::string path;
};

/// The file in which an output grows, as the one rank that keeps its metadata sees it. Nothing here communicates.
class WorkingFile {
 public:
  /// Claims the output, and repairs what a killed job left.
  WorkingFile(OutputNames const& names, bool per_rank, Provenance provenance, int ranks);
  WorkingFile(WorkingFile const&) = delete;
  WorkingFile& operator=(WorkingFile const&) = delete;
  /// A working file that holds a step or a batch stays, for a later job to resume from.
  ~WorkingFile();

  /// Finds the whole steps of this layout in the working file and in the output, by name.
  std::map<std::string, EarlierStep> find_earlier_steps() const;
  /// `groups` are hidden groups of batches, which need not be there.
  void keep(std::map<std::string, std::string> const& fingerprints, std::vector<std::string> const& groups);

  /// Makes room for the tensors in the group `unfinished_step`, or with `per_rank` chooses the names of part files,
  /// and returns their prefix.
  std::string begin_step(std::vector<OutputTensor> const& tensors);
  void finish_step(SavedStep const& step, std::vector<OutputTensor> const& tensors);
  /// Undoes begin_step, once no rank is writing. If that fails, the journal stays for the next to try.
  void drop_step() noexcept;

  /// Before the first of some equal batches. Makes the hidden group if it is new. With `per_rank` it returns the prefix
  /// of each step's part files for these batches.
  std::vector<std::string> begin_batches(std::string const& group, std::vector<BatchedStep> const& steps, Range samples,
                                         std::size_t tallies);
  void record_batch(std::string const& group, BatchProgress progress);
  void finish_batches(std::string const& group, std::vector<BatchedStep> const& steps);
  BatchProgress progress_of(std::string const& group) const;
  Index unfinished_samples() const;

  bool has_steps() const { return steps_ > 0; }
  /// Whether unfinished batches would make publish copy the finished steps, for longer than a stop may take.
  bool is_too_large_to_copy() const;
  bool publish();

 private:
  std::vector<std::string> whole_batches_among(std::vector<std::string> const& groups) const;
  void adopt(std::size_t steps, std::vector<std::string> const& groups);
  void fill_scratch(std::vector<EarlierStep> const& steps, std::vector<std::string> const& groups) const;
  void start_with(std::vector<EarlierStep> const& steps, std::vector<std::string> const& groups = {});
  void require_own_file() const;
  void require_parts() const;

  OutputNames names_;
  bool per_rank_;
  Provenance provenance_;
  int ranks_;
  Claim claim_;
  /// Once the working file is this job's.
  std::optional<DiskFile> file_;
  std::size_t steps_ = 0;
  /// The hidden groups of this job's working file.
  std::map<std::string, ProgressRecord> batches_;
};

}  // namespace shardops::io
