#include "shardops/deck/format.hpp"

#include <fmt/format.h>

namespace shardops::deck {
namespace {

bool is_control(char c) { return static_cast<unsigned char>(c) < 0x20 || c == 0x7f; }

std::string list_of(std::vector<std::string> const& texts) {
  std::string list;
  for (std::string const& text : texts) list += (list.empty() ? "" : ", ") + in_quotes(text);
  return "[" + list + "]";
}

std::string origin_keys(StoredTensor const& stored) {
  std::string text;
  if (stored.glob) {
    text = "files = " + in_quotes(stored.files[0]);
  } else if (stored.files.size() == 1) {
    text = "file = " + in_quotes(stored.files[0]);
  } else {
    text = "files = " + list_of(stored.files);
  }
  if (!stored.dataset.empty()) text += ", dataset = " + in_quotes(stored.dataset);
  if (!stored.datasets.empty()) text += ", dataset = " + list_of(stored.datasets);
  if (stored.stack) text += fmt::format(", stack = {}", *stored.stack);
  if (stored.axis != 0 && (stored.glob || stored.files.size() > 1)) text += fmt::format(", axis = {}", stored.axis);
  return stored.as_bfloat16 ? text + ", as = \"bfloat16\"" : text;
}

std::string origin_keys(RandomTensor const& random) {
  return fmt::format("random = \"{}\", shape = {}, seed = {}, normalize = {}", random.normal ? "normal" : "uniform",
                     to_string(random.shape), static_cast<Index>(random.seed), random.normalize);
}

struct ValueFormatter {
  std::string operator()(bool flag) const { return flag ? "true" : "false"; }
  std::string operator()(Index integer) const { return std::to_string(integer); }
  std::string operator()(std::string const& text) const { return in_quotes(text); }
  std::string operator()(Keys::Choice const& choice) const { return in_quotes(choice.name); }
  std::string operator()(std::vector<Index> const& list) const { return to_string(list); }

  std::string operator()(double real) const {
    std::string const text = fmt::format("{}", real);
    return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
  }

  std::string operator()(TensorForm const& form) const {
    if (auto const* const earlier = std::get_if<StepTensor>(&form.origin)) {
      return in_quotes("@" + earlier->step + "/" + earlier->name);
    }
    auto const* const stored = std::get_if<StoredTensor>(&form.origin);
    std::string text = stored != nullptr ? origin_keys(*stored) : origin_keys(std::get<RandomTensor>(form.origin));
    if (!form.slice.empty()) text += ", slice = " + in_quotes(form.slice);
    if (form.permute) text += ", permute = " + to_string(*form.permute);
    if (!form.flip.empty()) text += ", flip = " + to_string(form.flip);
    if (form.reshape) text += ", reshape = " + to_string(*form.reshape);
    return "{ " + text + " }";
  }

  std::string operator()(std::vector<Keys> const& tables) const { return tables.empty() ? "[]" : "[ ... ]"; }
};

}  // namespace

std::string in_quotes(std::string const& text) {
  std::string result = "\"";
  for (char const c : text) {
    if (c == '"' || c == '\\') result += '\\';
    result += is_control(c) ? fmt::format("\\u{:04x}", static_cast<int>(c)) : std::string(1, c);
  }
  return result + "\"";
}

std::string abridged(std::string const& text) {
  constexpr std::size_t longest = 160;
  std::string result = text.size() > longest ? text.substr(0, longest) + "..." : text;
  for (char& c : result) c = is_control(c) ? '?' : c;
  return result;
}

std::string to_toml(Keys::Value const& value) { return std::visit(ValueFormatter{}, value); }

std::string to_toml(std::string const& header, Keys const& keys) {
  std::string text = "\n" + header + "\n";
  std::string nested;
  for (Keys::Entry const& entry : keys.entries()) {
    auto const* const tables = std::get_if<std::vector<Keys>>(&entry.value);
    if (tables == nullptr || tables->empty()) {
      text += fmt::format("{}{} = {}\n", entry.origin.empty() ? "# " : "", entry.name, to_toml(entry.value));
      continue;
    }
    std::string const inner = header.substr(0, header.find(']')) + "." + entry.name + "]]";
    for (Keys const& table : *tables) nested += to_toml(inner, table);
  }
  return text + nested;
}

}  // namespace shardops::deck
