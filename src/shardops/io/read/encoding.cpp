#include "shardops/io/read/encoding.hpp"

#include <fmt/format.h>

#include <array>

#include "shardops/core/error.hpp"

namespace shardops::io {
namespace {

Number without_sign(Number number) {
  for (auto const& [with, without] : {std::pair{Number::int8, Number::uint8},
                                      {Number::int16, Number::uint16},
                                      {Number::int32, Number::uint32},
                                      {Number::int64, Number::uint64}}) {
    if (number == with) return without;
  }
  return number;
}

}  // namespace

Index Encoding::bytes() const {
  constexpr std::array<Index, 13> by_number{1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, sizeof(long double)};
  return by_number.at(static_cast<std::size_t>(number));
}

bool Encoding::is_unsigned() const { return !is_real() && number == without_sign(number); }

bool Encoding::is_plain(Element element) const {
  if (swapped || packing.scales()) return false;
  if (element == Element::int64) return number == Number::int64;
  Number const same = element == Element::float32   ? Number::float32
                      : element == Element::float64 ? Number::float64
                                                    : Number::bfloat16;
  return number == same;
}

void refuse_as_bfloat16(NumberType type, std::string const& address) {
  throw InputError(
      fmt::format("as = \"bfloat16\" needs 16-bit integer or opaque data, but {} holds {}-bit {}: leave `as` out",
                  address, 8 * type.bytes, type.is_real ? "reals" : "elements"));
}

Encoding encoding_of(Number number, bool swapped, bool as_bfloat16, std::string const& address) {
  Encoding encoding{number, swapped};
  if (!as_bfloat16) return encoding;
  if (without_sign(number) != Number::uint16 && number != Number::bfloat16) {
    refuse_as_bfloat16({encoding.is_real(), false, static_cast<std::size_t>(encoding.bytes())}, address);
  }
  encoding.number = Number::bfloat16;
  return encoding;
}

void apply_attributes(Attributes const& attributes, NumberType type, bool is_netcdf, std::string const& address,
                      Encoding& encoding) {
  encoding.packing = packing_of(attributes, type, is_netcdf, address);
  if (is_marked_unsigned(attributes)) encoding.number = without_sign(encoding.number);
  if (encoding.number == Number::bfloat16 && !type.is_real) {
    // These speak of the integers that hold the bits.
    encoding.packing.valid_min = encoding.packing.valid_max = encoding.packing.fill = std::nullopt;
  }
}

}  // namespace shardops::io
