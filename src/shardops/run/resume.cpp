#include "shardops/run/resume.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "shardops/deck/format.hpp"

namespace shardops::run {
namespace {

using Description = std::map<std::string, std::string>;

std::string fnv1a(std::string const& text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (char const c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

void describe_keys(deck::Keys const& keys, Description& description) {
  for (deck::Keys::Entry const& entry : keys.entries()) {
    if (auto const* const tables = std::get_if<std::vector<deck::Keys>>(&entry.value)) {
      for (deck::Keys const& table : *tables) describe_keys(table, description);
    } else if (!entry.is_default && keys.path(entry.name) != "name" &&
               !std::holds_alternative<TensorForm>(entry.value)) {
      description[keys.path(entry.name)] = deck::to_toml(entry.value);
    }
  }
}

/// Without its paths, so that a job can be moved together with its files.
std::string describe_source(Feed const& feed) {
  TensorForm form = feed.form;
  if (auto* const stored = std::get_if<StoredTensor>(&form.origin)) {
    stored->files = {""};
    stored->glob = true;
  }
  return deck::to_toml(form) + feed.source->fingerprint();
}

}  // namespace

std::vector<std::string> fingerprints(Job const& job) {
  std::vector<std::string> result;
  for (JobStep const& step : job.steps) {
    Description description{{"run.precision", name_of(job.precision)}};
    describe_keys(step.keys, description);
    for (std::size_t i = 0; i < step.feeds.size(); ++i) {
      Feed const& feed = step.feeds[i];
      description[step.blueprint.inputs[i].name] =
          feed.source ? describe_source(feed) : result[feed.step] + "/" + job.port_of(feed).name;
    }
    std::string text;
    for (auto const& [key, value] : description) text.append(key).append("=").append(value).append("\n");
    result.push_back(fnv1a(text));
  }
  return result;
}

std::vector<std::optional<io::StepRecord>> steps_to_keep(Job const& job, std::vector<std::string> const& fingerprints,
                                                         std::vector<io::StepRecord> const& earlier) {
  std::vector<std::optional<io::StepRecord>> kept(job.steps.size());
  std::vector<bool> needed_in_memory(job.steps.size());
  for (auto i = job.steps.size(); i-- > 0;) {
    JobStep const& step = job.steps[i];
    auto const record = std::find_if(earlier.begin(), earlier.end(), [&](io::StepRecord const& each) {
      return each.name == step.name && each.fingerprint == fingerprints[i];
    });
    if (record != earlier.end() && !needed_in_memory[i]) {
      kept[i] = *record;
      continue;
    }
    for (Feed const& feed : step.feeds) {
      if (!feed.source && !job.steps[feed.step].keys.flag("save")) needed_in_memory[feed.step] = true;
    }
  }
  return kept;
}

}  // namespace shardops::run
