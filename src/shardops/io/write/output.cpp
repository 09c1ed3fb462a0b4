#include "shardops/io/write/output.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <optional>
#include <set>

#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/write/step_values.hpp"
#include "shardops/io/write/working_file.hpp"

namespace shardops::io {
namespace {

/// From rank 0.
void broadcast(Group const& group, StepRecord& record) {
  auto const send = [&](void* data, std::size_t bytes) {
    auto* const first = static_cast<char*>(data);
    group.broadcast({first, first + bytes}, 0).copy(first, bytes);
  };
  for (std::string* const text : {&record.name, &record.op, &record.algorithm, &record.transport, &record.summary,
                                  &record.fingerprint, &record.tuning}) {
    *text = group.broadcast(*text, 0);
  }
  record.seconds.resize(group.max(static_cast<Index>(record.seconds.size())));
  if (!record.seconds.empty()) send(record.seconds.data(), record.seconds.size() * sizeof(double));
  for (double* const number : {&record.setup_seconds, &record.flops}) send(number, sizeof *number);
  for (Index* const number : {&record.sent_bytes, &record.peak_bytes}) send(number, sizeof *number);
}

}  // namespace

struct Output::State {
  Group group;
  OutputNames names;
  bool per_rank;
  /// On rank 0, until the output is published.
  std::optional<WorkingFile> file;
  std::set<std::string> earlier_files;
  bool tried_to_publish = false;
  /// The batches that are being written, which all have one size.
  struct {
    std::string group;
    Index size = 0;
    BatchSlot slot;
    std::vector<std::string> part_prefixes;
  } segment;

  State(Group ranks, std::string const& path, bool parts) : group(std::move(ranks)), names(path), per_rank(parts) {}

  /// Collective. Rank 0 does the work.
  void with_file(FunctionRef<void(WorkingFile&)> work) {
    group.agree([&] {
      if (group.rank() > 0) return;
      if (!file) throw RunError("it is already published");
      work(*file);
    });
  }

  /// Names the output in the error that `work` throws.
  template <class Work>
  decltype(auto) writing(Work const& work) const {
    try {
      return work();
    } catch (RunError const& error) {
      throw RunError(fmt::format("cannot write the output {}: {}", names.output, error.what()));
    }
  }

  bool write(StepRecord const& record, std::vector<OutputTensor> const& tensors, FunctionRef<bool()> should_stop) {
    SavedStep step{record, per_rank, {}};
    with_file([&](WorkingFile& working) { step.part_prefix = working.begin_step(tensors); });
    step.part_prefix = group.broadcast(step.part_prefix, 0);
    std::string const part = names.beside(part_name(step.part_prefix, group.rank()));
    bool const finished = per_rank ? write_part_file(group, part, record.name, tensors, should_stop)
                                   : write_shared_file(group, names.working, unfinished_step, tensors, should_stop);
    with_file([&](WorkingFile& working) { finished ? working.finish_step(step, tensors) : working.drop_step(); });
    return finished;
  }

  void begin_segment(std::string const& hidden, std::vector<BatchedStep> const& steps, Range samples,
                     std::size_t tallies) {
    segment = {hidden, samples.size(), {}, {}};
    with_file([&](WorkingFile& working) {
      try {
        segment.part_prefixes = working.begin_batches(hidden, steps, samples, tallies);
      } catch (...) {
        working.drop_step();
        throw;
      }
    });
    segment.part_prefixes.resize(steps.size());
    for (std::string& prefix : segment.part_prefixes) prefix = group.broadcast(prefix, 0);
    for (BatchedStep const& step : steps) {
      for (OutputTensor const& tensor : step.tensors)
        segment.slot.count = (tensor.shape[tensor.sample_axis] - samples.begin) / samples.size();
    }
  }

  bool write_batch_values(std::vector<BatchedStep> const& steps, FunctionRef<bool()> should_stop) const {
    std::vector<OutputTensor> all;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      std::string const& name = steps[i].record.name;
      if (per_rank) {
        std::string const part = names.beside(part_name(segment.part_prefixes[i], group.rank()));
        if (!write_part_file(group, part, name, steps[i].tensors, should_stop, segment.slot)) return false;
        continue;
      }
      for (OutputTensor const& tensor : steps[i].tensors) all.emplace_back(tensor).name.insert(0, name + "/");
    }
    return per_rank || write_shared_file(group, names.working, segment.group, all, should_stop);
  }
};

Output::Output(Group const& group, std::string const& path, bool per_rank, Provenance const& provenance)
    : state_(std::make_unique<State>(group, path, per_rank)) {
  // A file over `ulimit -f` is then an error like a full disk, and not the end of the process.
  std::signal(SIGXFSZ, SIG_IGN);
  state_->writing([&] {
    group.agree([&] {
      if (group.rank() == 0) state_->file.emplace(state_->names, per_rank, provenance, group.size());
    });
  });
}

Output::~Output() = default;

std::vector<StepRecord> Output::earlier_steps() {
  std::vector<StepRecord> records;
  state_->with_file([&](WorkingFile& working) {
    for (auto const& [name, step] : working.find_earlier_steps()) {
      records.push_back(step.saved.record);
      state_->earlier_files.insert(step.path);
    }
  });
  records.resize(state_->group.max(static_cast<Index>(records.size())));
  for (StepRecord& record : records) broadcast(state_->group, record);
  return records;
}

std::vector<std::string> Output::earlier_decks() const {
  std::vector<std::string> decks;
  for (std::string const& path : state_->earlier_files) decks.push_back(text_attribute(open_input(path), "deck"));
  return decks;
}

void Output::keep(std::map<std::string, std::string> const& fingerprints, std::vector<std::string> const& batch_keys) {
  std::vector<std::string> groups(batch_keys.size());
  std::transform(batch_keys.begin(), batch_keys.end(), groups.begin(), batches_group);
  state_->writing([&] { state_->with_file([&](WorkingFile& working) { working.keep(fingerprints, groups); }); });
}

BatchProgress Output::kept_batches(std::string const& key) {
  BatchProgress progress;
  state_->with_file([&](WorkingFile& working) { progress = working.progress_of(batches_group(key)); });
  Group const& group = state_->group;
  progress.samples = group.max(progress.samples);
  progress.tallies.resize(group.max(static_cast<Index>(progress.tallies.size())));
  group.sum(progress.tallies.data(), static_cast<Index>(progress.tallies.size()));
  return progress;
}

std::string Output::working_path() const { return state_->names.working; }

bool Output::write_step(StepRecord const& record, std::vector<OutputTensor> const& tensors,
                        FunctionRef<bool()> should_stop) {
  try {
    return state_->writing([&] { return state_->write(record, tensors, should_stop); });
  } catch (...) {
    if (state_->file) state_->file->drop_step();
    throw;
  }
}

bool Output::write_batch(std::string const& key, std::vector<BatchedStep> const& steps, Range samples,
                         BatchProgress const& progress, FunctionRef<bool()> should_stop) {
  return state_->writing([&] {
    std::string const hidden = batches_group(key);
    auto& segment = state_->segment;
    if (segment.group != hidden || segment.size != samples.size())
      state_->begin_segment(hidden, steps, samples, progress.tallies.size());
    if (!state_->write_batch_values(steps, should_stop)) return false;
    ++segment.slot.number;
    if (progress.samples > 0) state_->with_file([&](WorkingFile& working) { working.record_batch(hidden, progress); });
    return true;
  });
}

void Output::finish_batches(std::string const& key, std::vector<BatchedStep> const& steps) {
  state_->writing(
      [&] { state_->with_file([&](WorkingFile& working) { working.finish_batches(batches_group(key), steps); }); });
}

Index Output::unfinished_samples() const { return state_->file ? state_->file->unfinished_samples() : 0; }

bool Output::publish() {
  auto& file = state_->file;
  if (!file || file->is_too_large_to_copy()) return false;
  state_->tried_to_publish = true;
  bool const published = state_->writing([&] { return file->publish(); });
  // The caller may exit without unwinding, so the lock and the leftovers go now.
  file.reset();
  return published;
}

std::optional<std::string> Output::salvage() {
  auto& file = state_->file;
  bool const has_steps = file && file->has_steps();
  bool const published = !exists(state_->names.output) && !state_->tried_to_publish && publish();
  file.reset();
  if (!has_steps) return std::nullopt;
  return published ? state_->names.output : state_->names.working;
}

}  // namespace shardops::io
