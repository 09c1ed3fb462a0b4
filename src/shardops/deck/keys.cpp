#include "shardops/deck/keys.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace shardops::deck {

Keys::Keys(std::string prefix, std::string origin, std::vector<Entry> entries)
    : prefix_(std::move(prefix)), origin_(std::move(origin)), entries_(std::move(entries)) {}

Keys::Entry const* Keys::find(std::string const& name) const {
  auto const entry =
      std::find_if(entries_.begin(), entries_.end(), [&](Entry const& each) { return each.name == name; });
  return entry == entries_.end() ? nullptr : &*entry;
}

Keys::Value const& Keys::value(std::string const& name) const {
  if (Entry const* const entry = find(name)) return entry->value;
  throw std::logic_error("the key " + path(name) + " has no value");
}

bool Keys::has(std::string const& name) const { return find(name) != nullptr; }
bool Keys::given(std::string const& name) const { return has(name) && !find(name)->origin.empty(); }
bool Keys::flag(std::string const& name) const { return get<bool>(name); }
Index Keys::integer(std::string const& name) const { return get<Index>(name); }
double Keys::real(std::string const& name) const { return get<double>(name); }
std::vector<Index> const& Keys::integers(std::string const& name) const { return get<std::vector<Index>>(name); }
TensorForm const& Keys::tensor(std::string const& name) const { return get<TensorForm>(name); }
std::vector<Keys> const& Keys::tables(std::string const& name) const { return get<std::vector<Keys>>(name); }

std::string const& Keys::text(std::string const& name) const {
  if (auto const* const chosen = std::get_if<Choice>(&value(name))) return chosen->name;
  return get<std::string>(name);
}

std::string Keys::origin(std::string const& key_path) const {
  for (Entry const& entry : entries_) {
    if (path(entry.name) == key_path && !entry.origin.empty()) return entry.origin;
    auto const* const nested = std::get_if<std::vector<Keys>>(&entry.value);
    if (nested == nullptr) continue;
    for (Keys const& table : *nested) {
      if ((key_path + ".").rfind(table.prefix_, 0) == 0) return table.origin(key_path);
    }
  }
  return origin_;
}

}  // namespace shardops::deck
