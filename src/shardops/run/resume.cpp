#include "shardops/run/resume.hpp"

#include <fmt/format.h>

#include <map>

#include "shardops/deck/format.hpp"
#include "shardops/io/read/file_stamps.hpp"

namespace shardops::run {
namespace {

using Description = std::map<std::string, std::string>;

/// Tells a fingerprint from one of release 0.1.0.
constexpr char const* recipe_mark = "2-";

/// Visits the keys of a step and of its nested tables, with their paths.
void for_each_key(deck::Keys const& keys, FunctionRef<void(std::string const&, deck::Keys::Entry const&)> visit) {
  for (deck::Keys::Entry const& entry : keys.entries()) {
    if (auto const* const tables = std::get_if<std::vector<deck::Keys>>(&entry.value)) {
      for (deck::Keys const& table : *tables) for_each_key(table, visit);
    } else if (keys.path(entry.name) != "name") {
      visit(keys.path(entry.name), entry);
    }
  }
}

/// Layers are known by their positions, and not by their names.
void number_layers(std::vector<deck::Keys> const& layers, Description& description) {
  std::map<std::string, std::size_t> positions{{"z", 0}};
  for (std::size_t i = 0; i < layers.size(); ++i) {
    deck::Keys const& layer = layers[i];
    description[layer.path("input")] = std::to_string(i);
    for (char const* const key : {"input", "other"}) {
      if (layer.has(key)) description[layer.path(key)] = std::to_string(positions[layer.text(key)]);
    }
    if (layer.has("name")) positions[layer.text("name")] = i + 1;
    description.erase(layer.path("name"));
  }
}

/// All keys but the tensors, without what a schema's default, the other keys or the shape of `x` imply.
Description describe_values(deck::Keys const& keys, Shape const& x) {
  Description description;
  for_each_key(keys, [&](std::string const& path, deck::Keys::Entry const& entry) {
    if (!entry.normal_form.empty() && !std::holds_alternative<TensorForm>(entry.value))
      description[path] = entry.normal_form;
  });
  if (keys.has("layer")) number_layers(keys.tables("layer"), description);
  if (keys.has("out_shape") && x.size() == 4 && keys.integers("out_shape") == Shape{x[2], x[3]})
    description.erase("out_shape");
  if (keys.has("kernel_shape") && keys.integers("kernel_shape").size() == 2) {
    auto const [n, m] = keys.sides<2>("kernel_shape");
    if (m == (keys.text("basis") == "piecewise_linear" ? 1 : n)) description["kernel_shape"] = to_string(Shape{n});
  }
  return description;
}

/// The keys as release 0.1.0 described them. A tensor has no paths, so that a job can be moved with its files.
Description describe_spelling(deck::Keys const& keys) {
  Description description;
  for_each_key(keys, [&](std::string const& path, deck::Keys::Entry entry) {
    auto* const form = std::get_if<TensorForm>(&entry.value);
    if (auto* const stored = form != nullptr ? std::get_if<StoredTensor>(&form->origin) : nullptr) {
      stored->files = {""};
      stored->glob = true;
    }
    if (!entry.is_default) description[path] = deck::to_toml(entry.value);
  });
  return description;
}

/// The FNV-1a hash of each step's description, with its precision and inputs added.
std::vector<std::string> hash_steps(Job const& job, FunctionRef<Description(JobStep const&)> describe) {
  std::vector<std::string> result;
  for (JobStep const& step : job.steps) {
    Description description = describe(step);
    description["run.precision"] = name_of(job.precision);
    if (step.allows_tf32) description["run.tf32"] = "true";
    if (!step.blueprint.files.empty()) description["files"] = own_files_fingerprint(step);
    for (std::size_t i = 0; i < step.feeds.size(); ++i) {
      Feed const& feed = step.feeds[i];
      std::string& text = description[step.blueprint.inputs[i].name];
      if (feed.source) {
        text += feed.source->fingerprint();
      } else {
        text = fmt::format("{}/{}", result[feed.step], job.port_of(feed).name);
      }
    }
    std::string text;
    for (auto const& [key, value] : description) text.append(key).append("=").append(value).append("\n");
    std::uint64_t hash = 0xcbf29ce484222325;
    for (char const c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
    result.push_back(fmt::format("{:016x}", hash));
  }
  return result;
}

Shape const& first_shape(JobStep const& step) { return step.blueprint.inputs.at(0).shape; }

/// None if the text is no deck.
std::map<std::string, deck::Keys> steps_of_deck(std::string const& text) {
  std::map<std::string, deck::Keys> steps;
  try {
    for (deck::Step& step : deck::parse_deck(text, "deck", {}, operator_schemas()).steps)
      steps[step.name] = std::move(step.keys);
    return steps;
  } catch (InputError const&) {
    return {};
  }
}

}  // namespace

std::string own_files_fingerprint(JobStep const& step) {
  io::FileStamps stamps;
  for (std::string const& file : step.blueprint.files) stamps.add_part(file, {});
  return step.blueprint.files.empty() ? "" : stamps.fingerprint("");
}

std::vector<std::string> fingerprints(Job const& job) {
  auto result = hash_steps(job, [](JobStep const& step) { return describe_values(step.keys, first_shape(step)); });
  for (std::string& hash : result) hash.insert(0, recipe_mark);
  return result;
}

void renew_fingerprints(Job const& job, std::vector<std::string> const& current, std::vector<std::string> const& decks,
                        std::vector<io::StepRecord>& records) {
  std::map<std::string, io::StepRecord*> old;
  for (io::StepRecord& record : records) {
    if (record.fingerprint.rfind(recipe_mark, 0) != 0) old[record.name] = &record;
  }
  if (old.empty()) return;
  auto const renew = [&](std::map<std::string, deck::Keys> const& spellings) {
    // A source's fingerprint has its options too, so another spelling of a tensor matches only if it means the same.
    auto const hashes = hash_steps(job, [&](JobStep const& step) {
      auto const then = spellings.find(step.name);
      bool const is_same = then != spellings.end() && describe_values(then->second, first_shape(step)) ==
                                                          describe_values(step.keys, first_shape(step));
      return describe_spelling(is_same ? then->second : step.keys);
    });
    for (std::size_t i = 0; i < hashes.size(); ++i) {
      auto const record = old.find(job.steps[i].name);
      if (record != old.end() && record->second->fingerprint == hashes[i]) record->second->fingerprint = current[i];
    }
  };
  renew({});
  for (std::string const& text : decks) renew(steps_of_deck(text));
}

std::vector<std::optional<io::StepRecord>> steps_to_keep(Job const& job, std::vector<std::string> const& fingerprints,
                                                         std::vector<io::StepRecord> const& earlier) {
  std::vector<std::optional<io::StepRecord>> kept(job.steps.size());
  std::vector<bool> needed_in_memory(job.steps.size());
  std::map<std::string, io::StepRecord const*> records;
  for (io::StepRecord const& record : earlier) records[record.name] = &record;
  for (auto i = job.steps.size(); i-- > 0;) {
    JobStep const& step = job.steps[i];
    io::StepRecord const* const record = records[step.name];
    if (record != nullptr && record->fingerprint == fingerprints[i] && !needed_in_memory[i]) {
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
