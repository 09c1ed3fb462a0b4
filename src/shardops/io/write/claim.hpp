#pragma once

#include <set>
#include <string>

#include "shardops/io/write/disk.hpp"
#include "shardops/io/write/output_names.hpp"

namespace shardops::io {

/// One job's sole right to an output's files: a lock, which ends with the process. The lock's file lists the part files
/// that may become useless, so that the next job can remove what a killed one left. Other part files are never
/// removed, as they may belong to an output that was renamed.
class Claim {
 public:
  /// Throws InputError if another job has the output.
  explicit Claim(OutputNames names);
  Claim(Claim const&) = delete;
  Claim& operator=(Claim const&) = delete;
  /// Sweeps, and removes the lock's file. While a change is still to be undone, it leaves both to the next job.
  ~Claim();

  /// Lists part files before they are written.
  void list_parts(std::string const& prefix);
  /// Lists the part files of an output or working file before it is replaced.
  void list_parts_of(std::string const& path);

  /// Removes the listed part files that neither the output nor the working file uses.
  void sweep() const;

 private:
  OutputNames names_;
  DiskFile lock_;
  std::set<std::string> listed_;
};

}  // namespace shardops::io
