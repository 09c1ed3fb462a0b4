#pragma once

// Makes the .npy, .npz, safetensors and classic NetCDF files that the tests read.

#include <netcdf.h>

#include <algorithm>
#include <map>
#include <random>

#include "io/files.hpp"

namespace shardops::test {

/// Seeded. Both ends are included.
class Draw {
 public:
  explicit Draw(std::uint64_t seed) : engine_(seed) {}
  Index operator()(Index low, Index high) { return low + static_cast<Index>(engine_() % (high - low + 1)); }
  bool one_in(Index count) { return (*this)(1, count) == 1; }

 private:
  std::mt19937_64 engine_;
};

template <class T>
std::string bytes_as(Values const& values, bool big_endian = false) {
  std::string bytes;
  for (double const value : values) {
    auto const number = static_cast<T>(value);
    bytes.append(reinterpret_cast<char const*>(&number), sizeof number);
    if (big_endian) std::reverse(bytes.end() - sizeof number, bytes.end());
  }
  return bytes;
}

std::string npy_with_header(std::string const& header, std::string const& data, int version = 1);
std::string npy_of(std::string const& type, Shape const& shape, std::string const& data, bool fortran = false);

std::string safetensors_with_header(std::string const& header, std::string const& data);
/// The tensors have one type and one shape.
std::string safetensors_of(std::string const& type, Shape const& shape, std::map<std::string, std::string> const& data);

void save_zip(std::string const& path, std::map<std::string, std::string> const& members, bool compressed);

struct ClassicArray {
  std::string name;
  nc_type type;
  std::vector<std::string> dimensions;
  Values values;
  std::map<std::string, std::string> texts{};
  std::map<std::string, std::pair<nc_type, Values>> numbers{};
};

/// `kind` is 0, NC_64BIT_OFFSET or NC_64BIT_DATA. The dimension "time" is unlimited. Room is left after the header.
void save_classic(std::string const& path, int kind, std::map<std::string, Index> const& dimensions,
                  std::vector<ClassicArray> const& variables);

/// The message of the InputError that opening and reading the tensor throws, or "no error".
std::string refusal_of(TensorForm const& form, Element element = Element::float64);

/// All that this process has asked the system to read.
Index bytes_read();

}  // namespace shardops::test
