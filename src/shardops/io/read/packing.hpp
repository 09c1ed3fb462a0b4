#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shardops/io/read/attributes.hpp"

namespace shardops::io {

/// A value is stored * scale + offset.
struct Scaling {
  double scale = 1;
  double offset = 0;
  /// NumPy, and so netCDF4-python, works in float32 for as long as no operand is wider.
  bool rounds_product = false;
  bool rounds_sum = false;

  bool scales() const { return scale != 1 || offset != 0; }

  double unpacked(double stored) const {
    double const product = rounds_product ? static_cast<float>(stored * scale) : stored * scale;
    return rounds_sum ? static_cast<float>(product + offset) : product + offset;
  }
};

/// NetCDF's conventions: a scaling, and the stored numbers that mark a value as missing.
struct Packing : Scaling {
  /// What `_FillValue` and `missing_value` give.
  std::vector<long double> missing;
  std::optional<long double> valid_min;
  std::optional<long double> valid_max;
  /// What a NetCDF variable has where nothing was written: its `_FillValue`, or its type's default.
  std::optional<long double> fill;
  /// A default fill is taken for data in bytes, and in integers that are not packed.
  bool masks_fill = false;
};

/// From the attributes of a dataset whose numbers are of `type`. Throws InputError, naming `address`.
Packing packing_of(Attributes const& attributes, NumberType type, bool is_netcdf, std::string const& address);

/// Whether signed integers stand for unsigned ones. Classic NetCDF had none, and converted files keep its mark.
bool is_marked_unsigned(Attributes const& attributes);

}  // namespace shardops::io
