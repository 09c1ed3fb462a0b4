#include "shardops/deck/validate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "shardops/core/error.hpp"
#include "shardops/deck/format.hpp"
#include "shardops/deck/spelling.hpp"

namespace shardops::deck {
namespace {

[[noreturn]] void refuse_type(Setting const& setting, Key const& key) {
  setting.refuse("is not allowed; expected " + describe_type(key));
}

bool within_bounds(double value, Key const& key) {
  bool const low = key.lower && (key.lower->inclusive ? value < key.lower->value : value <= key.lower->value);
  bool const high = key.upper && (key.upper->inclusive ? value > key.upper->value : value >= key.upper->value);
  return std::isfinite(value) && !low && !high;
}

std::optional<double> number_of(toml::node const& node) {
  if (auto const* const integer = node.as_integer()) return static_cast<double>(integer->get());
  if (auto const* const real = node.as_floating_point()) return real->get();
  return std::nullopt;
}

Index to_integer(toml::node const& node, Setting const& setting, Key const& key) {
  auto const number = number_of(node);
  if (!number || !within_bounds(*number, key) || std::floor(*number) != *number) refuse_type(setting, key);
  if (auto const* const integer = node.as_integer()) return integer->get();
  if (std::abs(*number) >= 0x1p63) setting.refuse("overflows 64 bits");
  return static_cast<Index>(*number);
}

std::vector<Index> to_integers(Setting const& setting, Key const& key) {
  auto const* const list = setting.node->as_array();
  if (list == nullptr) {
    if (!key.takes_single) refuse_type(setting, key);
    return {to_integer(*setting.node, setting, key)};
  }
  bool const fits = key.length == 0 || list->size() == static_cast<std::size_t>(key.length);
  if (!fits && !(key.takes_single && list->size() == 1)) refuse_type(setting, key);
  std::vector<Index> values;
  for (toml::node const& item : *list) values.push_back(to_integer(item, setting, key));
  return values;
}

std::string to_text(Setting const& setting, Key const& key) {
  auto const* const text = setting.node->as_string();
  if (text == nullptr && !setting.typed) refuse_type(setting, key);
  std::string result = text != nullptr ? text->get() : *setting.typed;
  if (result.find('\0') != std::string::npos) setting.refuse("holds a NUL character");
  return result;
}

std::string to_folder(Setting const& setting, Key const& key) {
  std::string const name = to_text(setting, key);
  if (name.empty()) setting.refuse("does not name a folder");
  return (setting.author->folder / name).string();
}

Keys::Choice to_choice(Setting const& setting, Key const& key) {
  std::string const name = canonical(to_text(setting, key));
  auto const found = std::find(key.choices.begin(), key.choices.end(), name);
  if (found == key.choices.end()) setting.refuse("is not " + choices_for(name, key.choices));
  return {name, static_cast<int>(found - key.choices.begin())};
}

double to_real(Setting const& setting, Key const& key) {
  auto value = number_of(*setting.node);
  if (auto const* const text = setting.node->as_string()) {
    if (key.type == Type::size) value = parse_size(text->get());
    if (key.type == Type::duration) value = parse_duration(text->get());
  }
  // TOML reads a bare 01:55:00 as a time of day.
  if (auto const* const time = setting.node->as_time(); time != nullptr && key.type == Type::duration) {
    value = 3600.0 * time->get().hour + 60.0 * time->get().minute + time->get().second;
  }
  if (value && !std::isfinite(*value)) setting.refuse("is not finite");
  if (!value || !within_bounds(*value, key)) refuse_type(setting, key);
  return *value;
}

std::vector<Keys> to_tables(Setting const& setting, Key const& key, std::string const& prefix) {
  std::vector<Keys> tables;
  for (toml::table const* const table : tables_of(setting, "step." + key.name)) {
    auto const settings = settings_of(*table, *setting.author);
    std::string const origin = setting.author->origin(*table);
    tables.push_back(validate(settings, select_schema(settings, "type", key.kinds, origin),
                              fmt::format("{}{}[{}].", prefix, key.name, tables.size()), origin));
  }
  return tables;
}

Keys::Value to_value(Setting const& setting, Key const& key, std::string const& prefix) {
  switch (key.type) {
    case Type::flag:
      if (!setting.node->is_boolean()) refuse_type(setting, key);
      return setting.node->as_boolean()->get();
    case Type::integer:
      return to_integer(*setting.node, setting, key);
    case Type::text:
      return to_text(setting, key);
    case Type::folder:
      return to_folder(setting, key);
    case Type::choice:
      return to_choice(setting, key);
    case Type::integers:
      return to_integers(setting, key);
    case Type::tensor:
      return parse_tensor(setting);
    case Type::tables:
      return to_tables(setting, key, prefix);
    default:
      return to_real(setting, key);
  }
}

std::optional<Keys::Value> default_of(Key const& key) {
  if (!key.fallback) return std::nullopt;
  auto const table = parse_toml_value(*key.fallback);
  if (!table) throw std::logic_error("the default of " + key.name + " is not TOML");
  Author const schema{"the schema", false, {}};
  return to_value({key.name, table->get("value"), &schema, std::nullopt}, key, "");
}

std::string normal_form(Keys::Value value, Key const& key) {
  if (key.type == Type::folder) return {};  // its files count, so that a job can be moved with them
  if (auto* const list = std::get_if<std::vector<Index>>(&value)) {
    if (list->empty()) return {};
    if (key.length > 0 && key.takes_single) list->resize(key.length, Index{list->front()});
  }
  if (auto* const real = std::get_if<double>(&value); real != nullptr && *real == 0) *real = 0;  // and not -0
  return to_toml(value);
}

[[noreturn]] void refuse_missing(std::string const& origin, std::string const& what, Key const& key) {
  throw InputError(
      fmt::format("{}: {} needs the key {} ({}): {}", origin, what, key.name, describe_type(key), key.meaning));
}

}  // namespace

void require_known(std::vector<Setting> const& settings, std::vector<std::string> const& known,
                   std::string const& what) {
  for (Setting const& setting : settings) {
    if (std::find(known.begin(), known.end(), setting.key) != known.end()) continue;
    auto const close = nearest(setting.key, known);
    throw InputError(fmt::format("{}: {} has no key {}; {}", setting.origin(), what, in_quotes(abridged(setting.key)),
                                 close ? "the nearest is " + *close : "expected " + choices_for(setting.key, known)));
  }
}

Keys validate(std::vector<Setting> const& settings, Schema const& schema, std::string const& prefix,
              std::string const& origin) {
  std::vector<std::string> names;
  names.reserve(schema.keys.size());
  for (Key const& key : schema.keys) names.push_back(key.name);
  require_known(settings, names, schema.name);

  std::vector<Keys::Entry> entries;
  for (Key const& key : schema.keys) {
    auto const fallback = default_of(key);
    if (Setting const* const setting = find_setting(settings, key.name)) {
      Keys::Value value = to_value(*setting, key, prefix);
      bool const is_default = fallback && to_toml(value) == to_toml(*fallback);
      std::string form = normal_form(value, key);
      if (fallback && form == normal_form(*fallback, key)) form.clear();
      entries.push_back({key.name, std::move(value), setting->origin(), is_default, std::move(form)});
    } else if (fallback) {
      entries.push_back({key.name, *fallback, "", true});
    } else if (!key.when_absent) {
      refuse_missing(origin, schema.name, key);
    }
  }
  return {prefix, origin, std::move(entries)};
}

Schema select_schema(std::vector<Setting> const& settings, std::string const& selector,
                     std::vector<Schema> const& schemas, std::string const& origin) {
  Key key(selector, Type::choice, "what it does");
  for (Schema const& schema : schemas) key.choices.push_back(schema.name);
  Setting const* const setting = find_setting(settings, selector);
  if (setting == nullptr) refuse_missing(origin, "this table", key);
  Schema schema = schemas[to_choice(*setting, key).position];
  schema.keys.insert(schema.keys.begin(), key);
  return schema;
}

std::vector<toml::table const*> tables_of(Setting const& setting, std::string const& header) {
  auto const* const list = setting.node->as_array();
  if (list == nullptr || !(list->empty() || list->is_array_of_tables())) {
    setting.refuse(fmt::format("is not a list of tables: head each with [[{}]], in double brackets", header));
  }
  std::vector<toml::table const*> tables;
  for (toml::node const& item : *list) tables.push_back(item.as_table());
  return tables;
}

}  // namespace shardops::deck
