#include "shardops/run/trials/tuner.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "shardops/run/units.hpp"

namespace shardops::run {
namespace {

/// A prime, so that no side of a tensor is in step with it.
constexpr Index tuning_buckets = 65521;

/// Cuts the axes along which the work repeats, so that channels, features and filters still choose the same paths.
/// The sides of a sphere stay, as psi depends on them.
Shape part_of(Shape shape, std::vector<std::string> const& axes) {
  for (std::size_t i = 0; i < axes.size(); ++i) {
    auto const cut = [&](Index parts, Index least) {
      shape[i] = greater(ceil_div(shape[i], parts), lesser(shape[i], least));
    };
    if (axes[i] == "B") cut(8, 1);
    if (axes[i] == "N" || axes[i] == "Q" || axes[i] == "rows") cut(8, 512);
    if (axes[i] == "T") cut(4, 4);
    if ((axes[i] == "H" || axes[i] == "W") && axes.size() == 5) cut(4, 32);
  }
  return shape;
}

/// The first values of the step's own shards, as those of smaller tensors. One that has too few is left out.
Shards first_values(Shards const& shards, std::vector<Port> const& ports, int rank) {
  Shards result;
  for (Port const& port : ports) {
    Shard const& all = shards[port.name];
    if (volume(port.layout(rank)) <= all.size()) result.add(port.name, {port.element, port.layout(rank), all.memory});
  }
  return result;
}

/// The worst of all ranks counts.
enum class Fit { fits, too_large, other_split, does_not_apply };

/// Collective. Whether the blueprint can run on the trial's shards.
Fit fit_of(Trial const& trial, std::optional<Blueprint> const& blueprint, double room) {
  int const rank = trial.comm.rank();
  auto const hold = [&](Shards const& shards, std::vector<Port> const& ports) {
    return std::all_of(ports.begin(), ports.end(),
                       [&](Port const& port) { return port.layout(rank) == shards[port.name].boxes; });
  };
  auto const own = [&] {
    if (!blueprint) return Fit::does_not_apply;
    if (!hold(trial.inputs, blueprint->inputs) || !hold(trial.outputs, blueprint->outputs)) return Fit::other_split;
    try {
      return blueprint->cost(rank).workspace_bytes <= room ? Fit::fits : Fit::too_large;
    } catch (InputError const&) {
      return Fit::does_not_apply;
    }
  };
  return static_cast<Fit>(trial.comm.max(static_cast<Index>(own())));
}

struct Measurement {
  double seconds;
  /// One for each output.
  std::vector<Sketch> sketches;
};

/// Collective. A first run may load code, so it counts only if it is too long for that to matter.
std::optional<Measurement> measure(Trial const& trial, Blueprint const& blueprint) {
  auto const first = trial.first_run(blueprint);
  if (!first) return std::nullopt;
  Measurement result{*first, {}};
  double spent = 0;
  for (int runs = 0; *first < 5 && runs < 5 && spent < 0.1; ++runs) {
    double const seconds = timed(trial.comm, [&] { trial.plan.run(Space()); });
    result.seconds = std::min(result.seconds, seconds);
    spent += seconds;
  }
  trial.plan = {};
  for (Port const& port : blueprint.outputs)
    result.sketches.push_back(sketch_of(trial.outputs[port.name], tuning_buckets));
  return result;
}

/// A candidate that applies.
struct Entrant {
  Candidate const* candidate;
  /// Why it is out, if it is.
  std::string out{};
  std::optional<Measurement> part{};
  std::optional<Measurement> whole{};
};

class Tuner {
 public:
  // Both of two kernels are off, and on real data terms cancel, hence the margin.
  Tuner(Trial const& trial, double room, double bound) : trial_(trial), room_(room), tolerance_(5 * bound) {}

  Tuning run(std::vector<Candidate> const& candidates) {
    constexpr char const* reasons[] = {"", "over the memory limit", "needs another split"};
    for (Candidate const& candidate : candidates) {
      Fit const fit = fit_of(trial_, candidate.whole, room_);
      if (fit != Fit::does_not_apply) entrants_.push_back({&candidate, reasons[static_cast<int>(fit)]});
    }
    if (remaining().size() > 1) {
      run_parts();
      drop_dissenters(&Entrant::part);
      run_wholes();
      drop_dissenters(&Entrant::whole);
    }
    trial_.plan = {};
    return verdict();
  }

 private:
  std::vector<Entrant*> remaining() {
    std::vector<Entrant*> found;
    for (Entrant& entrant : entrants_) {
      if (entrant.out.empty()) found.push_back(&entrant);
    }
    return found;
  }

  static std::optional<Measurement> measure_as(Entrant const& entrant, Trial const& trial, Blueprint const& blueprint) {
    try {
      return measure(trial, blueprint);
    } catch (RunError const& error) {
      throw RunError(fmt::format("tuning kernel {}: {}", entrant.candidate->name, error.what()));
    }
  }

  /// All on the shards that the first of them asks for, so that their results can be compared.
  void run_parts() {
    std::optional<Shards> inputs;
    Shards outputs;
    for (Entrant* const entrant : remaining()) {
      auto const& part = entrant->candidate->part;
      if (trial_.comm.min(Index{part.has_value()}) == 0 || !part) continue;
      if (!inputs) {
        inputs = first_values(trial_.inputs, part->inputs, trial_.comm.rank());
        outputs = first_values(trial_.outputs, part->outputs, trial_.comm.rank());
      }
      Trial const trial{trial_.comm, *inputs, outputs, trial_.plan};
      try {
        if (fit_of(trial, part, room_) == Fit::fits) entrant->part = measure_as(*entrant, trial, *part);
      } catch (InputError const&) {
        // If the data is at fault, the whole step says so, and names the right row.
        entrant->part.reset();
      }
      trial_.plan = {};
    }
  }

  /// The most promising first. Its two times tell what the others' parts mean for the whole.
  void run_wholes() {
    auto order = remaining();
    auto const part_seconds = [](Entrant const* entrant) { return entrant->part ? entrant->part->seconds : 0; };
    std::stable_sort(order.begin(), order.end(),
                     [&](Entrant const* a, Entrant const* b) { return part_seconds(a) < part_seconds(b); });
    double best = std::numeric_limits<double>::infinity();
    double whole_per_part = 0;
    for (Entrant* const entrant : order) {
      double const estimate = whole_per_part * part_seconds(entrant);
      if (estimate > std::max(4 * best, 0.2)) {
        entrant->out = "about " + format_seconds(estimate);
        continue;
      }
      entrant->whole = measure_as(*entrant, trial_, *entrant->candidate->whole);
      if (!entrant->whole) {
        entrant->out = "does not apply";
        continue;
      }
      best = std::min(best, entrant->whole->seconds);
      if (whole_per_part == 0 && part_seconds(entrant) > 0)
        whole_per_part = entrant->whole->seconds / part_seconds(entrant);
    }
  }

  double distance(Measurement const& a, Measurement const& b) const {
    double error = 0;
    for (std::size_t i = 0; i < a.sketches.size(); ++i)
      error = std::max(error, error_of(trial_.comm, a.sketches[i], b.sketches[i]));
    return error;
  }

  /// Trusts the kernel that most others agree with. Of equals that is the last, as a list ends with its plainest.
  void drop_dissenters(std::optional<Measurement> Entrant::*stage) {
    std::vector<Entrant*> voters;
    for (Entrant* const entrant : remaining()) {
      if (entrant->*stage) voters.push_back(entrant);
    }
    Entrant const* trusted = nullptr;
    std::ptrdiff_t most = 0;
    for (Entrant const* const entrant : voters) {
      auto const votes = std::count_if(voters.begin(), voters.end(), [&](Entrant const* voter) {
        return distance(*(voter->*stage), *(entrant->*stage)) <= tolerance_;
      });
      if (votes >= most) trusted = entrant;
      most = std::max(most, votes);
    }
    for (Entrant* const entrant : voters) {
      double const error = distance(*(entrant->*stage), *(trusted->*stage));
      if (error <= tolerance_) continue;
      entrant->out = "disagrees";
      warnings_.push_back(
          fmt::format("kernel {} is dropped, as it differs from {} by {:.1e}, where {:.0e} is allowed: run "
                      "`shardops selftest` to see whether one is wrong",
                      entrant->candidate->name, trusted->candidate->name, error, tolerance_));
    }
  }

  Tuning verdict() {
    auto const sound = remaining();
    if (sound.empty()) return {};
    // There is only one unless all have been timed.
    Entrant const* const fastest =
        *std::min_element(sound.begin(), sound.end(),
                          [](Entrant const* a, Entrant const* b) { return a->whole->seconds < b->whole->seconds; });
    std::vector<std::string> fates;
    for (Entrant const& entrant : entrants_) {
      std::string const time = entrant.whole ? format_seconds(entrant.whole->seconds) : "has no rival";
      fates.push_back(entrant.candidate->name + " " + (entrant.out.empty() ? time : entrant.out));
    }
    return {fastest->candidate->whole,
            fmt::format("kernel_name = \"{}\"  # {}", fastest->candidate->name, fmt::join(fates, ", ")), warnings_,
            fastest->candidate->name};
  }

  Trial const& trial_;
  double room_;
  double tolerance_;
  std::vector<Entrant> entrants_;
  std::vector<std::string> warnings_;
};

}  // namespace

std::vector<Candidate> candidates_for(Job const& job, JobStep const& step) {
  std::vector<Candidate> candidates;
  for (std::string const& name : kernels_of(step.op)) {
    if (form_of(name) != job.kernel) continue;
    Candidate candidate{name, draft_variant(job, step, {step.workspace_bytes, name})};
    if (candidate.whole) candidate.part = draft_variant(job, step, {step.workspace_bytes, name, part_of});
    if (candidate.part && 2 * candidate.part->flops >= step.blueprint.flops) candidate.part.reset();
    candidates.push_back(std::move(candidate));
  }
  return candidates;
}

Tuning tune(Trial const& trial, std::vector<Candidate> const& candidates, double room, double bound) {
  return Tuner(trial, room, bound).run(candidates);
}

}  // namespace shardops::run
