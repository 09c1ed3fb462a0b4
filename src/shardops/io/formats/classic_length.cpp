// netCDF-C reads zeros past the end of a classic file, and does not tell where a variable lies. So this walks the
// header, as the NetCDF Classic Format Specification lays it out, for the length that the file must have.

#include <netcdf.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>

#include "shardops/core/files/refusals.hpp"
#include "shardops/io/formats/classic_netcdf.hpp"
#include "shardops/io/formats/flat.hpp"

namespace shardops::io {
namespace {

class ClassicHeader {
 public:
  explicit ClassicHeader(std::string const& file)
      : file_(file), stream_(file, std::ios::binary | std::ios::ate), size_(stream_.tellg()) {
    stream_.seekg(0);
    skip(3);
    version_ = number(1);
  }

  void require_all_values() {
    Index const records = count();
    Shape dimensions;
    for_each_named([&] { dimensions.push_back(count()); });
    skip_attributes();
    // Where each variable ends, or its first record does, and the bytes of that.
    std::vector<std::pair<Index, Index>> in_records;
    Index needed = 0;
    for_each_named([&] {
      Shape shape = sides_among(dimensions);
      bool const has_records = !shape.empty() && shape[0] == 0;
      if (has_records) shape.erase(shape.begin());
      skip_attributes();
      Index const bytes = end_of_flat(0, shape, type_bytes(), file_);
      skip(count_bytes());  // its size again, which is wrong for a large variable
      Index const end = end_of_flat(number(version_ == 1 ? 4 : 8), {bytes}, 1, file_);
      if (has_records) in_records.emplace_back(end, bytes);
      if (!has_records) needed = std::max(needed, end);
    });
    // Records are padded to whole words, unless only one variable has them.
    Index const unit = in_records.size() == 1 ? 1 : 4;
    Index record_bytes = 0;
    for (auto const& each : in_records)
      record_bytes = end_of_flat(record_bytes, {ceil_div(each.second, unit)}, unit, file_);
    for (auto const& each : in_records) {
      if (records > 0) needed = std::max(needed, end_of_flat(each.first, {records - 1}, record_bytes, file_));
    }
    if (needed > size_) refuse_truncated(file_, size_, needed);
  }

 private:
  void advance(Index bytes) {
    at_ = end_of_flat(at_, {bytes}, 1, file_);
    if (at_ > size_) refuse_truncated(file_, size_, at_);
  }

  void skip(Index bytes) {
    advance(bytes);
    stream_.ignore(bytes);
  }

  Index number(int bytes) {
    advance(bytes);
    std::uint64_t value = 0;
    for (int i = 0; i < bytes; ++i) value = value << 8 | static_cast<unsigned char>(stream_.get());
    if (value > std::numeric_limits<Index>::max() / 16) refuse_damaged(file_, "its header has an absurd size");
    return static_cast<Index>(value);
  }

  int count_bytes() const { return version_ == 5 ? 8 : 4; }
  Index count() { return number(count_bytes()); }

  /// netCDF-C trusts these counts, and overruns its buffers.
  Index count_up_to(Index most, char const* what) {
    Index const value = count();
    if (value > most) refuse_damaged(file_, std::string("its header has an impossible ") + what);
    return value;
  }

  Index type_bytes() {
    constexpr std::array<Index, 11> by_type{1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8};
    Index const type = number(4);
    if (type < NC_BYTE || type > NC_UINT64) refuse_damaged(file_, "its header has an unknown type");
    return by_type[type - NC_BYTE];
  }

  /// A list of dimensions, attributes or variables.
  void for_each_named(FunctionRef<void()> after_name) {
    skip(4);
    for (Index left = count(); left > 0; --left) {
      Index const length = count_up_to(NC_MAX_NAME, "name");
      if (length == 0) refuse_damaged(file_, "its header has an empty name");
      skip(round_up(length, 4));
      after_name();
    }
  }

  void skip_attributes() {
    for_each_named([&] {
      Index const bytes = type_bytes();
      skip(round_up(bytes * count(), 4));
    });
  }

  Shape sides_among(Shape const& dimensions) {
    Shape shape(count_up_to(NC_MAX_VAR_DIMS, "number of axes"));
    for (Index& side : shape) side = dimensions[count_up_to(static_cast<Index>(dimensions.size()) - 1, "dimension")];
    return shape;
  }

  std::string file_;
  std::ifstream stream_;
  Index size_;
  Index at_ = 0;
  Index version_ = 0;
};

}  // namespace

void require_whole_classic_netcdf(std::string const& file) { ClassicHeader(file).require_all_values(); }

}  // namespace shardops::io
