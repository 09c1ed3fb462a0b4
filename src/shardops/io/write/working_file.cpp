#include "shardops/io/write/working_file.hpp"

#include <unistd.h>

#include <algorithm>

#include "shardops/io/hdf5/dataset.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/hdf5/mappings.hpp"
#include "shardops/io/write/annotations.hpp"
#include "shardops/io/write/journal.hpp"

namespace shardops::io {
namespace {

/// Whether the step's tensors can be read, and so none of its part files is lost.
bool is_whole(std::string const& path, hid_t file, std::string const& step) {
  try {
    for (std::string const& tensor : tensors_in(Handle(H5Gopen2(file, step.c_str(), H5P_DEFAULT)))) {
      describe_dataset(path, std::string(step).append("/").append(tensor));
    }
    return true;
  } catch (std::runtime_error const&) {
    return false;
  }
}

/// None for a file that is missing, damaged or not an output: its steps are then done again.
std::vector<SavedStep> whole_steps_in(std::string const& path, bool per_rank) {
  std::vector<SavedStep> steps;
  try {
    Handle const file = open_input(path);
    for (SavedStep const& step : steps_in(file)) {
      if (step.per_rank == per_rank && is_whole(path, file, step.record.name)) steps.push_back(step);
    }
  } catch (NewerFormatError const&) {
    throw;
  } catch (std::runtime_error const&) {
    steps.clear();
  }
  return steps;
}

bool are_empty_groups(std::string const& path, std::vector<std::string> const& names) {
  Handle const file = open_input(path);
  return std::all_of(names.begin(), names.end(), [&](std::string const& name) {
    H5G_info_t group{};
    return H5Gget_info_by_name(file, name.c_str(), &group, H5P_DEFAULT) >= 0 && group.nlinks == 0;
  });
}

}  // namespace

WorkingFile::WorkingFile(OutputNames const& names, bool per_rank, Provenance provenance, int ranks)
    : names_(names), per_rank_(per_rank), provenance_(std::move(provenance)), ranks_(ranks), claim_(names) {
  undo_change(names_);
  claim_.sweep();
}

WorkingFile::~WorkingFile() {
  if (!file_ || !file_->is_at(names_.working)) return;
  drop_step();
  if (steps_ > 0 || unfinished_samples() > 0) return;
  unlink(names_.working.c_str());
  unlink(names_.journal.c_str());
}

std::map<std::string, EarlierStep> WorkingFile::find_earlier_steps() const {
  std::map<std::string, EarlierStep> steps;
  // The working file is the newer of the two.
  for (std::string const& path : {names_.output, names_.working}) {
    for (SavedStep const& step : whole_steps_in(path, per_rank_)) steps[step.record.name] = {step, path};
  }
  return steps;
}

/// The others are done again.
std::vector<std::string> WorkingFile::whole_batches_among(std::vector<std::string> const& groups) const {
  std::vector<std::string> found;
  for (std::string const& group : groups) {
    try {
      Index const samples = ProgressRecord(names_.working, group).progress().samples;
      if (samples > 0 && has_parts_of_batches(open_input(names_.working), names_, group, samples))
        found.push_back(group);
    } catch (std::runtime_error const&) {
      continue;
    }
  }
  return found;
}

void WorkingFile::keep(std::map<std::string, std::string> const& fingerprints, std::vector<std::string> const& groups) {
  auto const unfinished = whole_batches_among(groups);
  if (fingerprints.empty() && unfinished.empty()) return;
  auto const earlier = find_earlier_steps();
  std::vector<EarlierStep> kept;
  for (auto const& [name, fingerprint] : fingerprints) {
    if (earlier.count(name) == 0) throw RunError("the finished step " + name + " is no longer there");
    kept.emplace_back(earlier.at(name)).saved.record.fingerprint = fingerprint;
  }
  bool const are_in_place =
      std::all_of(kept.begin(), kept.end(), [&](EarlierStep const& step) { return step.path == names_.working; });
  if (!are_in_place) return start_with(kept, unfinished);
  std::vector<std::string> others = members_of(open_input(names_.working));
  auto const stays = [&](std::string const& name) {
    return fingerprints.count(name) > 0 || std::count(unfinished.begin(), unfinished.end(), name) > 0;
  };
  others.erase(std::remove_if(others.begin(), others.end(), stays), others.end());
  // HDF5 never gives back the room of what is removed, but a step that was not saved takes none.
  if (!are_empty_groups(names_.working, others)) return start_with(kept, unfinished);
  adopt(kept.size(), unfinished);
  make_change(names_, [&](hid_t file) {
    write_provenance(file, provenance_, ranks_);
    for (std::string const& name : others) checked(H5Ldelete(file, name.c_str(), H5P_DEFAULT));
    for (auto const& [name, fingerprint] : fingerprints) {
      if (fingerprint == earlier.at(name).saved.record.fingerprint) continue;
      set_attribute(Handle(H5Gopen2(file, name.c_str(), H5P_DEFAULT)), "fingerprint", fingerprint);
    }
  });
  commit_change(names_);
}

void WorkingFile::adopt(std::size_t steps, std::vector<std::string> const& groups) {
  for (std::string const& group : groups) batches_.try_emplace(group, names_.working, group);
  file_.emplace(names_.working, DiskFile::Mode::existing);
  steps_ = steps;
}

void WorkingFile::fill_scratch(std::vector<EarlierStep> const& steps, std::vector<std::string> const& groups) const {
  create_file(names_.scratch);
  edit_file(names_.scratch, static_cast<Index>(provenance_.deck.size()),
            [&](hid_t file) { write_provenance(file, provenance_, ranks_); });
  std::map<std::string, Handle> files;
  for (auto const& [saved, path] : steps) {
    if (files.count(path) == 0) files[path] = open_input(path);
    copy_step(files[path], names_.scratch, saved);
  }
  for (std::string const& group : groups) {
    edit_file(names_.scratch, 0, [&](hid_t file) {
      checked(H5Ocopy(open_input(names_.working), group.c_str(), file, group.c_str(), H5P_DEFAULT, H5P_DEFAULT));
    });
  }
  DiskFile(names_.scratch, DiskFile::Mode::existing).sync();
}

/// Replaces the working file, at one stroke, by one that has these steps and hidden groups.
void WorkingFile::start_with(std::vector<EarlierStep> const& steps, std::vector<std::string> const& groups) {
  fill_scratch(steps, groups);
  claim_.list_parts_of(names_.working);
  rename_file(names_.scratch, names_.working);
  adopt(steps.size(), groups);
  claim_.sweep();
}

/// The lock does not guard against people, nor against other jobs on a file system without locks.
void WorkingFile::require_own_file() const {
  if (!file_ || !file_->is_at(names_.working)) {
    throw RunError(names_.working + " was removed or replaced, perhaps by another job with the same output");
  }
}

void WorkingFile::require_parts() const {
  Handle const file = open_input(names_.working);
  for (std::string const& name : datasets_in(file)) {
    try {
      Handle const dataset = open_dataset(file, name);
      if (H5Pget_layout(Handle(H5Dget_create_plist(dataset))) == H5D_VIRTUAL) mappings_of(dataset, name);
    } catch (InputError const&) {
      throw RunError("a part file of " + name + " was removed, perhaps by another job with the same output");
    }
  }
}

std::string WorkingFile::begin_step(std::vector<OutputTensor> const& tensors) {
  if (!file_) start_with({});
  require_own_file();
  undo_change(names_);
  if (per_rank_) {
    std::string prefix = names_.new_part_prefix();
    claim_.list_parts(prefix);
    return prefix;
  }
  make_change(names_, [&](hid_t file) {
    Handle const group = create_group(file, unfinished_step);
    for (OutputTensor const& tensor : tensors)
      create_dataset(group, tensor.name, make_type(tensor.element), tensor.shape);
  });
  return {};
}

void WorkingFile::finish_step(SavedStep const& step, std::vector<OutputTensor> const& tensors) {
  require_own_file();
  make_change(names_, [&](hid_t file) {
    char const* const name = step.record.name.c_str();
    if (per_rank_) {
      Handle const group = create_group(file, name);
      for (OutputTensor const& tensor : tensors) create_virtual_dataset(group, step, tensor, ranks_);
    } else {
      checked(H5Lmove(file, unfinished_step, file, name, H5P_DEFAULT, H5P_DEFAULT));
    }
    Handle const finished(H5Gopen2(file, name, H5P_DEFAULT));
    for (OutputTensor const& tensor : tensors) annotate(finished, tensor.name, tensor.annotations);
    write_attributes(finished, step);
  });
  commit_change(names_);
  ++steps_;
}

void WorkingFile::drop_step() noexcept {
  try {
    require_own_file();
    undo_change(names_);
    claim_.sweep();
  } catch (std::exception const&) {
    // The error that made the step fail is the one to report.
  }
}

std::vector<std::string> WorkingFile::begin_batches(std::string const& group, std::vector<BatchedStep> const& steps,
                                                    Range samples, std::size_t tallies) {
  if (!file_) start_with({});
  require_own_file();
  undo_change(names_);
  bool const is_new = batches_.count(group) == 0;
  if (!is_new && !per_rank_) return {};
  std::vector<std::string> prefixes;
  for (std::size_t i = 0; is_new && per_rank_ && i < steps.size(); ++i)
    claim_.list_parts(prefixes.emplace_back(names_.new_part_prefix()));
  make_change(names_, [&](hid_t file) {
    if (is_new) create_batches_group(file, group, steps, prefixes, tallies);
    if (per_rank_) prefixes = add_segment(file, names_, group, steps, samples, ranks_);
  });
  commit_change(names_);
  batches_.try_emplace(group, names_.working, group);
  return prefixes;
}

void WorkingFile::record_batch(std::string const& group, BatchProgress progress) {
  require_own_file();
  batches_.at(group).save(std::move(progress));
}

void WorkingFile::finish_batches(std::string const& group, std::vector<BatchedStep> const& steps) {
  require_own_file();
  make_change(names_, [&](hid_t file) { finish_batches_group(file, group, steps); });
  commit_change(names_);
  batches_.erase(group);
  steps_ += steps.size();
}

BatchProgress WorkingFile::progress_of(std::string const& group) const {
  auto const found = batches_.find(group);
  return found != batches_.end() ? found->second.progress() : BatchProgress{};
}

Index WorkingFile::unfinished_samples() const {
  Index samples = 0;
  for (auto const& [group, record] : batches_) samples = std::max(samples, record.progress().samples);
  return samples;
}

bool WorkingFile::is_too_large_to_copy() const {
  constexpr hsize_t most_bytes = hsize_t{1} << 30;
  if (batches_.empty() || per_rank_) return false;
  undo_change(names_);
  Handle const file = open_input(names_.working);
  hsize_t bytes = 0;
  for (std::string const& name : datasets_in(file)) {
    if (name.rfind("/.", 0) != 0) bytes += H5Dget_storage_size(open_dataset(file, name));
  }
  return bytes > most_bytes;
}

bool WorkingFile::publish() {
  if (steps_ == 0) return false;
  require_own_file();
  undo_change(names_);
  if (per_rank_) require_parts();
  claim_.list_parts_of(names_.output);
  if (batches_.empty()) {
    rename_file(names_.working, names_.output);
    return true;
  }
  file_->sync();
  std::vector<EarlierStep> steps;
  for (SavedStep const& step : steps_in(open_input(names_.working))) steps.push_back({step, names_.working});
  fill_scratch(steps, {});
  rename_file(names_.scratch, names_.output);
  return true;
}

}  // namespace shardops::io
