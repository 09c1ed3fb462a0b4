#include "shardops/run/steps/step_cache.hpp"

#include <algorithm>

namespace shardops::run {
namespace {

/// Enough for months of four lengths, or for a full batch and three last ones.
constexpr int most_shapes_kept = 4;

/// The keys of a step of one name differ from file to file in their paths alone.
bool is_drafted_alike(JobStep const& a, JobStep const& b) {
  auto const same = [](Port const& x, Port const& y) { return x.name == y.name && x.shape == y.shape; };
  auto const& first = a.blueprint.inputs;
  auto const& second = b.blueprint.inputs;
  return a.batch == b.batch && a.workspace_bytes == b.workspace_bytes && a.piece_bytes == b.piece_bytes &&
         a.blueprint.decomposition == b.blueprint.decomposition &&
         std::equal(first.begin(), first.end(), second.begin(), second.end(), same);
}

/// Collective.
void inherit(Group const& group, LoadedStep const& from, LoadedStep& to) {
  to.tuning = from.tuning;
  to.kernel_name = from.kernel_name;
  for (Port const& port : to.step.blueprint.inputs) {
    auto const theirs = from.contents.find(port.name);
    if (theirs == from.contents.end() || theirs->second != to.contents.at(port.name)) continue;
    Shard const& shard = from.inputs[port.name];
    if (group.min(Index{shard.boxes == port.layout(group.rank())}) > 0) to.inputs.add(port.name, shard);
  }
}

double bytes_held_by(LoadedStep const& loaded, int rank) {
  Blueprint const& blueprint = loaded.step.blueprint;
  Index bytes = 0;
  for (Port const& port : blueprint.inputs) bytes += loaded.inputs[port.name].memory.size();
  for (Port const& port : blueprint.outputs) bytes += loaded.outputs[port.name].memory.size();
  return static_cast<double>(bytes) + blueprint.cost(rank).workspace_bytes;
}

}  // namespace

std::unique_ptr<LoadedStep> StepCache::take(Group const& group, JobStep const& step,
                                            std::map<std::string, std::string> contents) {
  auto const is_namesake = [&](auto const& kept) { return kept->step.name == step.name; };
  auto const match = std::find_if(kept_.begin(), kept_.end(), [&](auto const& kept) {
    return is_namesake(kept) && kept->contents == contents && is_drafted_alike(kept->step, step);
  });
  if (match != kept_.end()) {
    auto loaded = std::move(*match);
    kept_.erase(match);
    loaded->step = step;
    return loaded;
  }
  auto loaded = std::make_unique<LoadedStep>(LoadedStep{step, std::move(contents)});
  if (auto const newest = std::find_if(kept_.rbegin(), kept_.rend(), is_namesake); newest != kept_.rend())
    inherit(group, **newest, *loaded);
  int namesakes = 1;
  for (auto i = kept_.size(); i-- > 0;) {
    if (is_namesake(kept_[i]) && (kept_[i]->contents != loaded->contents || ++namesakes > most_shapes_kept))
      kept_.erase(kept_.begin() + static_cast<std::ptrdiff_t>(i));
  }
  return loaded;
}

void StepCache::put(std::unique_ptr<LoadedStep> loaded) { kept_.push_back(std::move(loaded)); }

void StepCache::trim(Group const& group, double bytes) {
  while (!kept_.empty()) {
    double held = 0;
    for (auto const& kept : kept_) held += bytes_held_by(*kept, group.rank());
    if (group.max(Index{held >= bytes}) == 0) return;
    kept_.pop_front();
  }
}

}  // namespace shardops::run
