// safetensors: a length, a JSON object that gives each tensor's type, shape and bytes, and then the bytes.

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "shardops/core/error.hpp"
#include "shardops/io/formats/flat.hpp"
#include "shardops/io/read/refusals.hpp"

namespace shardops::io {
namespace {

/// The limit of the format's own library.
constexpr Index longest_safetensors_header = 100'000'000;

struct SafetensorsEntry {
  std::string type;
  Shape shape;
  /// From the end of the header.
  Range bytes;
};

SafetensorsEntry safetensors_entry(nlohmann::json const& fields, std::string const& address) {
  auto const counts = [&](char const* key) {
    auto const is_count = [](nlohmann::json const& item) {
      return item.is_number_unsigned() && item.get<std::uint64_t>() <= std::numeric_limits<Index>::max() / 2;
    };
    auto const list = fields.find(key);
    if (list == fields.end() || !list->is_array() || list->size() > most_flat_axes ||
        !std::all_of(list->begin(), list->end(), is_count)) {
      refuse_damaged(address, fmt::format("its {} is not a list of at most {} counts", key, most_flat_axes));
    }
    return list->get<Shape>();
  };
  auto const type = fields.find("dtype");
  if (type == fields.end() || !type->is_string()) refuse_damaged(address, "it has no dtype");
  Shape const ends = counts("data_offsets");
  if (ends.size() != 2 || ends[0] > ends[1]) refuse_damaged(address, "its data_offsets are " + to_string(ends));
  return {type->get<std::string>(), counts("shape"), {ends[0], ends[1]}};
}

Number safetensors_number(std::string const& type, std::string const& address) {
  static std::map<std::string, Number> const numbers{
      {"BOOL", Number::uint8}, {"I8", Number::int8},     {"U8", Number::uint8},      {"I16", Number::int16},
      {"U16", Number::uint16}, {"I32", Number::int32},   {"U32", Number::uint32},    {"I64", Number::int64},
      {"U64", Number::uint64}, {"F16", Number::float16}, {"BF16", Number::bfloat16}, {"F32", Number::float32},
      {"F64", Number::float64}};
  if (auto const found = numbers.find(type); found != numbers.end()) return found->second;
  throw InputError(fmt::format(
      "{} has the type {}{}, which cannot be read: save it as bfloat16, float16 or float32, with any scale applied",
      address, printable(type), type.rfind("F8", 0) == 0 ? " (float8)" : ""));
}

}  // namespace

Dataset describe_safetensors(std::string const& file, std::string const& name, bool as_bfloat16) {
  auto const bytes = open_file_bytes(file);
  Index const length = bytes->little_endian(0, 4);  // the format was known by its upper half, which is 0
  Index const start = 8 + length;
  if (length > longest_safetensors_header) {
    refuse_damaged(file,
                   fmt::format("its header has {} bytes, over the limit of {}", length, longest_safetensors_header));
  }
  if (start > bytes->size()) refuse_truncated(file, bytes->size(), start);
  auto const header = nlohmann::json::parse(bytes->text(8, length), nullptr, false);
  if (!header.is_object()) refuse_damaged(file, "its header is not a JSON object");

  std::map<std::string, SafetensorsEntry> entries;
  Index end = start;
  for (auto const& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    auto const& entry = entries[item.key()] = safetensors_entry(item.value(), address_of(file, printable(item.key())));
    end = std::max(end, start + entry.bytes.end);
  }
  if (end > bytes->size()) refuse_truncated(file, bytes->size(), end);

  auto found = entries.find(name.substr(name.rfind('/', 0) == 0 ? 1 : 0));
  if (found == entries.end()) found = entries.find(name);
  if (found == entries.end()) {
    std::vector<std::string> names(entries.size());
    std::transform(entries.begin(), entries.end(), names.begin(), [](auto const& each) { return "/" + each.first; });
    refuse_absent(file, name, names);
  }
  SafetensorsEntry const& entry = found->second;
  std::string const address = address_of(file, name);
  Encoding const encoding =
      encoding_of(safetensors_number(entry.type, address), is_big_endian_machine, as_bfloat16, address);
  if (end_of_flat(entry.bytes.begin, entry.shape, encoding.bytes(), address) != entry.bytes.end) {
    refuse_damaged(address, fmt::format("it has {} bytes for the shape {} of {}", entry.bytes.size(),
                                        to_string(entry.shape), entry.type));
  }
  return flat_dataset(Format::safetensors, file, name, entry.shape, encoding, start + entry.bytes.begin);
}

}  // namespace shardops::io
