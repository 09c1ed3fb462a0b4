#include "shardops/io/formats/formats.hpp"

#include <algorithm>

#include "shardops/core/heartbeat.hpp"
#include "shardops/io/formats/classic_netcdf.hpp"
#include "shardops/io/formats/flat.hpp"
#include "shardops/io/hdf5/coordinates.hpp"
#include "shardops/io/hdf5/dataset.hpp"
#include "shardops/io/hdf5/input_file.hpp"

namespace shardops::io {
namespace {

/// What has no other mark is left to HDF5, whose own may come after a user's block, and which names the rest.
Format format_of_file(std::string const& file) {
  using namespace std::string_view_literals;
  auto const bytes = open_file_bytes(file);
  std::string const head = bytes->text(0, std::min<Index>(bytes->size(), 9));
  auto const has = [&](std::string_view mark, std::size_t at = 0) {
    return head.size() >= at && head.compare(at, mark.size(), mark) == 0;
  };
  // First, as it starts with a length, whose bytes may be those of any other mark.
  if (has("\0\0\0\0{"sv, 4)) return Format::safetensors;
  if (has("\x93NUMPY")) return Format::npy;
  if (has("PK\3\4") || has("PK\5\6")) return Format::npz;
  if (has("CDF\1") || has("CDF\2") || has("CDF\5")) return Format::classic_netcdf;
  if (has("\x80\2") || has("\x80\3") || has("\x80\4") || has("\x80\5")) refuse_pickle(file);
  return Format::hdf5;
}

}  // namespace

Dataset describe_array(std::string const& file, std::string const& name, bool as_bfloat16) {
  heartbeat();
  switch (format_of_file(file)) {
    case Format::classic_netcdf:
      return describe_classic_netcdf(file, name, as_bfloat16);
    case Format::npy:
      return describe_npy(*open_file_bytes(file), file, "", as_bfloat16);
    case Format::npz:
      return describe_npz(file, name, as_bfloat16);
    case Format::safetensors:
      return describe_safetensors(file, name, as_bfloat16);
    default:
      if (name.empty()) refuse_absent(file, name, reading(file, [&] { return datasets_in(open_input(file)); }));
      return describe_variable(file, name, as_bfloat16);
  }
}

std::unique_ptr<BoxReader> open_boxes(Hyperslab const& slab, bool revisits) {
  if (slab.format == Format::hdf5) return open_hdf5(slab, revisits);
  if (slab.format == Format::classic_netcdf) return open_classic_netcdf(slab);
  return open_flat(slab,
                   slab.format == Format::npz ? open_npz_member(slab.file, slab.dataset) : open_file_bytes(slab.file));
}

Coordinates coordinates_in(Format format, std::string const& file, std::string const& name, int unread_axis) {
  return (format == Format::hdf5 ? hdf5_coordinates : classic_netcdf_coordinates)(file, name, unread_axis);
}

}  // namespace shardops::io
