#pragma once

#include <array>
#include <string>
#include <variant>
#include <vector>

#include "shardops/core/tensor_form.hpp"

namespace shardops::deck {

/// One table of a deck, checked against its schema and with defaults filled in. Asking for a key that it lacks, or
/// as the wrong type, is a bug in the caller.
class Keys {
 public:
  struct Choice {
    std::string name;
    int position;
  };
  using Value =
      std::variant<bool, Index, double, std::string, Choice, std::vector<Index>, TensorForm, std::vector<Keys>>;

  struct Entry {
    std::string name;
    Value value;
    /// "FILE:LINE" or the override that set it; empty for a default.
    std::string origin;
    /// Also where the deck spells the default out as the schema does.
    bool is_default = false;
    /// TOML that is the same for all spellings of the value, and empty for those of the default.
    std::string normal_form{};
  };

  Keys() = default;
  Keys(std::string prefix, std::string origin, std::vector<Entry> entries);

  /// Whether the key has a value, be it a default.
  bool has(std::string const& name) const;
  /// Whether the deck or an override set it.
  bool given(std::string const& name) const;

  bool flag(std::string const& name) const;
  Index integer(std::string const& name) const;
  /// Also a size, in bytes, and a duration, in seconds.
  double real(std::string const& name) const;
  /// Also a choice, in canonical spelling, a folder's path, and a nested table's `type`.
  std::string const& text(std::string const& name) const;
  /// A lone integer gives a list of one.
  std::vector<Index> const& integers(std::string const& name) const;
  TensorForm const& tensor(std::string const& name) const;
  std::vector<Keys> const& tables(std::string const& name) const;

  /// A lone integer is repeated.
  template <std::size_t Length>
  std::array<Index, Length> sides(std::string const& name) const {
    std::vector<Index> const& list = integers(name);
    std::array<Index, Length> result{};
    for (std::size_t i = 0; i < Length; ++i) result[i] = list.at(list.size() == 1 ? 0 : i);
    return result;
  }

  /// For an enum whose values are in the order of the schema's choices.
  template <class Enum>
  Enum choice(std::string const& name) const {
    return static_cast<Enum>(get<Choice>(name).position);
  }

  /// The key's name within its step: "weight", or "layer[2].weight" in a nested table. It serves as InputError's key.
  std::string path(std::string const& name) const { return prefix_ + name; }

  /// Where the key with this path was set, or else where its table begins.
  std::string origin(std::string const& key_path) const;

  std::vector<Entry> const& entries() const { return entries_; }

 private:
  Entry const* find(std::string const& name) const;
  Value const& value(std::string const& name) const;
  template <class T>
  T const& get(std::string const& name) const {
    return std::get<T>(value(name));
  }

  std::string prefix_;
  std::string origin_;
  std::vector<Entry> entries_;
};

}  // namespace shardops::deck
