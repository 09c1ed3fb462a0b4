#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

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
  /// A working file that holds a step stays, for a later job to resume from.
  ~WorkingFile();

  /// Finds the whole steps of this layout in the working file and in the output, by name.
  std::map<std::string, EarlierStep> find_earlier_steps() const;
  void keep(std::map<std::string, std::string> const& fingerprints);

  /// Makes room for the tensors in the group `unfinished_step`, or with `per_rank` chooses the names of part files,
  /// and returns their prefix.
  std::string begin_step(std::vector<OutputTensor> const& tensors);
  void finish_step(SavedStep const& step, std::vector<OutputTensor> const& tensors);
  /// Undoes begin_step, once no rank is writing. If that fails, the journal stays for the next to try.
  void drop_step() noexcept;

  bool has_steps() const { return steps_ > 0; }
  bool publish();

 private:
  void start_with(std::vector<EarlierStep> const& steps);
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
};

}  // namespace shardops::io
