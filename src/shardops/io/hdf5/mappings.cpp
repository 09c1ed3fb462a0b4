#include "shardops/io/hdf5/mappings.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "shardops/core/error.hpp"
#include "shardops/io/hash.hpp"

namespace shardops::io {
namespace {

namespace fs = std::filesystem;

/// In a source's name %% is a per cent sign, and %b the number of a block in an endless series.
std::string expanded(std::string const& pattern, Index block) {
  std::string name;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    bool const escape = pattern[i] == '%' && i + 1 < pattern.size();
    if (escape) ++i;
    name += escape && pattern[i] == 'b' ? std::to_string(block) : std::string(1, pattern[i]);
  }
  return name;
}

/// The places where HDF5 looks for a source, in its order.
std::vector<fs::path> places_for(fs::path name, fs::path const& virtual_file) {
  std::vector<fs::path> places;
  if (name.is_absolute()) {
    places.push_back(name);
    name = name.filename();
  }
  char const* const prefixes = std::getenv("HDF5_VDS_PREFIX");
  std::istringstream list(prefixes != nullptr ? prefixes : "");
  std::string const origin = "${ORIGIN}";
  for (std::string prefix; std::getline(list, prefix, ':');) {
    if (prefix.rfind(origin, 0) == 0) prefix.replace(0, origin.size(), virtual_file.parent_path().string() + "/");
    places.push_back(prefix / name);
  }
  std::error_code ignored;
  places.insert(places.end(), {virtual_file.parent_path() / name, fs::absolute(name, ignored),
                               fs::canonical(virtual_file, ignored).parent_path() / name});
  return places;
}

std::string find_source(std::string const& name, std::string const& virtual_file, std::string const& address) {
  if (name == ".") return virtual_file;
  std::error_code ignored;
  for (fs::path const& place : places_for(name, fs::absolute(virtual_file, ignored))) {
    if (fs::exists(place, ignored)) return place.string();
  }
  throw InputError(fmt::format("{} is a virtual dataset whose source {} is missing: put that file beside {}", address,
                               name, fs::path(virtual_file).filename().string()));
}

struct Endless {
  std::size_t axis;
  Index start;
  Index stride;
};

std::optional<Endless> endless_axis(hid_t space) {
  if (H5Sget_select_type(space) != H5S_SEL_HYPERSLABS || H5Sis_regular_hyperslab(space) <= 0) return std::nullopt;
  std::size_t const rank = checked(H5Sget_simple_extent_ndims(space));
  std::vector<hsize_t> start(rank);
  std::vector<hsize_t> stride(rank);
  std::vector<hsize_t> count(rank);
  std::vector<hsize_t> block(rank);
  checked(H5Sget_regular_hyperslab(space, start.data(), stride.data(), count.data(), block.data()));
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (count[axis] != H5S_UNLIMITED && block[axis] != H5S_UNLIMITED) continue;
    return Endless{axis, static_cast<Index>(start[axis]), greater<Index>(static_cast<Index>(stride[axis]), 1)};
  }
  return std::nullopt;
}

Box bounds_of(hid_t space) {
  std::size_t const rank = checked(H5Sget_simple_extent_ndims(space));
  if (rank == 0) return {};
  std::vector<hsize_t> first(rank);
  std::vector<hsize_t> last(rank);
  checked(H5Sget_select_bounds(space, first.data(), last.data()));
  Box box(rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    box[axis] = {static_cast<Index>(first[axis]), static_cast<Index>(last[axis] + 1)};
  }
  return box;
}

}  // namespace

std::vector<Mapping> mappings_of(hid_t dataset, std::string const& address) {
  Shape const shape = shape_of_dataset(dataset);
  std::string const virtual_file = file_of(dataset);
  Handle const creation(H5Dget_create_plist(dataset));
  std::size_t count = 0;
  checked(H5Pget_virtual_count(creation, &count));
  std::vector<Mapping> mappings;
  for (std::size_t i = 0; i < count; ++i) {
    auto const file =
        text_from([&](char* text, auto size) { return H5Pget_virtual_filename(creation, i, text, size); });
    auto const name =
        text_from([&](char* text, auto size) { return H5Pget_virtual_dsetname(creation, i, text, size); });
    auto const add = [&](Index block) -> Mapping& {
      mappings.push_back({find_source(expanded(file, block), virtual_file, address), expanded(name, block), {}, 0, {}});
      return mappings.back();
    };
    Handle const target(H5Pget_virtual_vspace(creation, i));
    if (auto const endless = endless_axis(target)) {
      bool const is_series = expanded(file + name, 0) != expanded(file + name, 1);
      Index const length = greater<Index>(shape[endless->axis] - endless->start, 1);
      for (Index block = 0; block < (is_series ? ceil_div(length, endless->stride) : 1); ++block) add(block);
    } else if (Index const elements = checked(H5Sget_select_npoints(target)); elements > 0) {
      Mapping& mapping = add(0);
      mapping.elements = elements;
      if (Box const box = bounds_of(target); volume(box) == elements) mapping.in_virtual = box;
      Handle const source(H5Pget_virtual_srcspace(creation, i));
      if (H5Sget_select_type(source) != H5S_SEL_ALL) mapping.source_bounds = bounds_of(source);
    }
  }
  return mappings;
}

bool tile_exactly(std::vector<Box> const& boxes, Shape const& shape) {
  // Give each element a pseudo-random weight that is a product over the axes. Then a box's weight takes no time to
  // find, and a gap or an overlap changes the total.
  auto const weight = [](Box const& box) {
    std::uint64_t product = 1;
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      product *= split_mix(axis, box[axis].end) - split_mix(axis, box[axis].begin);
    }
    return product;
  };
  std::uint64_t total = 0;
  for (Box const& box : boxes) total += weight(box);
  return volume(boxes) == volume(shape) && total == weight(whole(shape));
}

}  // namespace shardops::io
