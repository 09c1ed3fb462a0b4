#include "shardops/io/read/packing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "shardops/core/error.hpp"

namespace shardops::io {
namespace {

using Marks = std::vector<long double>;

/// The attributes that speak of a dataset's stored numbers.
class MarkReader {
 public:
  MarkReader(Attributes const& attributes, NumberType type)
      : attributes_(attributes),
        is_real_(type.is_real),
        is_signed_(type.is_signed_integer),
        bytes_(type.bytes),
        span_(std::ldexp(1.0L, static_cast<int>(8 * bytes_))),
        wraps_(is_signed_ && is_marked_unsigned(attributes)) {}

  /// None unless the type holds every one exactly, as netCDF4-python ignores such an attribute.
  Marks exact(char const* name) const {
    Marks const marks = attributes_.numbers(name).value_or(Marks{});
    return std::all_of(marks.begin(), marks.end(), [&](auto mark) { return holds(mark); }) ? as_read(marks) : Marks{};
  }

  /// Outside NetCDF a mark often has a wider type than the data, and is rounded to that when it is used.
  Marks any(char const* name, std::string const& address) const {
    if (!attributes_.has(name)) return {};
    if (auto const marks = attributes_.numbers(name)) return as_read(*marks);
    throw InputError(fmt::format("the attribute {} of {} is no number: correct or remove it", name, address));
  }

  long double default_fill() const {
    if (is_real_) return 0x1.ep122L;
    long double const inset = bytes_ == 8 ? 2 : 1;
    return as_read({is_signed_ ? inset - span_ / 2 : span_ - inset})[0];
  }

 private:
  bool holds(long double mark) const {
    if (is_real_)
      return std::isnan(mark) || mark == (bytes_ > 4 ? static_cast<double>(mark) : static_cast<float>(mark));
    long double const lowest = is_signed_ ? -span_ / 2 : 0;
    return mark == std::floor(mark) && mark >= lowest && mark < lowest + span_;
  }

  Marks as_read(Marks marks) const {
    for (long double& mark : marks) mark += wraps_ && mark < 0 ? span_ : 0;
    return marks;
  }

  Attributes const& attributes_;
  bool is_real_;
  bool is_signed_;
  std::size_t bytes_;
  long double span_;
  bool wraps_;
};

double coefficient(Attributes const& attributes, char const* name, double otherwise, std::string const& address) {
  if (!attributes.has(name)) return otherwise;
  auto const values = attributes.numbers(name);
  if (values && values->size() == 1 && std::isfinite(values->front())) return static_cast<double>(values->front());
  throw InputError(fmt::format("the attribute {} of {} is not one finite number: correct or remove it", name, address));
}

bool fits_float32(NumberType type) { return type.bytes <= (type.is_real ? 4U : 2U); }

bool fits_float32(Attributes const& attributes, char const* name) {
  return !attributes.has(name) || fits_float32(attributes.type(name));
}

}  // namespace

bool is_marked_unsigned(Attributes const& attributes) {
  std::string const mark = attributes.text("_Unsigned");
  return mark == "true" || mark == "True";
}

Packing packing_of(Attributes const& attributes, NumberType type, bool is_netcdf, std::string const& address) {
  Packing packing;
  packing.scale = coefficient(attributes, "scale_factor", 1, address);
  packing.offset = coefficient(attributes, "add_offset", 0, address);
  MarkReader const marks(attributes, type);
  for (char const* const name : {"_FillValue", "missing_value"}) {
    for (long double const mark : is_netcdf ? marks.exact(name) : marks.any(name, address)) {
      if (!std::isnan(mark)) packing.missing.push_back(mark);
    }
  }
  Marks const range = marks.exact("valid_range");
  Marks const low = range.size() == 2 ? Marks{range[0]} : marks.exact("valid_min");
  Marks const high = range.size() == 2 ? Marks{range[1]} : marks.exact("valid_max");
  if (low.size() == 1 && !std::isnan(low[0])) packing.valid_min = low[0];
  if (high.size() == 1 && !std::isnan(high[0])) packing.valid_max = high[0];
  if (!is_netcdf) return packing;

  packing.rounds_product = fits_float32(type) && fits_float32(attributes, "scale_factor");
  packing.rounds_sum = packing.rounds_product && fits_float32(attributes, "add_offset");
  Marks const fill = marks.exact("_FillValue");
  bool const is_packed = attributes.has("scale_factor") || attributes.has("add_offset");
  packing.fill = fill.empty() ? marks.default_fill() : fill[0];
  packing.masks_fill = fill.empty() && (type.is_real ? type.bytes >= 4 : is_packed && type.bytes > 1);
  return packing;
}

}  // namespace shardops::io
