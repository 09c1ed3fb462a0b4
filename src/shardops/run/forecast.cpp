#include "shardops/run/forecast.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "shardops/run/redistribute.hpp"
#include "shardops/run/units.hpp"

namespace shardops::run {
namespace {

double bytes_of(std::vector<Box> const& boxes, Element element) {
  return static_cast<double>(volume(boxes)) * static_cast<double>(size_of(element));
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
      if (step.feeds[i].source) continue;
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

/// False if the deck sets it, or it can be no smaller.
bool halve_workspace(Job const& job, JobStep& step) {
  constexpr Index below_every_default = Index{128} << 20;
  constexpr Index least = Index{4} << 20;
  Index const bytes = step.workspace_bytes > 0 ? step.workspace_bytes / 2 : below_every_default;
  if (job.deck.run.has("workspace") || bytes < least) return false;
  auto blueprint = draft_variant(job, step, {bytes});
  if (!blueprint) return false;
  step.workspace_bytes = bytes;
  step.blueprint = std::move(*blueprint);
  step.blueprint.warnings.push_back(fmt::format("the workspace is lowered to {} to fit in memory, which may cost time",
                                                format_bytes(static_cast<double>(bytes))));
  return true;
}

void require_fits(Job const& job, std::vector<Forecast> const& forecasts, MemoryLimit const& limit) {
  for (std::size_t step = 0; step < job.steps.size(); ++step) {
    if (forecasts[step].memory_bytes <= limit.bytes) continue;
    throw job.steps[step].locate(
        InputError(fmt::format("a rank needs {} of memory, over the limit of {} ({}): use more {} run.memory_limit",
                               format_bytes(forecasts[step].memory_bytes), format_bytes(limit.bytes), limit.reason,
                               job.deck.run.has("memory_limit") ? "ranks, or raise" : "nodes, or set")));
  }
}

}  // namespace

std::vector<Forecast> forecast(Job const& job, Range ranks) {
  std::vector<Forecast> forecasts(job.steps.size());
  for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
    RankTally tally(job, static_cast<int>(rank));
    for (std::size_t step = 0; step < job.steps.size(); ++step) {
      try {
        tally.add_step(static_cast<int>(step), forecasts[step]);
      } catch (InputError const& error) {
        throw job.steps[step].locate(error);
      }
    }
  }
  return forecasts;
}

std::vector<Forecast> fit_job(Job& job, MemoryLimit const& machine, Group const* group) {
  auto const together = [&](FunctionRef<void()> work) { group != nullptr ? group->agree(work) : work(); };
  Range const ranks = group != nullptr ? Range{group->rank(), group->rank() + 1} : Range{0, job.ranks};
  bool const set = job.deck.run.has("memory_limit");
  MemoryLimit const limit = set ? MemoryLimit{job.deck.run.real("memory_limit"), "run.memory_limit"} : machine;
  job.memory_limit = machine.is_gpu ? std::min(limit.bytes, machine.bytes) : limit.bytes;

  std::vector<Forecast> forecasts;
  for (bool changed = true; changed;) {
    together([&] { forecasts = forecast(job, ranks); });
    std::vector<Index> ranks_over(forecasts.size());
    std::transform(forecasts.begin(), forecasts.end(), ranks_over.begin(), [&](Forecast const& step) {
      return step.memory_bytes > job.memory_limit && step.memory_bytes - step.workspace_bytes < job.memory_limit;
    });
    if (group != nullptr) group->sum(ranks_over.data(), static_cast<Index>(ranks_over.size()));
    changed = false;
    for (std::size_t i = 0; i < job.steps.size(); ++i) {
      if (ranks_over[i] > 0 && halve_workspace(job, job.steps[i])) changed = true;
    }
  }
  together([&] { require_fits(job, forecasts, limit); });
  return forecasts;
}

}  // namespace shardops::run
