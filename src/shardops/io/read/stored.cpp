// Tensors in files: one dataset, or the same one of several part files, joined.

#include <fmt/format.h>
#include <glob.h>

#include <algorithm>

#include "shardops/io/hdf5/coordinates.hpp"
#include "shardops/io/hdf5/dataset.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/read/file_stamps.hpp"
#include "shardops/io/read/origin.hpp"

namespace shardops::io {
namespace {

/// Sorts as text does, with each number padded to one width.
std::string natural_key(std::string const& name) {
  constexpr std::size_t width = 255;
  std::string key;
  for (std::size_t i = 0; i < name.size();) {
    std::size_t const digits = std::min(name.find_first_not_of("0123456789", i), name.size()) - i;
    if (digits > 0) key.append(width - std::min(width, digits), '0');
    key.append(name, i, std::max<std::size_t>(digits, 1));
    i += std::max<std::size_t>(digits, 1);
  }
  return key;
}

std::vector<std::string> matches_of(std::string const& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::pair<std::string, std::string>> keyed;
  for (std::size_t i = 0; i < found.gl_pathc; ++i)
    keyed.emplace_back(natural_key(found.gl_pathv[i]), found.gl_pathv[i]);
  globfree(&found);
  if (keyed.empty()) throw InputError(fmt::format("no file matches {}", pattern));
  std::sort(keyed.begin(), keyed.end());
  std::vector<std::string> files(keyed.size());
  std::transform(keyed.begin(), keyed.end(), files.begin(), [](auto const& pair) { return pair.second; });
  return files;
}

class StoredOrigin : public Origin {
 public:
  explicit StoredOrigin(StoredTensor const& tensor)
      : parts_(tensor.glob ? matches_of(tensor.files.at(0)) : tensor.files), dataset_(tensor.dataset) {
    if (parts_.empty()) throw InputError("the list of files is empty");
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      Dataset part = describe_variable(parts_[i], dataset_, tensor.as_bfloat16);
      if (part.has_scales) with_scales_.push_back({parts_[i], i > 0 ? joined_.shape[axis_] : 0});
      stamps_.add_part(parts_[i], part.files);
      if (i > 0) {
        append(std::move(part), parts_[i]);
      } else {
        joined_ = std::move(part);
        axis_ = joining_axis(tensor.axis);
      }
    }
    if (with_scales_.size() > 1) joined_coordinates(with_scales_, dataset_, axis_, 0);  // refuses other grids
    fingerprint_ += fmt::format("{} axis {} bfloat16 {}", address_of("", dataset_), axis_, tensor.as_bfloat16);
  }

  Shape const& shape() const override { return joined_.shape; }
  void read(std::vector<Window> const& windows) const override { read_hyperslabs(joined_.slabs, windows); }
  std::vector<std::string> files() const override { return {joined_.files.begin(), joined_.files.end()}; }

  std::string fingerprint() const override { return stamps_.fingerprint(fingerprint_); }

  void read_masked(std::vector<Window> const& windows) const override {
    auto slabs = joined_.slabs;
    for (Hyperslab& slab : slabs) slab.encoding.packing.masks_fill = slab.encoding.bytes() > 1;
    read_hyperslabs(slabs, windows);
  }

  Coordinates coordinates() const override {
    return joined_coordinates(with_scales_, dataset_, axis_, shape().empty() ? 0 : shape()[axis_]);
  }

 private:
  int joining_axis(Index axis) const {
    auto const rank = static_cast<Index>(joined_.shape.size());
    if (axis == 0 && parts_.size() == 1) return 0;
    if (axis >= -rank && axis < rank) return static_cast<int>(axis < 0 ? axis + rank : axis);
    throw InputError(fmt::format("axis is {}, but {} has {} axes, with the shape {}", axis,
                                 address_of(parts_[0], dataset_), rank, to_string(joined_.shape)));
  }

  void append(Dataset part, std::string const& file) {
    Index const offset = joined_.shape[axis_];
    Shape others = part.shape;
    if (others.size() == joined_.shape.size()) others[axis_] = offset;
    if (others != joined_.shape) {
      throw InputError(
          fmt::format("{} has the shape {}, but the parts before it make {}: they may differ on axis {} only",
                      address_of(file, dataset_), to_string(part.shape), to_string(joined_.shape), axis_));
    }
    joined_.shape[axis_] = checked_sum(offset, part.shape[axis_]);
    volume(joined_.shape);
    joined_.files.merge(part.files);
    for (Hyperslab& slab : part.slabs) {
      slab.in_tensor[axis_].begin += offset;
      slab.in_tensor[axis_].end += offset;
      joined_.slabs.push_back(std::move(slab));
    }
  }

  std::vector<std::string> parts_;
  std::vector<PartFile> with_scales_;
  std::string dataset_;
  int axis_ = 0;
  Dataset joined_;
  FileStamps stamps_;
  std::string fingerprint_;
};

}  // namespace

std::unique_ptr<Origin> open_origin(StoredTensor const& tensor) { return std::make_unique<StoredOrigin>(tensor); }

}  // namespace shardops::io
