#include "shardops/deck/deck.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <deque>
#include <fstream>
#include <set>

#include "shardops/core/error.hpp"
#include "shardops/deck/format.hpp"
#include "shardops/deck/paths.hpp"
#include "shardops/deck/spelling.hpp"
#include "shardops/deck/validate.hpp"

namespace shardops::deck {
namespace {

constexpr std::size_t largest_deck = std::size_t{1} << 20;

/// A table before it is checked.
struct Section {
  std::string name;
  std::string origin;
  std::vector<Setting> settings;
};

struct Override {
  Author author;
  toml::table value;
};

std::string name_for_overrides(std::vector<Setting> const& step) {
  if (Setting const* const name = find_setting(step, "name")) return name->node->value_or(std::string());
  Setting const* const op = find_setting(step, "op");
  return op != nullptr ? canonical(op->node->value_or(std::string())) : "";
}

std::vector<Setting> top_of(toml::table const& document, Author const& author) {
  auto top = settings_of(document, author);
  require_known(top, {"title", "run", "step"}, "the top of a deck, before [run] and [[step]],");
  return top;
}

/// [run], then the steps.
std::vector<Section> sections_of(std::vector<Setting> const& top, Author const& author) {
  std::vector<Section> sections{{"run", author.name, {}}};
  if (Setting const* const run = find_setting(top, "run")) {
    if (!run->node->is_table()) run->refuse("is not a table: head it with [run]");
    sections[0] = {"run", run->origin(), settings_of(*run->node->as_table(), author)};
  }
  if (Setting const* const steps = find_setting(top, "step")) {
    for (toml::table const* const table : tables_of(*steps, "step")) {
      auto const settings = settings_of(*table, author);
      sections.push_back({name_for_overrides(settings), author.origin(*table), settings});
    }
  }
  if (sections.size() == 1) throw InputError(author.name + ":1: a deck needs at least one [[step]]");
  return sections;
}

/// The setting that it adds points into `storage`.
void apply_override(std::string const& text, Override& storage, std::vector<Section>& sections) {
  storage.author = {"override " + abridged(text), false, std::filesystem::current_path()};
  auto const equals = text.find('=');
  auto const dot = text.rfind('.', equals);
  if (equals == std::string::npos || dot == std::string::npos) {
    throw InputError(storage.author.name + ": expected run.KEY=VALUE or STEP.KEY=VALUE");
  }
  std::string const target = text.substr(0, dot);
  auto const section =
      std::find_if(sections.begin(), sections.end(), [&](Section const& each) { return each.name == target; });
  if (section == sections.end()) {
    std::string names;
    for (Section const& each : sections) names += (names.empty() ? "" : ", ") + each.name;
    throw InputError(fmt::format("{}: no step is named {}; an override starts with one of {}", storage.author.name,
                                 in_quotes(abridged(target)), abridged(names)));
  }
  std::string const value = text.substr(equals + 1);
  storage.value = parse_toml_value(value).value_or(toml::table{{"value", value}});
  section->settings.push_back(
      {text.substr(dot + 1, equals - dot - 1), storage.value.get("value"), &storage.author, value});
}

void check_for_each(Section const& section, Keys const& keys, std::vector<Keys::Entry>& entries) {
  if (Setting const* const share = find_setting(section.settings, "for_each_share")) {
    if (!keys.has("for_each")) share->refuse("has no files to share: set for_each");
    auto const [number, count] = keys.sides<2>("for_each_share");
    if (number >= count) share->refuse("is not [i, n] with i from 0 to n - 1");
  }
  for (Keys::Entry& entry : entries) {
    if (entry.name == "for_each")
      entry.value = glob_pattern(keys.text("for_each"), *find_setting(section.settings, "for_each"));
  }
}

Keys check_run(Section const& section, std::filesystem::path const& deck, std::string const& file) {
  Keys const keys = validate(section.settings, run_schema(), "", section.origin);
  std::vector<Keys::Entry> entries = keys.entries();
  check_for_each(section, keys, entries);
  std::string const stem = keys.has("for_each") ? "{stem}" : deck.stem().string();
  if (!keys.has("output")) entries.insert(entries.begin(), {"output", stem + ".h5", section.origin});
  auto& output = std::get<std::string>(entries[0].value);
  if (output.empty()) find_setting(section.settings, "output")->refuse("does not name a file");
  if (keys.has("for_each") && file.empty()) return {"", section.origin, entries};
  output = std::filesystem::absolute(file.empty() ? output : with_file(output, file)).string();
  auto const is_for_each = [](Keys::Entry const& entry) { return entry.name.rfind("for_each", 0) == 0; };
  entries.erase(std::remove_if(entries.begin(), entries.end(), is_for_each), entries.end());
  return {"", section.origin, entries};
}

/// Puts the file into the steps of the document and into the overrides of steps.
void fill_in_steps(toml::table& document, std::deque<Override>& overrides, std::vector<Section>& sections,
                   std::string const& file) {
  bool is_used = fill_in_file(*document.get("step"), "step", file);
  for (auto section = sections.begin() + 1; section != sections.end(); ++section) {
    for (Setting& setting : section->settings) {
      for (Override& each : overrides) {
        if (setting.author != &each.author || !fill_in_file(*each.value.get("value"), setting.key, file)) continue;
        setting.typed = with_file(setting.typed.value_or(""), file);
        is_used = true;
      }
    }
  }
  if (is_used) return;
  find_setting(sections[0].settings, "for_each")
      ->refuse("would give the same result for every file: put {file} or {stem} into a tensor's path");
}

Step check_step(Section const& section, std::vector<Schema> const& operators, std::set<std::string>& names) {
  Schema schema = select_schema(section.settings, "op", operators, section.origin);
  schema.keys.insert(schema.keys.begin() + 1, step_schema().keys.begin(), step_schema().keys.end());
  for (Setting const& setting : section.settings) {
    if (schema.find(setting.key) != nullptr || run_schema().find(setting.key) == nullptr) continue;
    setting.refuse("belongs in [run], not in a step");
  }
  Keys keys = validate(section.settings, schema, "", section.origin);
  std::string const name = keys.has("name") ? keys.text("name") : schema.name;
  auto const refuse = [&](char const* reason) {
    throw InputError(fmt::format("{}: the step name {} {}", keys.origin("name"), in_quotes(abridged(name)), reason));
  };
  if (name == "run") refuse("is kept for the [run] table");
  if (name.empty() || name[0] == '.' || name.find_first_of("/=") != std::string::npos || abridged(name) != name) {
    refuse("must be one line of 1 to 160 bytes, with no / or =, and no dot first");
  }
  if (!names.insert(name).second) refuse("is taken by an earlier step: give each step a name of its own");
  return {name, keys.choice<int>("op"), std::move(keys)};
}

}  // namespace

std::string Deck::resolved() const {
  std::string text = title.empty() ? "" : "title = " + in_quotes(title) + "\n";
  text += to_toml("[run]", run);
  for (Step const& step : steps) text += to_toml("[[step]]", step.keys);
  return text;
}

std::string read_deck_text(std::string const& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(largest_deck + 1, '\0');
  if (file) file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!file && !file.eof()) throw InputError(fmt::format("cannot read the deck {}: {}", path, std::strerror(errno)));
  text.resize(file.gcount());
  if (text.rfind("\x89HDF", 0) == 0) throw InputError(path + " is an HDF5 file, not a deck: a deck is TOML text");
  if (text.rfind("\xff\xfe", 0) == 0 || text.rfind("\xfe\xff", 0) == 0) {
    throw InputError(path + ":1: the deck is in UTF-16: save it as UTF-8");
  }
  if (text.size() > largest_deck) throw InputError(fmt::format("the deck {} is larger than the limit of 1 MiB", path));
  return text;
}

Deck parse_deck(std::string const& text, std::string const& path, std::vector<std::string> const& overrides,
                std::vector<Schema> const& operators, std::string const& file) {
  Author const author{path, true, std::filesystem::absolute(path).parent_path()};
  toml::table document = parse_toml(text, path);
  auto const top = top_of(document, author);

  Deck deck;
  if (Setting const* const title = find_setting(top, "title")) {
    if (!title->node->is_string()) title->refuse("is not a string");
    deck.title = title->node->as_string()->get();
  }
  auto sections = sections_of(top, author);
  std::deque<Override> storage;
  for (std::string const& each : overrides) apply_override(each, storage.emplace_back(), sections);

  deck.run = check_run(sections[0], path, file);
  deck.file = file;
  if (!file.empty()) fill_in_steps(document, storage, sections, file);
  std::set<std::string> names;
  for (auto step = sections.begin() + 1; step != sections.end(); ++step) {
    deck.steps.push_back(check_step(*step, operators, names));
  }
  return deck;
}

Keys parse_run(std::string const& text, std::string const& path, std::vector<std::string> const& overrides) {
  Author const author{path, true, std::filesystem::absolute(path).parent_path()};
  toml::table const document = parse_toml(text, path);
  auto sections = sections_of(top_of(document, author), author);
  std::deque<Override> storage;
  for (std::string const& each : overrides) apply_override(each, storage.emplace_back(), sections);
  return check_run(sections[0], path, "");
}

std::string output_for(Keys const& run, std::string const& file) {
  return std::filesystem::absolute(with_file(run.text("output"), file)).string();
}

}  // namespace shardops::deck
