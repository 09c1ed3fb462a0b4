// Makes a job fit its memory: by smaller workspaces, then by batches, and then by streaming what has no samples.

#include <fmt/format.h>

#include <algorithm>

#include "shardops/run/batch/chain.hpp"
#include "shardops/run/forecast.hpp"
#include "shardops/run/units.hpp"

namespace shardops::run {
namespace {

/// Batches this large keep a GPU busy, and its host has to pin as much.
constexpr double most_read_ahead_for_gpu = 0x1p31;
/// Shorter pieces cost more to open than to read, and longer ones only lengthen the wait for the first.
constexpr Index least_piece_bytes = Index{1} << 16;
constexpr double most_piece_bytes = 0x1p28;
/// With fewer samples to a pass over a train set, reading it from memory takes much of the time.
constexpr Index least_good_batch = 256;

/// Every rank of a job calls the same functions with the same results, or one process stands for them all.
class Fitter {
 public:
  Fitter(Job& job, Group const* group) : job_(job), group_(group) {}

  void together(FunctionRef<void()> work) const { group_ != nullptr ? group_->agree(work) : work(); }

  std::vector<Forecast> forecasts() const {
    std::vector<Forecast> result;
    Range const ranks = group_ != nullptr ? Range{group_->rank(), group_->rank() + 1} : Range{0, job_.ranks};
    together([&] { result = forecast(job_, ranks); });
    return result;
  }

  /// Where the workspace is what keeps a step from fitting.
  std::vector<Forecast> lower_workspaces() {
    // `check` first does what a few ranks call for, as a round over thousands takes time.
    for (Index const rank : {0, job_.ranks / 2, job_.ranks - 1}) {
      if (group_ == nullptr) lower_workspaces([&] { return forecast(job_, {rank, rank + 1}); });
    }
    return lower_workspaces([&] { return forecasts(); });
  }

  std::vector<Forecast> lower_workspaces(FunctionRef<std::vector<Forecast>()> needs) {
    for (;;) {
      auto result = needs();
      std::vector<Index> ranks_over(result.size());
      std::transform(result.begin(), result.end(), ranks_over.begin(), [&](Forecast const& step) {
        return step.memory_bytes > job_.memory_limit && step.memory_bytes - step.workspace_bytes < job_.memory_limit;
      });
      if (group_ != nullptr) group_->sum(ranks_over.data(), static_cast<Index>(ranks_over.size()));
      bool changed = false;
      for (std::size_t i = 0; i < job_.steps.size(); ++i) {
        if (ranks_over[i] > 0 && halve_workspace(job_.steps[i])) changed = true;
      }
      if (!changed) return result;
      for (Chain& chain : job_.chains) together([&] { set_batch(job_, chain, chain.batch); });
    }
  }

  bool is_over(Chain const& chain, std::vector<Forecast> const& steps) const {
    auto const over = [&](Forecast const& step) { return step.memory_bytes > job_.memory_limit; };
    return largest(std::any_of(steps.begin() + chain.first, steps.begin() + chain.end, over) ? 1 : 0) > 0;
  }

  void choose_batch(Chain& chain) {
    double const limit = -largest(-job_.memory_limit);
    Index const most = chain.samples - 1;
    Index const ranks = std::min<Index>(job_.ranks, most);
    // A sample for each rank is worth more than a large workspace.
    for (double const room = comfortable_share(limit);;) {
      Forecast const need = probe(chain, ranks);
      if (need.memory_bytes <= room || need.workspace_bytes <= room / 4 || !halve_workspaces(chain)) break;
    }
    // What does not depend on the batch, such as a train set, may leave no comfort to be had.
    double const least = probe(chain, 1).memory_bytes;
    double const room = std::max(comfortable_share(limit), least + (limit - least) / 4);
    auto const fits = [&](Index batch) {
      Forecast const need = probe(chain, batch);
      return need.memory_bytes <= room && (memory_is_host || need.read_ahead_bytes <= most_read_ahead_for_gpu);
    };
    // Ranks that have equally many samples send each other nothing.
    Index const unit = fits(ranks) ? ranks : 1;
    Range units{1, unit > 1 ? most / unit + 1 : ranks > 1 ? ranks : most + 1};
    while (units.size() > 1) {
      Index const middle = units.begin + units.size() / 2;
      (fits(middle * unit) ? units.begin : units.end) = middle;
    }
    for (Index batch = units.begin * unit;; batch -= std::max<Index>(batch / 8, 1)) {
      together([&] { set_batch(job_, chain, batch); });
      if (batch == 1 || least > limit || !is_over(chain, forecasts())) return;
    }
  }

  /// Starts afresh from the `drafted` steps, and chooses their workspaces and batches.
  std::vector<Forecast> fit(std::vector<JobStep> const& drafted) {
    job_.steps = drafted;
    bool const is_given = job_.deck.run.has("batch");
    for (Chain& chain : job_.chains) {
      together([&] { set_batch(job_, chain, is_given ? job_.deck.run.integer("batch") : 0); });
    }
    auto result = lower_workspaces();
    for (Chain& chain : job_.chains) {
      if (is_given || !is_over(chain, result)) continue;
      std::copy(drafted.begin() + chain.first, drafted.begin() + chain.end, job_.steps.begin() + chain.first);
      choose_batch(chain);
      result = lower_workspaces();
    }
    return result;
  }

  /// Drafts again, with pieces or with shorter ones, the steps that `fit` has left short of memory. False for none.
  bool shorten_pieces(std::vector<JobStep>& drafted, std::vector<Forecast> const& needs) const {
    bool changed = false;
    for (int index = 0; index < static_cast<int>(drafted.size()); ++index) {
      JobStep& step = drafted[index];
      if (!step.blueprint.can_stream) continue;
      double const room = comfortable_share(-largest(-job_.memory_limit));
      if (largest(needs_shorter_pieces(index, needs[index], room) ? 1 : 0) == 0) continue;
      auto const longest = static_cast<Index>(clamped(room / 4, 1.0, most_piece_bytes));
      step.piece_bytes = step.piece_bytes > 0 ? step.piece_bytes / 4 : longest;
      step.blueprint = draft_variant(job_, step, {step.workspace_bytes}).value_or(step.blueprint);
      changed = true;
    }
    return changed;
  }

 private:
  bool needs_shorter_pieces(int index, Forecast const& need, double room) const {
    Index const piece_bytes = job_.steps[index].piece_bytes;
    Chain const* const chosen = job_.deck.run.has("batch") ? nullptr : job_.batches_of(index);
    bool const is_over_limit = need.memory_bytes > job_.memory_limit;
    if (piece_bytes == 0) {
      return is_over_limit ||
             (chosen != nullptr && chosen->batch < least_good_batch && need.workspace_bytes > job_.memory_limit / 4);
    }
    // Long pieces save merges, but all are read again for each batch, so the samples have the first claim.
    bool const is_long = static_cast<double>(piece_bytes) > room / 8;
    if (is_long && piece_bytes >= 4 && (chosen != nullptr || need.memory_bytes > room)) return true;
    return is_over_limit && piece_bytes >= 4 * least_piece_bytes;
  }

  double largest(double value) const { return group_ != nullptr ? group_->max(value) : value; }

  /// The needs of a full batch, on a few ranks that stand for all, so that `check` is quick for thousands.
  Forecast probe(Chain& chain, Index batch) const {
    Forecast most;
    together([&] {
      chain.batch = batch;
      chain.full = draft_chain(job_, chain, batch);
      chain.last.clear();
      for (Index const rank : {0, job_.ranks / 2, job_.ranks - 1}) {
        Forecast const need = forecast(job_, {rank, rank + 1})[chain.first];
        if (need.memory_bytes >= most.memory_bytes) most = need;
      }
    });
    for (double* const bytes : {&most.memory_bytes, &most.workspace_bytes, &most.read_ahead_bytes})
      *bytes = largest(*bytes);
    return most;
  }

  /// False if the deck sets it, or it can be no smaller.
  bool halve_workspace(JobStep& step) const {
    constexpr Index below_every_default = Index{128} << 20;
    constexpr Index least = Index{4} << 20;
    Index const bytes = step.workspace_bytes > 0 ? step.workspace_bytes / 2 : below_every_default;
    if (job_.deck.run.has("workspace") || bytes < least) return false;
    auto blueprint = draft_variant(job_, step, {bytes});
    if (!blueprint) return false;
    step.workspace_bytes = bytes;
    step.blueprint = std::move(*blueprint);
    step.blueprint.warnings.push_back(
        fmt::format("the workspace is lowered to {} to fit in memory, which may cost time",
                    format_bytes(static_cast<double>(bytes))));
    return true;
  }

  bool halve_workspaces(Chain const& chain) const {
    bool changed = false;
    for (int step = chain.first; step < chain.end; ++step) changed = halve_workspace(job_.steps[step]) || changed;
    return changed;
  }

  Job& job_;
  Group const* group_;
};

void require_fits(Job const& job, std::vector<Forecast> const& forecasts, MemoryLimit const& limit) {
  for (int step = 0; step < static_cast<int>(job.steps.size()); ++step) {
    if (forecasts[step].memory_bytes <= limit.bytes) continue;
    Chain const* const chain = job.batches_of(step);
    bool const can_lower = job.deck.run.has("batch") && job.steps[step].chain >= 0 && job.deck.run.integer("batch") > 1;
    auto const& cure = job.steps[step].blueprint.cure_for_memory;
    throw job.steps[step].locate(InputError(fmt::format(
        "a rank needs {} of memory{}, over the limit of {} ({}): {}use more {} run.memory_limit{}",
        format_bytes(forecasts[step].memory_bytes),
        chain != nullptr ? fmt::format(" in batches of {}", chain->batch) : "", format_bytes(limit.bytes), limit.reason,
        can_lower ? "lower run.batch, " : "", job.deck.run.has("memory_limit") ? "ranks, or raise" : "nodes, or set",
        cure ? ". " + cure(limit.bytes) : "")));
  }
}

}  // namespace

double comfortable_share(double limit) {
  constexpr double uncounted = 0x1p26;
  return std::min(0.8 * limit, std::max(limit - uncounted, limit / 2));
}

void choose_batch(Job& job, Chain& chain, Group const* group) { Fitter(job, group).choose_batch(chain); }

std::vector<Forecast> fit_job(Job& job, MemoryLimit const& machine, Group const* group) {
  bool const set = job.deck.run.has("memory_limit");
  MemoryLimit const limit = set ? MemoryLimit{job.deck.run.real("memory_limit"), "run.memory_limit"} : machine;
  job.memory_limit = machine.is_gpu ? std::min(limit.bytes, machine.bytes) : limit.bytes;

  Fitter fitter(job, group);
  std::vector<JobStep> drafted = job.steps;
  auto forecasts = fitter.fit(drafted);
  while (fitter.shorten_pieces(drafted, forecasts)) forecasts = fitter.fit(drafted);
  fitter.together([&] { require_fits(job, forecasts, limit); });
  bool const is_given = job.deck.run.has("batch");
  for (Chain const& chain : job.chains) {
    if (is_given || chain.batch == 0) continue;
    job.steps[chain.first].blueprint.warnings.push_back(fmt::format(
        "its {} samples do not fit in memory at once, and go through {} in batches of {}", chain.samples,
        chain.end - chain.first > 1 ? "the steps up to " + job.steps[chain.end - 1].name : "it", chain.batch));
  }
  return forecasts;
}

}  // namespace shardops::run
