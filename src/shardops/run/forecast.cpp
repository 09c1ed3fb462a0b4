#include "shardops/run/forecast.hpp"

#include <algorithm>

#include "shardops/run/batch/chain.hpp"
#include "shardops/run/redistribute.hpp"

namespace shardops::run {
namespace {

double bytes_of(std::vector<Box> const& boxes, Element element) {
  return static_cast<double>(volume(boxes)) * static_cast<double>(size_of(element));
}

/// What each of the chain's `steps`, drafted for a batch, needs on one rank for that batch. All hold their memory at
/// once.
std::vector<Forecast> forecast_batch(Job const& job, Chain const& chain, std::vector<JobStep> const& steps, int rank) {
  std::vector<Forecast> forecasts(steps.size());
  Forecast all;
  double buffers = 0;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    JobStep const& step = steps[index];
    for (std::size_t i = 0; i < step.feeds.size(); ++i) {
      Feed const& feed = step.feeds[i];
      Port const& input = step.blueprint.inputs[i];
      double const bytes = bytes_of(input.layout(rank), input.element);
      all.memory_bytes += bytes;
      bool const is_within = feed.step >= chain.first;
      if (!is_within && !is_held(job, feed)) {
        if (input.sample_axis >= 0) all.read_ahead_bytes += bytes;
        continue;
      }
      Port const& from = is_within ? steps[feed.step - chain.first].blueprint.outputs[feed.output] : job.port_of(feed);
      Move const move = forecast_move(from, input, rank);
      if (input.sample_axis >= 0) forecasts[index].received_bytes += move.received_bytes;
      if (is_within) all.memory_bytes -= move.shared_bytes;
      buffers = std::max(buffers, move.buffer_bytes);
    }
    for (Port const& output : step.blueprint.outputs) all.memory_bytes += bytes_of(output.layout(rank), output.element);
    Cost const cost = step.blueprint.cost(rank);
    all.workspace_bytes += cost.workspace_bytes;
    forecasts[index].sent_bytes = cost.sent_bytes;
    forecasts[index].sent_is_bound = cost.sent_is_bound;
  }
  for (Forecast& step : forecasts) {
    step.memory_bytes = all.memory_bytes + all.workspace_bytes + buffers + (memory_is_host ? all.read_ahead_bytes : 0);
    step.workspace_bytes = all.workspace_bytes;
    step.read_ahead_bytes = all.read_ahead_bytes;
  }
  return forecasts;
}

/// Follows one rank through the job, as the executor will.
class RankTally {
 public:
  RankTally(Job const& job, int rank) : job_(job), rank_(rank) {}

  void add_step(int index, Forecast& most) {
    JobStep const& step = job_.steps[index];
    double inputs = 0;
    double shared = 0;
    double received = 0;
    double buffers = 0;
    for (std::size_t i = 0; i < step.feeds.size(); ++i) {
      Port const& input = step.blueprint.inputs[i];
      inputs += bytes_of(input.layout(rank_), input.element);
      if (!is_held(job_, step.feeds[i])) continue;
      Move const move = forecast_move(job_.port_of(step.feeds[i]), input, rank_);
      received += move.received_bytes;
      buffers = std::max(buffers, move.buffer_bytes);
      shared += move.shared_bytes;
    }
    double const while_loading = held_ + inputs - shared + buffers;
    release_read_last_by(index);

    double outputs = 0;
    double const held_before = held_;
    for (std::size_t i = 0; i < step.blueprint.outputs.size(); ++i) {
      Port const& output = step.blueprint.outputs[i];
      double const bytes = bytes_of(output.layout(rank_), output.element);
      outputs += bytes;
      if (step.last_reader[i] >= 0) hold(step.last_reader[i], bytes);
    }
    Cost const cost = step.blueprint.cost(rank_);
    most.memory_bytes =
        std::max({most.memory_bytes, while_loading, held_before + inputs + outputs + cost.workspace_bytes});
    most.workspace_bytes = std::max(most.workspace_bytes, cost.workspace_bytes);
    most.sent_bytes = std::max(most.sent_bytes, cost.sent_bytes);
    most.sent_is_bound = most.sent_is_bound || cost.sent_is_bound;
    most.received_bytes = std::max(most.received_bytes, received);
  }

  void add_chain(Chain const& chain, std::vector<Forecast>& most) {
    for (int index = chain.first; index < chain.end; ++index) {
      JobStep const& step = job_.steps[index];
      for (int output = 0; output < static_cast<int>(step.last_reader.size()); ++output) {
        if (!is_gathered(job_, chain, index, output)) continue;
        Port const& port = step.blueprint.outputs[output];
        hold(step.last_reader[output], bytes_of(port.layout(rank_), port.element));
      }
    }
    auto const full = forecast_batch(job_, chain, chain.full, rank_);
    auto const last =
        chain.last.empty() ? std::vector<Forecast>(full.size()) : forecast_batch(job_, chain, chain.last, rank_);
    Index const full_batches = chain.samples / chain.batch;
    auto const count = static_cast<double>(full_batches);
    for (std::size_t i = 0; i < full.size(); ++i) {
      Forecast& step = most[chain.first + i];
      step.memory_bytes = std::max(step.memory_bytes, held_ + std::max(full[i].memory_bytes, last[i].memory_bytes));
      step.workspace_bytes = std::max({step.workspace_bytes, full[i].workspace_bytes, last[i].workspace_bytes});
      step.sent_bytes = std::max(step.sent_bytes, count * full[i].sent_bytes + last[i].sent_bytes);
      step.sent_is_bound = step.sent_is_bound || full[i].sent_is_bound || last[i].sent_is_bound;
      step.received_bytes = std::max(step.received_bytes, count * full[i].received_bytes + last[i].received_bytes);
      step.read_ahead_bytes = std::max(step.read_ahead_bytes, full[i].read_ahead_bytes);
    }
    for (int index = chain.first; index < chain.end; ++index) release_read_last_by(index);
  }

 private:
  void hold(int until, double bytes) {
    held_until_[until] += bytes;
    held_ += bytes;
  }

  void release_read_last_by(int index) { held_ -= held_until_[index]; }

  Job const& job_;
  int rank_;
  double held_ = 0;
  std::vector<double> held_until_ = std::vector<double>(job_.steps.size());
};

}  // namespace

std::vector<Forecast> forecast(Job const& job, Range ranks) {
  std::vector<Forecast> forecasts(job.steps.size());
  for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
    RankTally tally(job, static_cast<int>(rank));
    for (std::size_t step = 0; step < job.steps.size(); ++step) {
      try {
        Chain const* const chain = job.batches_of(static_cast<int>(step));
        if (chain == nullptr) tally.add_step(static_cast<int>(step), forecasts[step]);
        if (chain != nullptr && static_cast<int>(step) == chain->first) tally.add_chain(*chain, forecasts);
      } catch (InputError const& error) {
        throw job.steps[step].locate(error);
      }
    }
  }
  return forecasts;
}

}  // namespace shardops::run
