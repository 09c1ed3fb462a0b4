#include "shardops/run/steps/step_runner.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "shardops/deck/format.hpp"
#include "shardops/io/read/file_stamps.hpp"
#include "shardops/run/machine.hpp"
#include "shardops/run/redistribute.hpp"
#include "shardops/run/report.hpp"
#include "shardops/run/resume.hpp"
#include "shardops/run/shard_io.hpp"
#include "shardops/run/trials/tuner.hpp"

namespace shardops::run {

void within(JobStep const& step, FunctionRef<void()> work) {
  try {
    work();
  } catch (InputError const& error) {
    throw step.locate(error);
  } catch (RunError const& error) {
    throw RunError(fmt::format("step {}: {}", step.name, error.what()));
  }
}

void on_first_rank_of(Comm const& comm, FunctionRef<void()> work) {
  comm.agree([&] {
    if (comm.rank() == 0) work();
  });
}

SourceWatch::SourceWatch(std::shared_ptr<io::Source const> source)
    : source_(std::move(source)), times_(io::change_times(source_->files())) {}

void SourceWatch::require_unchanged() const {
  source_->fingerprint();
  if (io::change_times(source_->files()) != times_) throw InputError("its files changed while they were read");
}

StepRunner::StepRunner(Job const& job, Comm const& comm, Supervisor& supervisor, ProgressMeter& meter, StepCache& cache,
                       std::string working_path)
    : job_(job),
      comm_(comm),
      supervisor_(supervisor),
      meter_(meter),
      cache_(cache),
      working_path_(std::move(working_path)),
      fingerprints_(job.steps.size()) {}

void StepRunner::find_fingerprints() {
  on_first_rank_of(comm_, [&] { fingerprints_ = run::fingerprints(job_); });
  for (std::string& print : fingerprints_) print = comm_.broadcast(print, 0);
}

std::unique_ptr<LoadedStep> StepRunner::take(JobStep const& step) {
  std::map<std::string, std::string> contents;
  for (std::size_t i = 0; i < step.feeds.size(); ++i) {
    if (step.blueprint.inputs[i].sample_axis >= 0) continue;
    std::string& text = contents[step.blueprint.inputs[i].name];
    if (job_.deck.file.empty()) continue;  // within one job an input never changes
    Feed const& feed = step.feeds[i];
    within(step, [&] {
      on_first_rank_of(comm_, [&] {
        text = deck::to_toml(feed.form) + (feed.source ? feed.source->fingerprint() : fingerprints_[feed.step]);
      });
    });
    text = comm_.broadcast(text, 0);
  }
  if (!job_.deck.file.empty() && !step.blueprint.files.empty()) {
    std::string text;
    within(step,
           [&] { on_first_rank_of(comm_, [&] { text = step.blueprint.files[0] + own_files_fingerprint(step); }); });
    contents["files"] = comm_.broadcast(text, 0);
  }
  return cache_.take(comm_, step, std::move(contents));
}

void StepRunner::make_room_for(int step) {
  if (job_.deck.file.empty()) return cache_.trim(comm_, 0);
  double const needed = forecast(job_, {comm_.rank(), comm_.rank() + 1})[step].memory_bytes;
  cache_.trim(comm_, comfortable_share(job_.memory_limit) - needed);
}

std::shared_ptr<io::Source const> StepRunner::source_of(Feed const& feed) const {
  if (feed.source) return feed.source;
  Port const& saved = job_.port_of(feed);
  TensorForm form;
  form.origin = StoredTensor{{working_path_}, false, "/" + job_.steps[feed.step].name + "/" + saved.name};
  std::shared_ptr<io::Source const> source = io::open_source(form);
  if (source->shape() != saved.shape)
    throw InputError("the kept step made it for another number of ranks, and only that number can resume");
  return source;
}

void StepRunner::load(LoadedStep& loaded, std::size_t input) const {
  Feed const& feed = loaded.step.feeds[input];
  Port const& port = loaded.step.blueprint.inputs[input];
  Shards& shards = loaded.inputs;
  bool const has_memory = shards.has(port.name);
  if (has_memory && port.sample_axis < 0) return;
  if (Shard const* const own = held(feed.step, feed.output)) {
    if (!has_memory) shards.add(port.name, receiving_shard(job_.port_of(feed), *own, port, comm_.rank()));
    return redistribute_into(comm_, job_.port_of(feed), *own, port, shards[port.name]);
  }
  try {
    std::optional<SourceWatch> watch;
    if (feed.source) on_first_rank_of(comm_, [&] { watch.emplace(feed.source); });
    comm_.agree([&] {
      auto const source = source_of(feed);
      if (!has_memory) shards.add(port.name, allocate_shard(port, comm_.rank()));
      read_shard(*source, port, comm_.rank(), shards[port.name]);
    });
    comm_.agree([&] {
      if (watch) watch->require_unchanged();
    });
  } catch (InputError const& error) {
    throw InputError(port.name, port.name + ": " + error.what());
  }
}

void StepRunner::allocate_outputs(LoadedStep& loaded) const {
  for (Port const& port : loaded.step.blueprint.outputs) {
    if (!loaded.outputs.has(port.name)) loaded.outputs.add(port.name, allocate_shard(port, comm_.rank()));
  }
}

Shard const* StepRunner::held(int step, int output) const {
  auto const found = held_.find({step, output});
  return found != held_.end() ? &found->second : nullptr;
}

void StepRunner::release_read_by(int step) {
  for (Feed const& feed : job_.steps[step].feeds) {
    if (!feed.source && job_.steps[feed.step].last_reader[feed.output] == step) held_.erase({feed.step, feed.output});
  }
}

/// Ends the job here, where the buffers of any transfer under way are still alive. Bad input is found by all ranks
/// together, between transfers, so the other files of run.for_each can go on after it.
void StepRunner::guard(JobStep const& step, FunctionRef<void()> work) {
  std::optional<std::string> refusal;
  supervisor_.guard([&] {
    try {
      within(step, work);
    } catch (InputError const& error) {
      if (job_.deck.file.empty()) throw;
      refusal = error.what();
    }
  });
  if (refusal) throw InputError(*refusal);
}

Blueprint StepRunner::choose_kernel(LoadedStep& loaded, double reserved_bytes) {
  JobStep const& step = loaded.step;
  if (!job_.deck.run.flag("tune") || step.keys.has("kernel_name")) return step.blueprint;
  meter_.begin(step.name, "tuning");
  auto candidates = candidates_for(job_, step);
  bool const is_tuned = !loaded.kernel_name.empty();
  auto const has_lost = [&](Candidate const& candidate) { return is_tuned && candidate.name != loaded.kernel_name; };
  candidates.erase(std::remove_if(candidates.begin(), candidates.end(), has_lost), candidates.end());
  double const room = job_.memory_limit - static_cast<double>(buffer_usage().live_bytes) - reserved_bytes;
  Tuning tuning = tune({comm_, loaded.inputs, loaded.outputs, loaded.plan}, candidates, room, error_bound(job_, step));
  meter_.clear();
  for (std::string const& warning : tuning.warnings) {
    if (comm_.rank() == 0) print_warning(step.locate(InputError(warning)).what());
  }
  if (!is_tuned) {
    loaded.tuning = std::move(tuning.record);
    loaded.kernel_name = std::move(tuning.kernel_name);
  }
  return tuning.fastest.value_or(step.blueprint);
}

double StepRunner::build(LoadedStep& loaded, double reserved_bytes) {
  double seconds = 0;
  if (loaded.plan.run) return seconds;
  guard(loaded.step, [&] {
    seconds = timed(comm_, [&] {
      Blueprint const blueprint = choose_kernel(loaded, reserved_bytes);
      meter_.begin(loaded.step.name, "planning");
      loaded.plan = blueprint.build(comm_, loaded.inputs, loaded.outputs);
    });
  });
  return seconds;
}

io::StepRecord StepRunner::run(LoadedStep& loaded, Range batch) {
  Plan const& plan = loaded.plan;
  Index const warmup = job_.deck.run.integer("warmup");
  io::StepRecord record;
  auto const run_all = [&] {
    if (plan.start_batch) plan.start_batch(batch.begin);
    for (Index number = 0; number < runs(); ++number) {
      Index const sent_before = comm_.sent_bytes();
      double const seconds = timed(comm_, [&] { plan.run(Space()); });
      if (number >= warmup) record.seconds.push_back(seconds);
      record.sent_bytes = greater(record.sent_bytes, comm_.sent_bytes() - sent_before);
      meter_.finish_run();
      heartbeat();
    }
    if (plan.summary && batch.empty()) record.summary = comm_.broadcast(plan.summary(), 0);
  };
  guard(loaded.step, [&] {
    try {
      run_all();
    } catch (InputError const& error) {
      if (batch.empty()) throw;
      throw InputError(error.key(),
                       fmt::format("in the batch of samples {} to {}, {}", batch.begin, batch.end - 1, error.what()));
    }
  });
  return record;
}

void StepRunner::describe(int index, LoadedStep const& loaded, io::StepRecord& record) const {
  JobStep const& step = job_.steps[index];
  record.name = step.name;
  record.op = step.op;
  record.algorithm = comm_.broadcast(loaded.plan.algorithm, 0);
  record.transport = name_of(comm_.transport());
  record.peak_bytes = comm_.max(peak_memory_bytes());
  record.flops = step.blueprint.flops;
  record.fingerprint = fingerprints_[index];
  record.tuning = loaded.tuning;
}

}  // namespace shardops::run
