#include "shardops/run/executor.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "shardops/io/write/disk.hpp"
#include "shardops/run/forecast.hpp"
#include "shardops/run/report.hpp"
#include "shardops/run/resume.hpp"
#include "shardops/run/shard_io.hpp"

namespace shardops::run {

Executor::Executor(Job& job, Comm const& comm, Supervisor& supervisor, StepCache& cache)
    : job_(job),
      comm_(comm),
      supervisor_(supervisor),
      output_(comm, job.output(), job.deck.run.text("output_layout") == "per_rank",
              {version(), job.deck.resolved(), Space::name()}),
      meter_(comm.rank() == 0),
      runner_(job, comm, supervisor, meter_, cache, output_.working_path()),
      reader_(comm.rank()),
      kept_(job.steps.size()) {
  supervisor_.on_halt([this](ExitCode code) {
    FileThread::freeze();
    return salvage(code);
  });
}

Executor::~Executor() { supervisor_.on_halt(nullptr); }

std::string Executor::salvage(ExitCode code) {
  meter_.clear();
  Index const samples = output_.unfinished_samples();
  auto const file = code == stopped && output_.publish() ? job_.output() : output_.salvage();
  std::string places = file ? "the finished steps are in " + *file : "";
  if (samples > 0) {
    places += fmt::format("{}the batches up to sample {} {}in {}", file ? ", " : "", samples - 1, file ? "" : "are ",
                          output_.working_path());
  }
  if (!places.empty()) return fmt::format("; {}, and run.resume=true goes on from them", places);
  return code == stopped && job_.deck.file.empty() ? "; no step had finished" : "";
}

void Executor::run() {
  runner_.find_fingerprints();
  bool const has_work = resume();
  ResultTable const table(job_, comm_);
  table.print_head();
  for (int first = 0; first < static_cast<int>(job_.steps.size());) {
    Chain const* const chain = job_.batches_of(first);
    int const end = chain != nullptr ? chain->end : first + 1;
    std::vector<io::StepRecord> made;
    if (std::count(kept_.begin() + first, kept_.begin() + end, std::nullopt) > 0) {
      try {
        made = chain != nullptr ? prepare_run(*chain).run() : std::vector{run_step(first)};
      } catch (InputError const&) {
        reader_.clear();
        throw;
      }
    }
    for (auto next = made.begin(); first < end; ++first) {
      runner_.release_read_by(first);
      auto const& kept = kept_[first];
      table.print_row(job_.steps[first], kept ? *kept : *next++, kept.has_value());
    }
  }
  auto const publish = [&] { on_first_rank_of(comm_, [&] { output_.publish(); }); };
  if (has_work) job_.deck.file.empty() ? supervisor_.finish(publish) : supervisor_.run_uninterrupted(publish);
  table.print_foot(has_work);
}

ChainRun Executor::prepare_run(Chain const& chain) {
  std::vector<int> steps;
  for (int step = chain.first; step < chain.end; ++step) {
    if (!kept_[step]) steps.push_back(step);
  }
  return {{job_, comm_, supervisor_, meter_, output_, runner_, reader_}, chain, steps};
}

bool Executor::resume() {
  if (!job_.deck.run.flag("resume")) return true;
  auto earlier = output_.earlier_steps();
  auto const& fingerprints = runner_.fingerprints();
  on_first_rank_of(comm_, [&] { renew_fingerprints(job_, fingerprints, output_.earlier_decks(), earlier); });
  for (io::StepRecord& record : earlier) record.fingerprint = comm_.broadcast(record.fingerprint, 0);
  kept_ = steps_to_keep(job_, fingerprints, earlier);
  std::map<std::string, std::string> by_name;
  for (auto const& record : kept_) {
    if (record) by_name[record->name] = record->fingerprint;
  }
  bool const has_all = by_name.size() == kept_.size() && earlier.size() == kept_.size();
  if (has_all && !job_.deck.file.empty() &&
      comm_.max(Index{comm_.rank() == 0 && io::exists(output_.working_path())}) == 0) {
    return false;
  }

  std::map<int, std::string> keys_by_chain;
  std::vector<std::string> keys;
  for (int chain = 0; chain < static_cast<int>(job_.chains.size()); ++chain) {
    ChainRun const chain_run = prepare_run(job_.chains[chain]);
    if (chain_run.can_resume()) keys_by_chain[chain] = keys.emplace_back(chain_run.key());
  }
  output_.keep(by_name, keys);
  if (comm_.max(output_.unfinished_samples()) == 0) return true;
  for (auto const& [number, key] : keys_by_chain) {
    Chain& chain = job_.chains[number];
    if (chain.batch == 0 && output_.kept_batches(key).samples > 0) choose_batch(job_, chain, &comm_);
  }
  return true;
}

io::StepRecord Executor::run_step(int index) {
  JobStep const& step = job_.steps[index];
  Region const region(("shardops::step::" + step.name).c_str());
  supervisor_.stop_if_asked();
  auto loaded = runner_.take(step);
  runner_.make_room_for(index);
  meter_.begin(step.name, "reading");
  within(step, [&] {
    for (std::size_t i = 0; i < step.feeds.size(); ++i) runner_.load(*loaded, i);
    runner_.release_read_by(index);
    runner_.allocate_outputs(*loaded);
  });

  double const setup_seconds = runner_.build(*loaded);
  meter_.begin(step.name, "running", runner_.runs());
  io::StepRecord record = runner_.run(*loaded);
  record.setup_seconds = setup_seconds;
  record.sent_bytes = comm_.max(record.sent_bytes);
  runner_.describe(index, *loaded, record);
  Shards const outputs = loaded->outputs;
  if (!job_.deck.file.empty()) runner_.put_back(std::move(loaded));
  loaded.reset();
  within(step, [&] { save(step, record, outputs); });
  for (int i = 0; i < static_cast<int>(step.last_reader.size()); ++i) {
    if (step.last_reader[i] >= 0) runner_.hold(index, i, outputs[step.blueprint.outputs[i].name]);
  }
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
