

#include <algorithm>

#include <map>

#include "shardops/core/files/refusals.hpp"
#include "shardops/core/files/safetensors.hpp"
#include "shardops/io/formats/flat.hpp"

namespace shardops::io {
namespace {

Number safetensors_number(std::string const& type, std::string const& address) {
  static std::map<std::string, Number> const numbers{
      {"BOOL", Number::uint8}, {"I8", Number::int8},     {"U8", Number::uint8},      {"I16", Number::int16},
      {"U16", Number::uint16}, {"I32", Number::int32},   {"U32", Number::uint32},    {"I64", Number::int64},
      {"U64", Number::uint64}, {"F16", Number::float16}, {"BF16", Number::bfloat16}, {"F32", Number::float32},
      {"F64", Number::float64}};
  if (auto const found = numbers.find(type); found != numbers.end()) return found->second;
  refuse_safetensors_type(type, address);
}

}  // namespace

Dataset describe_safetensors(std::string const& file, std::string const& name, bool as_bfloat16) {
  auto const entries = read_safetensors_header(file);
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
  if (end_of_flat(entry.bytes.begin, entry.shape, encoding.bytes(), address) != entry.bytes.end)
    refuse_safetensors_size(entry, address);
  return flat_dataset(Format::safetensors, file, name, entry.shape, encoding, entry.bytes.begin);
}

}  // namespace shardops::io
