#include "shardops/io/hdf5/dataset.hpp"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "shardops/core/heartbeat.hpp"
#include "shardops/io/hdf5/encoding.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/hdf5/mappings.hpp"
#include "shardops/io/hdf5/netcdf.hpp"

namespace shardops::io {
namespace {

namespace fs = std::filesystem;

constexpr int deepest_nesting = 8;

void require_filters(hid_t creation, std::string const& address) {
  for (int i = 0; i < checked(H5Pget_nfilters(creation)); ++i) {
    std::array<char, 64> name{};
    H5Z_filter_t const filter =
        checked(H5Pget_filter2(creation, i, nullptr, nullptr, nullptr, name.size() - 1, name.data(), nullptr));
    if (H5Zfilter_avail(filter) > 0) continue;
    throw InputError(fmt::format(
        "{} is compressed with HDF5 filter {}{}, which is not installed: set HDF5_PLUGIN_PATH to the folder of its "
        "plug-in, or save the data with gzip, lzf or no compression",
        address, filter, name[0] != 0 ? fmt::format(" ({})", name.data()) : ""));
  }
}

/// HDF5 reads zeros past the end of a raw file that holds a dataset's values.
void add_raw_files(hid_t dataset, hid_t creation, std::string const& address, std::set<std::string>& files) {
  hsize_t remaining = H5Dget_storage_size(dataset);
  for (int i = 0; i < checked(H5Pget_external_count(creation)); ++i) {
    std::array<char, 4096> name{};
    off_t offset = 0;
    hsize_t bytes = 0;
    checked(H5Pget_external(creation, i, name.size() - 1, name.data(), &offset, &bytes));
    bytes = std::min(bytes, remaining);
    remaining -= bytes;
    fs::path const path = fs::path(file_of(dataset)).parent_path() / name.data();
    std::error_code error;
    if (bytes > 0 && (fs::file_size(path, error) < offset + bytes || error)) {
      throw InputError(fmt::format("{} keeps its values in {}, which is missing or has fewer than {} bytes", address,
                                   path.string(), offset + bytes));
    }
    files.insert(path.string());
  }
}

/// Access properties that note each file in which an external link is followed.
Handle noting_links(std::set<std::string>& files) {
  auto const note = [](char const* file, char const* /*group*/, char const* /*target_file*/, char const* /*target*/,
                       unsigned* /*flags*/, hid_t /*access*/, void* list) -> herr_t {
    static_cast<std::set<std::string>*>(list)->insert(file);
    return 0;
  };
  Handle access(H5Pcreate(H5P_DATASET_ACCESS));
  checked(H5Pset_elink_cb(access, note, &files));
  return access;
}

Shape chunk_of(hid_t creation, std::size_t rank) {
  if (H5Pget_layout(creation) != H5D_CHUNKED) return {};
  std::vector<hsize_t> sides(rank);
  checked(H5Pget_chunk(creation, static_cast<int>(rank), sides.data()));
  if (std::count(sides.begin(), sides.end(), 0) > 0) throw RunError("its chunks are empty");
  return {sides.begin(), sides.end()};
}

/// HDF5 keeps every source open, and reads fill values for those that it then cannot open.
void require_descriptors(std::size_t files, std::string const& address) {
  rlim_t const needed = files + 256;
  rlimit limit{};
  if (files < 64 || getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= needed) return;
  limit.rlim_cur = needed;
  if (setrlimit(RLIMIT_NOFILE, &limit) == 0) return;
  throw InputError(fmt::format("{} needs {} files open at once, over the limit of {}: raise `ulimit -n`", address,
                               needed, limit.rlim_max));
}

Shape long_sides(Box const& box) {
  Shape sides = extents(box);
  sides.erase(std::remove(sides.begin(), sides.end(), 1), sides.end());
  return sides;
}

void require_fit(Mapping const& mapping, Hyperslab const& source, Hyperslab const& joined) {
  std::string const joined_address = address_of(joined.file, joined.dataset);
  std::string const source_address = address_of(source.file, source.dataset);
  auto const within = [](Range range, Index side) { return range.end <= side; };
  auto const& bounds = mapping.source_bounds;
  if (bounds ? !std::equal(bounds->begin(), bounds->end(), source.shape.begin(), source.shape.end(), within)
             : mapping.elements > 0 && mapping.elements != volume(source.shape)) {
    throw InputError(
        fmt::format("the source {} has the shape {}, which is not what the virtual dataset {} was made for",
                    source_address, to_string(source.shape), joined_address));
  }
  Packing const& own = source.encoding.packing;
  Packing const& applied = joined.encoding.packing;
  auto const is_masked = [&](long double mark) {
    return std::count(applied.missing.begin(), applied.missing.end(), mark) > 0;
  };
  if ((own.scales() && (own.scale != applied.scale || own.offset != applied.offset)) ||
      (own.valid_min && own.valid_min != applied.valid_min) || (own.valid_max && own.valid_max != applied.valid_max) ||
      !std::all_of(own.missing.begin(), own.missing.end(), is_masked)) {
    throw InputError(fmt::format(
        "the source {} has a scale_factor, add_offset, _FillValue or valid range that the virtual dataset {} lacks: "
        "copy those attributes to it, or join the sources with `files`",
        source_address, joined_address));
  }
}

/// Lengthens a NetCDF variable to the shape of its dimensions.
void add_padding(Hyperslab padding, Shape const& shape, Dataset& dataset) {
  Encoding& encoding = padding.encoding;
  encoding.packing.masks_fill = encoding.bytes() > 1;
  encoding.number = Number::long_double;
  encoding.swapped = false;
  padding.is_padding = true;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    padding.in_tensor = whole(dataset.shape);
    padding.in_tensor[axis] = {dataset.shape[axis], shape[axis]};
    padding.in_dataset = padding.in_tensor;
    dataset.shape[axis] = shape[axis];
    if (volume(padding.in_tensor) > 0) dataset.slabs.push_back(padding);
  }
}

class Describer {
 public:
  explicit Describer(bool as_bfloat16) : as_bfloat16_(as_bfloat16) {}

  Dataset describe(std::string const& file, std::string const& name, bool as_variable) {
    open(file);
    Inspected found = inspect(file, as_variable ? path_of_variable(file_, name) : name, 0);
    Dataset dataset{found.whole.shape, std::move(found.sources), std::move(files_)};
    if (dataset.slabs.empty()) dataset.slabs.push_back(found.whole);
    if (as_variable) {
      if (is_bare_dimension(found.dataset)) refuse_bare_dimension(address_of(file, name));
      dataset.has_scales = has_attribute(found.dataset, "DIMENSION_LIST");
      add_padding(found.whole, shape_of_variable(found.dataset), dataset);
    }
    for (Index const side : found.whole.encoding.element_shape) {
      dataset.shape.push_back(side);
      for (Hyperslab& slab : dataset.slabs) {
        slab.in_dataset.push_back({0, side});
        slab.in_tensor.push_back({0, side});
      }
    }
    volume(dataset.shape);
    return dataset;
  }

 private:
  struct Inspected {
    Hyperslab whole;
    /// The sources of a virtual dataset, if it is plain enough that they can be read in its place.
    std::vector<Hyperslab> sources;
    Handle dataset{};
  };

  void open(std::string const& file) {
    if (file != path_ || file_ < 0) file_ = open_input(file);
    path_ = file;
  }

  Inspected inspect(std::string const& file, std::string const& name, int depth) {
    std::string const address = address_of(file, name);
    if (depth > deepest_nesting) {
      throw InputError(fmt::format("{} is a virtual dataset that is its own source, or is nested over {} deep", address,
                                   deepest_nesting));
    }
    heartbeat();
    return reading(address, [&] {
      open(file);
      Handle dataset = open_dataset(file_, name, noting_links(files_));
      Handle const creation(H5Dget_create_plist(dataset));
      if (H5Sget_simple_extent_type(Handle(H5Dget_space(dataset))) == H5S_NULL) {
        throw InputError(address + " has neither a shape nor values: save an array there");
      }
      require_filters(creation, address);
      files_.insert({file, file_of(dataset)});
      add_raw_files(dataset, creation, address, files_);
      Shape const shape = shape_of_dataset(dataset);
      volume(shape);
      Encoding const encoding = encoding_of(dataset, as_bfloat16_, address);
      bool const is_filtered = H5Pget_nfilters(creation) > 0;
      Inspected found{
          {file, name, shape, chunk_of(creation, shape.size()), is_filtered, encoding, whole(shape), whole(shape)}, {}};
      if (H5Pget_layout(creation) == H5D_VIRTUAL) {
        found.sources = sources_of(found.whole, mappings_of(dataset, address), depth);
      }
      found.dataset = std::move(dataset);
      return found;
    });
  }

  std::vector<Hyperslab> sources_of(Hyperslab& joined, std::vector<Mapping> const& mappings, int depth) {
    std::vector<Hyperslab> sources;
    std::vector<Box> boxes;
    std::size_t const files_before = files_.size();
    for (Mapping const& mapping : mappings) {
      Hyperslab source = inspect(mapping.file, mapping.dataset, depth + 1).whole;
      require_fit(mapping, source, joined);
      if (source.encoding.packing.masks_fill) {
        // No attribute gives a default fill, so there is none that the virtual dataset could have copied.
        joined.encoding.packing.fill = source.encoding.packing.fill;
        joined.encoding.packing.masks_fill = true;
      }
      if (mapping.source_bounds) source.in_dataset = *mapping.source_bounds;
      if (!mapping.in_virtual || long_sides(*mapping.in_virtual) != long_sides(source.in_dataset)) continue;
      source.in_tensor = *mapping.in_virtual;
      source.encoding.packing = joined.encoding.packing;
      if (source.encoding.number != joined.encoding.number) continue;
      if (source.encoding.element_shape != joined.encoding.element_shape) continue;
      boxes.push_back(source.in_tensor);
      sources.push_back(std::move(source));
    }
    bool const is_plain = sources.size() == mappings.size() && tile_exactly(boxes, joined.shape);
    if (!is_plain || depth > 0)
      require_descriptors(files_.size() - files_before, address_of(joined.file, joined.dataset));
    return is_plain ? sources : std::vector<Hyperslab>{};
  }

  bool as_bfloat16_;
  std::set<std::string> files_;
  std::string path_;
  Handle file_;
};

}  // namespace

Dataset describe_dataset(std::string const& file, std::string const& name, bool as_bfloat16) {
  return Describer(as_bfloat16).describe(file, name, false);
}

Dataset describe_variable(std::string const& file, std::string const& name, bool as_bfloat16) {
  return reading(address_of(file, name), [&] { return Describer(as_bfloat16).describe(file, name, true); });
}

}  // namespace shardops::io
