#include "shardops/core/files/safetensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>

#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"

namespace shardops {
namespace {

/// The limit of the format's own library.
constexpr std::uint64_t longest_safetensors_header = 100'000'000;
/// NumPy's limit.
constexpr std::size_t most_safetensors_axes = 64;

SafetensorsEntry safetensors_entry(nlohmann::json const& fields, Index start, std::string const& address) {
  auto const counts = [&](char const* key) {
    auto const is_count = [](nlohmann::json const& item) {
      return item.is_number_unsigned() && item.get<std::uint64_t>() <= std::numeric_limits<Index>::max() / 2;
    };
    auto const list = fields.find(key);
    if (list == fields.end() || !list->is_array() || list->size() > most_safetensors_axes ||
        !std::all_of(list->begin(), list->end(), is_count)) {
      refuse_damaged(address, fmt::format("its {} is not a list of at most {} counts", key, most_safetensors_axes));
    }
    return list->get<Shape>();
  };
  auto const type = fields.find("dtype");
  if (type == fields.end() || !type->is_string()) refuse_damaged(address, "it has no dtype");
  Shape const ends = counts("data_offsets");
  if (ends.size() != 2 || ends[0] > ends[1]) refuse_damaged(address, "its data_offsets are " + to_string(ends));
  return {type->get<std::string>(), counts("shape"), {start + ends[0], start + ends[1]}};
}

}  // namespace

std::map<std::string, SafetensorsEntry> read_safetensors_header(std::string const& file) {
  require_regular_file(file);
  auto const size = static_cast<Index>(std::filesystem::file_size(file));
  std::ifstream stream(file, std::ios::binary);
  std::string text(8, '\0');
  if (!stream.read(text.data(), 8)) refuse_truncated(file, size, 8);
  if (text == "version ") throw InputError(file + " is a Git LFS pointer, and holds no tensors yet: run git lfs pull");
  std::uint64_t length = 0;
  for (int i = 7; i >= 0; --i) length = length << 8U | static_cast<unsigned char>(text[i]);
  if (length > longest_safetensors_header) {
    refuse_damaged(file,
                   fmt::format("its header has {} bytes, over the limit of {}", length, longest_safetensors_header));
  }
  Index const start = 8 + static_cast<Index>(length);
  if (start > size) refuse_truncated(file, size, start);
  text.resize(length);
  stream.read(text.data(), start - 8);
  auto const header = nlohmann::json::parse(text, nullptr, false);
  if (!header.is_object()) refuse_damaged(file, "its header is not a JSON object");

  std::map<std::string, SafetensorsEntry> entries;
  Index end = start;
  for (auto const& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    entries[item.key()] = safetensors_entry(item.value(), start, address_of(file, printable(item.key())));
    end = std::max(end, entries[item.key()].bytes.end);
  }
  if (end > size) refuse_truncated(file, size, end);
  return entries;
}

void refuse_safetensors_type(std::string const& type, std::string const& address) {
  throw InputError(fmt::format(
      "{} has the type {}{}, which cannot be read: save it as bfloat16, float16 or float32, with any scale applied",
      address, printable(type), type.rfind("F8", 0) == 0 ? " (float8)" : ""));
}

void refuse_safetensors_size(SafetensorsEntry const& entry, std::string const& address) {
  refuse_damaged(address, fmt::format("it has {} bytes for the shape {} of {}", entry.bytes.size(),
                                      to_string(entry.shape), entry.type));
}

}  // namespace shardops
