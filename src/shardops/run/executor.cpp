#include "shardops/run/executor.hpp"

#include <fmt/format.h>

#include "shardops/io/read/file_stamps.hpp"
#include "shardops/run/machine.hpp"
#include "shardops/run/redistribute.hpp"
#include "shardops/run/report.hpp"
#include "shardops/run/resume.hpp"
#include "shardops/run/shard_io.hpp"
#include "shardops/run/trials/tuner.hpp"

namespace shardops::run {
namespace {

/// Says in which step an error arose.
void within(JobStep const& step, FunctionRef<void()> work) {
  try {
    work();
  } catch (InputError const& error) {
    throw step.locate(error);
  } catch (RunError const& error) {
    throw RunError(fmt::format("step {}: {}", step.name, error.what()));
  }
}

/// Collective.
void on_first_rank_of(Comm const& comm, FunctionRef<void()> work) {
  comm.agree([&] {
    if (comm.rank() == 0) work();
  });
}

/// Collective. Throws InputError unless what `read` gets from the source is what the step's fingerprint stands for.
void while_unchanged(Comm const& comm, io::Source const& source, FunctionRef<void()> read) {
  std::string times;
  on_first_rank_of(comm, [&] { times = io::change_times(source.files()); });
  comm.agree(read);
  on_first_rank_of(comm, [&] {
    source.fingerprint();
    if (io::change_times(source.files()) != times) throw InputError("its files changed while they were read");
  });
}

}  // namespace

Executor::Executor(Job const& job, Comm const& comm, Supervisor& supervisor)
    : job_(job),
      comm_(comm),
      supervisor_(supervisor),
      output_(comm, job.output(), job.deck.run.text("output_layout") == "per_rank",
              {version(), job.deck.resolved(), Space::name()}),
      meter_(comm.rank() == 0) {
  supervisor_.on_halt([this](ExitCode code) { return salvage(code); });
}

Executor::~Executor() { supervisor_.on_halt(nullptr); }

std::string Executor::salvage(ExitCode code) {
  meter_.clear();
  auto const file = code == stopped && output_.publish() ? job_.output() : output_.salvage();
  if (file) return fmt::format("; the finished steps are in {}, and run.resume=true goes on from them", *file);
  return code == stopped ? "; no step had finished" : "";
}

void Executor::run() {
  // Rank 0's, as the nodes of a network file system may disagree about a file's age.
  std::vector<std::string> prints(job_.steps.size());
  on_first_rank_of(comm_, [&] { prints = fingerprints(job_); });
  for (std::string& print : prints) print = comm_.broadcast(print, 0);
  auto const kept = resume(prints);

  ResultTable const table(job_, comm_);
  table.print_head();
  for (int index = 0; index < static_cast<int>(job_.steps.size()); ++index) {
    io::StepRecord const record = kept[index] ? *kept[index] : run_step(index, prints[index]);
    release_read_by(index);
    table.print_row(job_.steps[index], record, kept[index].has_value());
  }
  supervisor_.finish([&] { on_first_rank_of(comm_, [&] { output_.publish(); }); });
  table.print_foot();
}

std::vector<std::optional<io::StepRecord>> Executor::resume(std::vector<std::string> const& fingerprints) {
  std::vector<std::optional<io::StepRecord>> kept(job_.steps.size());
  if (!job_.deck.run.flag("resume")) return kept;
  auto earlier = output_.earlier_steps();
  on_first_rank_of(comm_, [&] { renew_fingerprints(job_, fingerprints, output_.earlier_decks(), earlier); });
  for (io::StepRecord& record : earlier) record.fingerprint = comm_.broadcast(record.fingerprint, 0);
  kept = steps_to_keep(job_, fingerprints, earlier);
  std::map<std::string, std::string> by_name;
  for (auto const& record : kept) {
    if (record) by_name[record->name] = record->fingerprint;
  }
  output_.keep(by_name);
  return kept;
}

Shard Executor::load(Feed const& feed, Port const& input) const {
  if (auto const held = held_.find({feed.step, feed.output}); held != held_.end()) {
    return redistribute(comm_, job_.port_of(feed), held->second, input);
  }
  Shard shard;
  try {
    if (feed.source) {
      while_unchanged(comm_, *feed.source, [&] { shard = read_shard(*feed.source, input, comm_.rank()); });
      return shard;
    }
    comm_.agree([&] {
      Port const& kept = job_.port_of(feed);
      TensorForm form;
      form.origin = StoredTensor{{output_.working_path()}, false, "/" + job_.steps[feed.step].name + "/" + kept.name};
      auto const source = io::open_source(form);
      if (source->shape() != kept.shape)
        throw InputError("the kept step made it for another number of ranks, and only that number can resume");
      shard = read_shard(*source, input, comm_.rank());
    });
  } catch (InputError const& error) {
    throw InputError(input.name, input.name + ": " + error.what());
  }
  return shard;
}

void Executor::release_read_by(int step) {
  for (Feed const& feed : job_.steps[step].feeds) {
    if (!feed.source && job_.steps[feed.step].last_reader[feed.output] == step) held_.erase({feed.step, feed.output});
  }
}

io::StepRecord Executor::run_step(int index, std::string const& fingerprint) {
  JobStep const& step = job_.steps[index];
  Region const region(("shardops::step::" + step.name).c_str());
  supervisor_.stop_if_asked();
  Shards inputs;
  Shards outputs;
  meter_.begin(step.name, "reading");
  within(step, [&] {
    for (std::size_t i = 0; i < step.feeds.size(); ++i) {
      inputs.add(step.blueprint.inputs[i].name, load(step.feeds[i], step.blueprint.inputs[i]));
    }
    release_read_by(index);
    for (Port const& port : step.blueprint.outputs) outputs.add(port.name, allocate_shard(port, comm_.rank()));
  });

  io::StepRecord record = compute(step, inputs, outputs);
  record.fingerprint = fingerprint;
  inputs = {};
  within(step, [&] { save(step, record, outputs); });
  for (std::size_t i = 0; i < step.last_reader.size(); ++i) {
    if (step.last_reader[i] >= 0) held_[{index, static_cast<int>(i)}] = outputs[step.blueprint.outputs[i].name];
  }
  return record;
}

Blueprint Executor::choose_kernel(JobStep const& step, Trial const& trial, io::StepRecord& record) {
  if (!job_.deck.run.flag("tune") || step.keys.has("kernel_name")) return step.blueprint;
  meter_.begin(step.name, "tuning");
  double const room = job_.memory_limit - static_cast<double>(buffer_usage().live_bytes);
  Tuning tuning = tune(trial, candidates_for(job_, step), room, error_bound(job_, step));
  meter_.clear();
  for (std::string const& warning : tuning.warnings) {
    if (comm_.rank() == 0) print_warning(step.locate(InputError(warning)).what());
  }
  record.tuning = std::move(tuning.record);
  return tuning.fastest.value_or(step.blueprint);
}

io::StepRecord Executor::compute(JobStep const& step, Shards const& inputs, Shards const& outputs) {
  Index const warmup = job_.deck.run.integer("warmup");
  Index const runs = warmup + job_.deck.run.integer("repeat");
  io::StepRecord record;
  Plan plan;
  auto const build_and_run = [&] {
    record.setup_seconds = timed(comm_, [&] {
      Blueprint const blueprint = choose_kernel(step, {comm_, inputs, outputs, plan}, record);
      meter_.begin(step.name, "planning");
      plan = blueprint.build(comm_, inputs, outputs);
    });
    meter_.begin(step.name, "running", runs);
    for (Index run = 0; run < runs; ++run) {
      Index const sent_before = comm_.sent_bytes();
      double const seconds = timed(comm_, [&] { plan.run(Space()); });
      if (run >= warmup) record.seconds.push_back(seconds);
      record.sent_bytes = greater(record.sent_bytes, comm_.sent_bytes() - sent_before);
      meter_.finish_run();
      heartbeat();
    }
    if (plan.summary) record.summary = comm_.broadcast(plan.summary(), 0);
  };
  // Guarded here, where the buffers of any transfer under way are still alive.
  supervisor_.guard([&] { within(step, build_and_run); });
  record.name = step.name;
  record.op = step.op;
  record.algorithm = comm_.broadcast(plan.algorithm, 0);
  record.transport = name_of(comm_.transport());
  record.sent_bytes = comm_.max(record.sent_bytes);
  record.peak_bytes = comm_.max(peak_memory_bytes());
  record.flops = step.blueprint.flops;
  return record;
}

void Executor::save(JobStep const& step, io::StepRecord const& record, Shards const& outputs) {
  Region const region("shardops::run::write");
  meter_.begin(step.name, "writing");
  std::vector<io::OutputTensor> tensors;
  if (step.keys.flag("save")) {
    for (Port const& port : step.blueprint.outputs) tensors.push_back(for_output(port, outputs[port.name]));
  }
  bool written = false;
  supervisor_.run_uninterrupted(
      [&] { written = output_.write_step(record, tensors, [&] { return supervisor_.is_out_of_patience(); }); });
  meter_.clear();
  if (!written) supervisor_.await_stop();
}

}  // namespace shardops::run
