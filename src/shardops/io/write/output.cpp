#include "shardops/io/write/output.hpp"

#include <fmt/format.h>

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

void Output::keep(std::map<std::string, std::string> const& fingerprints) {
  state_->writing([&] { state_->with_file([&](WorkingFile& working) { working.keep(fingerprints); }); });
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

bool Output::publish() {
  auto& file = state_->file;
  if (!file) return false;
  state_->tried_to_publish = true;
  bool const published = state_->writing([&] { return file->publish(); });
  // The caller may exit without unwinding, so the lock and the leftovers go now.
  file.reset();
  return published;
}

std::optional<std::string> Output::salvage() {
  auto& file = state_->file;
  bool const has_steps = file && file->has_steps();
  bool const is_first = !exists(state_->names.output) && !state_->tried_to_publish;
  if (is_first) publish();
  file.reset();
  if (!has_steps) return std::nullopt;
  return is_first ? state_->names.output : state_->names.working;
}

}  // namespace shardops::io
