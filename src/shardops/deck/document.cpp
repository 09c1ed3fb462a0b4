#include "shardops/deck/document.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "shardops/core/error.hpp"
#include "shardops/deck/format.hpp"

namespace shardops::deck {
namespace {

constexpr int deepest_nesting = 32;

/// The position of the last character of the string that starts at `at`.
std::size_t end_of_string(std::string const& text, std::size_t at) {
  char const quote = text[at];
  std::string const triple(3, quote);
  bool const multiline = text.compare(at, 3, triple) == 0;
  for (at += multiline ? 3 : 1; at < text.size(); ++at) {
    if (text[at] == '\\' && quote == '"') {
      ++at;
    } else if (multiline && text.compare(at, 3, triple) == 0) {
      return std::min(text.find_first_not_of(quote, at), text.size()) - 1;
    } else if (!multiline && (text[at] == quote || text[at] == '\n')) {
      return at;
    }
  }
  return text.size();
}

/// toml++ recurses once for each bracket and for each dot of a key, so depth is limited before it sees the text.
void require_shallow(std::string const& text, std::string const& name) {
  int brackets = 0;
  int dots = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    char const c = text[at];
    if (c == '"' || c == '\'') at = end_of_string(text, at);
    if (c == '#') at = std::min(text.find('\n', at), text.size()) - 1;
    if (c == '[' || c == '{') ++brackets;
    if (c == ']' || c == '}') brackets = std::max(0, brackets - 1);
    if (c == '.') ++dots;
    if (c == '\n' || c == ',' || c == '=') dots = 0;
    if (brackets > deepest_nesting || dots > deepest_nesting) {
      throw InputError(fmt::format("{}:{}: this is nested deeper than the limit of {} levels", name,
                                   1 + std::count(text.data(), text.data() + at, '\n'), deepest_nesting));
    }
  }
}

std::string show(toml::node const& node) {
  if (auto const* const text = node.as_string()) return in_quotes(text->get());
  if (auto const* const real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (node.is_table()) return "{ ... }";
  if (auto const* const list = node.as_array()) {
    std::string items;
    for (auto item = list->begin(); item != list->end() && items.size() < 100; ++item) {
      items += (items.empty() ? "" : ", ") + show(*item);
    }
    return "[" + items + "]";
  }
  std::ostringstream out;
  node.visit([&](auto const& value) { out << value; });
  return out.str();
}

}  // namespace

toml::table parse_toml(std::string const& text, std::string const& name) {
  require_shallow(text, name);
  try {
    return toml::parse(text);
  } catch (toml::parse_error const& error) {
    throw InputError(
        fmt::format("{}:{}: not valid TOML: {}", name, std::max(1U, error.source().begin.line), error.description()));
  }
}

std::optional<toml::table> parse_toml_value(std::string const& text) {
  try {
    toml::table table = parse_toml("value = " + text, "");
    if (table.size() == 1) return table;
    return std::nullopt;
  } catch (InputError const&) {
    return std::nullopt;
  }
}

std::string Author::origin(toml::node const& node) const {
  return has_lines ? fmt::format("{}:{}", name, std::max(1U, node.source().begin.line)) : name;
}

void Setting::refuse(std::string const& complaint) const {
  throw InputError(fmt::format("{}: {} = {} {}", origin(), key, abridged(show(*node)), complaint));
}

std::vector<Setting> settings_of(toml::table const& table, Author const& author) {
  std::vector<Setting> settings;
  for (auto const& [key, node] : table) settings.push_back({std::string(key.str()), &node, &author, std::nullopt});
  std::stable_sort(settings.begin(), settings.end(),
                   [](Setting const& a, Setting const& b) { return a.node->source().begin < b.node->source().begin; });
  return settings;
}

Setting const* find_setting(std::vector<Setting> const& settings, std::string const& key) {
  auto const found =
      std::find_if(settings.rbegin(), settings.rend(), [&](Setting const& each) { return each.key == key; });
  return found == settings.rend() ? nullptr : &*found;
}

}  // namespace shardops::deck
