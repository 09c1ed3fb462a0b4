#pragma once

// Where an output file keeps what: its groups, attributes and datasets.

#include <string>
#include <vector>

#include "shardops/io/hdf5/hdf5.hpp"
#include "shardops/io/write/output.hpp"

namespace shardops::io {

/// The group that a step has until all its values are on disk.
constexpr char const* unfinished_step = ".unfinished";

/// A finished step in a file.
struct SavedStep {
  StepRecord record;
  bool per_rank = false;
  /// How the names of its part files begin, with `per_rank`.
  std::string part_prefix;
};

/// Opens a file on this rank alone, makes room for `bytes` more and their metadata, calls `change`, and closes it.
void edit_file(std::string const& path, Index bytes, FunctionRef<void(hid_t file)> change);
/// Opens a file whose datasets exist, to write their values. With a communicator it is collective, and uses MPI-IO.
Handle open_for_values(std::string const& path, MPI_Comm communicator = MPI_COMM_NULL);
void create_file(std::string const& path);

void write_provenance(hid_t file, Provenance const& provenance, int ranks);

Handle create_group(hid_t file, std::string const& name);
void write_attributes(hid_t group, SavedStep const& step);
/// None if the file is not an output.
std::vector<SavedStep> steps_in(hid_t file);

/// Contiguous, with its place in the file fixed at once and nothing written there.
Handle create_dataset(hid_t group, std::string const& name, hid_t type, Shape const& shape);

/// The name, in a part file's step, of a rank's box number `box` of a tensor.
std::string box_name(std::string const& tensor, std::size_t box);
/// Some elements of a virtual dataset, and where they lie in a part file.
struct VirtualPart {
  Handle selection;
  std::string file;
  std::string dataset;
  Handle source_selection;
};
void create_virtual_dataset(hid_t group, OutputTensor const& tensor, std::vector<VirtualPart> const& parts);
/// Joins the boxes in the part files of all ranks, which it names without their folder.
void create_virtual_dataset(hid_t group, SavedStep const& step, OutputTensor const& tensor, int ranks);

/// Copies a step's values to another file, with heartbeats. Part files are shared, not copied.
void copy_step(hid_t from, std::string const& to, SavedStep const& step);

}  // namespace shardops::io
