#include "shardops/deck/schema.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace shardops::deck {
namespace {

std::string describe_bounds(Key const& key) {
  std::string text;
  if (key.lower) text = fmt::format(" {} {}", key.lower->inclusive ? ">=" : ">", key.lower->value);
  if (key.upper)
    text += fmt::format("{} {} {}", key.lower ? " and" : "", key.upper->inclusive ? "<=" : "<", key.upper->value);
  return text;
}

}  // namespace

Key::Key(std::string key_name, Type key_type, std::string key_meaning)
    : name(std::move(key_name)), type(key_type), meaning(std::move(key_meaning)) {}

Key& Key::defaults_to(std::string toml) {
  fallback = std::move(toml);
  return *this;
}

Key& Key::optional(std::string otherwise) {
  when_absent = std::move(otherwise);
  return *this;
}

Key& Key::at_least(double bound) {
  lower = Bound{bound, true};
  return *this;
}

Key& Key::above(double bound) {
  lower = Bound{bound, false};
  return *this;
}

Key& Key::at_most(double bound) {
  upper = Bound{bound, true};
  return *this;
}

Key& Key::below(double bound) {
  upper = Bound{bound, false};
  return *this;
}

Key& Key::of_length(int count) {
  length = count;
  return *this;
}

Key& Key::or_single() {
  takes_single = true;
  return *this;
}

Key& Key::one_of(std::vector<std::string> names) {
  choices = std::move(names);
  return *this;
}

Key& Key::of_kinds(std::vector<Schema> schemas) {
  kinds = std::move(schemas);
  return *this;
}

Key const* Schema::find(std::string const& key) const {
  auto const found = std::find_if(keys.begin(), keys.end(), [&](Key const& each) { return each.name == key; });
  return found == keys.end() ? nullptr : &*found;
}

std::string describe_type(Key const& key) {
  switch (key.type) {
    case Type::flag:
      return "true or false";
    case Type::integer:
      return "integer" + describe_bounds(key);
    case Type::real:
      return "real" + describe_bounds(key);
    case Type::text:
      return "string";
    case Type::folder:
      return "folder";
    case Type::choice:
      return fmt::format("one of {}", fmt::join(key.choices, ", "));
    case Type::integers:
      return fmt::format("{}{}integers{}",
                         !key.takes_single ? ""
                         : key.length > 0  ? "1 or "
                                           : "an integer or ",
                         key.length > 0 ? fmt::format("{} ", key.length) : "a list of ", describe_bounds(key));
    case Type::size:
      return "size, such as \"8GiB\"";
    case Type::duration:
      return "duration, such as \"1h55m\"";
    case Type::tensor:
      return "tensor";
    case Type::tables:
      return "list of tables";
  }
  return {};
}

std::string describe_default(Key const& key) { return key.fallback.value_or(key.when_absent.value_or("required")); }

}  // namespace shardops::deck
