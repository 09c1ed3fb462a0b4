#include "shardops/run/batch/chain_run.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "shardops/run/batch/chain.hpp"
#include "shardops/run/machine.hpp"
#include "shardops/run/redistribute.hpp"
#include "shardops/run/shard_io.hpp"

namespace shardops::run {

ChainRun::ChainRun(Services const& services, Chain const& chain, std::vector<int> steps)
    : with_(services), chain_(chain), steps_(std::move(steps)) {
  deck::Keys const& run = with_.job.deck.run;
  key_ = fmt::format("{} {}", run.text("output_layout"), run.integer("repeat"));
  for (int const step : steps_)
    key_ += fmt::format("\n{} {}", with_.job.steps[step].name, with_.runner.fingerprints()[step]);
}

bool ChainRun::can_resume() const {
  for (int const step : steps_) {
    for (int output = 0; output < static_cast<int>(with_.job.steps[step].last_reader.size()); ++output) {
      if (is_gathered(with_.job, chain_, step, output)) return false;
    }
  }
  return true;
}

std::vector<io::StepRecord> ChainRun::run() {
  Job const& job = with_.job;
  io::BatchProgress const kept = with_.output.kept_batches(key_);
  std::size_t place = 0;
  for (int const index : steps_) {
    Tally& tally = tallies_.emplace_back(job.steps[index].blueprint, chain_.samples, job.deck.run.integer("repeat"));
    if (kept.samples > 0) tally.restore(kept.tallies, place);
  }
  records_.resize(steps_.size());
  watch_sources();
  for (Index done = kept.samples; done < chain_.samples;) {
    Index const size = std::min(chain_.batch, chain_.samples - done);
    Range const samples{done, chain_.samples - (chain_.samples - done) % size};
    run_equal_batches(samples, size);
    done = samples.end;
  }
  finish();
  return records_;
}

void ChainRun::run_equal_batches(Range samples, Index size) {
  with_.supervisor.stop_if_asked();
  load_steps(size);
  with_.reader.start(samples.begin, chain_.samples);
  show_progress({samples.begin, samples.begin + size});
  for (Range batch{samples.begin, samples.begin + size}; batch.begin < samples.end;
       batch = {batch.end, batch.end + size}) {
    with_.meter.begin_batch(batch, chain_.samples);
    with_.comm.agree([&] { with_.reader.deliver(); });
    if (batch.end < samples.end) with_.reader.start(batch.end, chain_.samples);
    for (std::size_t place = 0; place < steps_.size(); ++place) compute(place, batch);
    with_.reader.wait();
    require_unchanged_sources(batch.end == chain_.samples);
    write(batch);
  }
  with_.reader.clear();
  for (auto& loaded : loaded_) with_.runner.put_back(std::move(loaded));
  loaded_.clear();
}

void ChainRun::show_progress(Range batch) const {
  std::string label = with_.job.steps[steps_.front()].name;
  if (steps_.size() > 1) label += " to " + with_.job.steps[steps_.back()].name;
  with_.meter.begin(label, "running", with_.runner.runs() * static_cast<Index>(steps_.size()));
  with_.meter.begin_batch(batch, chain_.samples);
}

LoadedStep const* ChainRun::producer_of(Feed const& feed) const {
  auto const found = std::lower_bound(steps_.begin(), steps_.end(), feed.step);
  return found != steps_.end() && *found == feed.step ? loaded_[found - steps_.begin()].get() : nullptr;
}

void ChainRun::watch_sources() {
  on_first_rank_of(with_.comm, [&] {
    for (int const index : steps_) {
      JobStep const& step = with_.job.steps[index];
      for (std::size_t i = 0; i < step.feeds.size(); ++i) {
        Port const& input = step.blueprint.inputs[i];
        if (step.feeds[i].source && input.sample_axis >= 0)
          watched_.push_back({index, input.name, SourceWatch(step.feeds[i].source)});
      }
    }
  });
}

/// It looks at every part file, so before most batches only if that takes a small share of the time.
void ChainRun::require_unchanged_sources(bool is_last) {
  on_first_rank_of(with_.comm, [&] {
    auto const start = Clock::now();
    if (!is_last && start < next_watch_) return;
    for (WatchedInput const& input : watched_) {
      try {
        input.watch.require_unchanged();
      } catch (InputError const& error) {
        throw with_.job.steps[input.step].locate(InputError(input.name, input.name + ": " + error.what()));
      }
    }
    next_watch_ = start + 100 * (Clock::now() - start);
  });
}

void ChainRun::load_steps(Index batch) {
  std::vector<JobStep> drafted;
  with_.comm.agree([&] { drafted = batch == chain_.batch ? chain_.full : draft_chain(with_.job, chain_, batch); });
  for (int const index : steps_) loaded_.push_back(with_.runner.take(drafted[index - chain_.first]));
  with_.runner.make_room_for(chain_.first);
  for (std::size_t place = 0; place < steps_.size(); ++place) {
    LoadedStep& loaded = *loaded_[place];
    with_.meter.begin(loaded.step.name, "reading");
    within(loaded.step, [&] {
      for (std::size_t i = 0; i < loaded.step.feeds.size(); ++i) {
        if (loaded.step.blueprint.inputs[i].sample_axis < 0) {
          with_.runner.load(loaded, i);
        } else {
          with_.comm.agree([&] { connect_samples(place, i); });
        }
      }
      with_.runner.allocate_outputs(loaded);
    });
  }
}

/// Gives the input its memory, and its reader if it comes from files.
void ChainRun::connect_samples(std::size_t place, std::size_t input) {
  LoadedStep& loaded = *loaded_[place];
  Feed const& feed = loaded.step.feeds[input];
  Port const& port = loaded.step.blueprint.inputs[input];
  int const rank = with_.comm.rank();
  LoadedStep const* const producer = producer_of(feed);
  if (!loaded.inputs.has(port.name)) {
    Port const* const from = producer != nullptr ? &producer->step.blueprint.outputs[feed.output] : nullptr;
    loaded.inputs.add(port.name, from != nullptr ? receiving_shard(*from, producer->outputs[from->name], port, rank)
                                                 : allocate_shard(port, rank));
  }
  if (producer != nullptr || with_.runner.held(feed.step, feed.output) != nullptr) return;
  with_.reader.add(with_.job.steps[steps_[place]], port, with_.runner.source_of(feed), loaded.inputs[port.name]);
}

/// Those that come from memory.
void ChainRun::pass_samples(LoadedStep const& loaded, Range batch) const {
  for (std::size_t i = 0; i < loaded.step.feeds.size(); ++i) {
    Feed const& feed = loaded.step.feeds[i];
    Port const& port = loaded.step.blueprint.inputs[i];
    if (port.sample_axis < 0) continue;
    if (LoadedStep const* const producer = producer_of(feed)) {
      Port const& from = producer->step.blueprint.outputs[feed.output];
      redistribute_into(with_.comm, from, producer->outputs[from.name], port, loaded.inputs[port.name]);
    } else if (Shard const* const all = with_.runner.held(feed.step, feed.output)) {
      redistribute_into(with_.comm, with_.job.port_of(feed), *all, within_all(port, batch.begin, chain_.samples),
                        loaded.inputs[port.name]);
    }
  }
}

void ChainRun::compute(std::size_t place, Range batch) {
  int const index = steps_[place];
  LoadedStep& loaded = *loaded_[place];
  Comm const& comm = with_.comm;
  Region const region(("shardops::step::" + loaded.step.name).c_str());
  within(loaded.step, [&] { pass_samples(loaded, batch); });
  double setup_seconds = 0;
  if (!loaded.plan.run) {
    double reserved = 0;
    for (std::size_t later = place + 1; later < steps_.size(); ++later) {
      if (!loaded_[later]->plan.run) reserved += loaded_[later]->step.blueprint.cost(comm.rank()).workspace_bytes;
    }
    setup_seconds = with_.runner.build(loaded, reserved);
    show_progress(batch);
  }
  io::StepRecord record = with_.runner.run(loaded, batch);
  record.setup_seconds = setup_seconds;
  tallies_[place].add(comm, record, loaded.step.blueprint, loaded.outputs, batch.size());
  if (records_[place].name.empty()) with_.runner.describe(index, loaded, records_[place]);

  for (int output = 0; output < static_cast<int>(loaded.step.blueprint.outputs.size()); ++output) {
    Port const& port = loaded.step.blueprint.outputs[output];
    if (port.sample_axis < 0 || !is_gathered(with_.job, chain_, index, output)) continue;
    Port const& all = with_.job.steps[index].blueprint.outputs[output];
    if (batch.begin == 0) with_.runner.hold(index, output, allocate_shard(all, comm.rank()));
    redistribute_into(comm, within_all(port, batch.begin, chain_.samples), loaded.outputs[port.name], all,
                      *with_.runner.held(index, output));
  }
}

void ChainRun::write(Range batch) {
  Region const region("shardops::run::write");
  std::vector<io::BatchedStep> steps(steps_.size());
  // The last batch is recorded by finishing the steps.
  io::BatchProgress progress{can_resume() && batch.end < chain_.samples ? batch.end : 0, {}};
  for (std::size_t place = 0; place < steps_.size(); ++place) {
    LoadedStep const& loaded = *loaded_[place];
    steps[place].record.name = loaded.step.name;
    for (Port const& port : loaded.step.blueprint.outputs) {
      if (port.sample_axis < 0 || !loaded.step.keys.flag("save")) continue;
      steps[place].tensors.push_back(
          for_output(within_all(port, batch.begin, chain_.samples), loaded.outputs[port.name]));
    }
    auto const& numbers = tallies_[place].numbers();
    progress.tallies.insert(progress.tallies.end(), numbers.begin(), numbers.end());
  }
  Supervisor& supervisor = with_.supervisor;
  bool written = false;
  within(loaded_.back()->step, [&] {
    supervisor.run_uninterrupted([&] {
      written = with_.output.write_batch(key_, steps, batch, progress, [&] { return supervisor.is_out_of_patience(); });
    });
  });
  if (!written) supervisor.await_stop();
}

void ChainRun::finish() {
  with_.meter.clear();
  int const rank = with_.comm.rank();
  Index const peak_bytes = with_.comm.max(peak_memory_bytes());
  std::vector<io::BatchedStep> steps;
  for (std::size_t place = 0; place < steps_.size(); ++place) {
    JobStep const& step = with_.job.steps[steps_[place]];
    io::StepRecord& record = records_[place];
    tallies_[place].finish(record);
    record.peak_bytes = peak_bytes;
    record.algorithm += fmt::format("; in batches of {}", chain_.batch);
    Totals const totals = tallies_[place].totals();
    auto& tensors = steps.emplace_back(io::BatchedStep{record, {}}).tensors;
    for (int output = 0; output < static_cast<int>(step.blueprint.outputs.size()); ++output) {
      Port port = step.blueprint.outputs[output];
      Shard values;
      if (port.sample_axis < 0) {
        if (is_gathered(with_.job, chain_, steps_[place], output))
          with_.runner.hold(steps_[place], output, shard_of_total(port, totals.at(port.name), rank));
        port.layout = on_first_rank(port.shape);
        values = shard_of_total(port, totals.at(port.name), rank);
      }
      if (step.keys.flag("save")) tensors.push_back(for_output(port, values));
    }
  }
  within(with_.job.steps[steps_.back()],
         [&] { with_.supervisor.run_uninterrupted([&] { with_.output.finish_batches(key_, steps); }); });
}

}  // namespace shardops::run
