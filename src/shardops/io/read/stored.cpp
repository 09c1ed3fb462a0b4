// Tensors in files: one dataset or a stack of several, in one file or joined from part files.

#include <fmt/format.h>

#include <algorithm>

#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"
#include "shardops/io/formats/formats.hpp"
#include "shardops/io/read/coordinate_variables.hpp"
#include "shardops/io/read/file_stamps.hpp"
#include "shardops/io/read/glob.hpp"
#include "shardops/io/read/origin.hpp"

namespace shardops::io {
namespace {

/// Puts `part` after what `whole` has on `axis`. They have the same other sides.
void append_dataset(Dataset part, int axis, Dataset& whole) {
  Index const offset = whole.shape[axis];
  whole.shape[axis] = checked_sum(offset, part.shape[axis]);
  volume(whole.shape);
  whole.files.merge(part.files);
  for (Hyperslab& slab : part.slabs) {
    slab.in_tensor[axis].begin += offset;
    slab.in_tensor[axis].end += offset;
    whole.slabs.push_back(std::move(slab));
  }
}

Dataset with_new_axis(Dataset dataset, int axis) {
  dataset.shape.insert(dataset.shape.begin() + axis, 1);
  for (Hyperslab& slab : dataset.slabs) slab.in_tensor.insert(slab.in_tensor.begin() + axis, {0, 1});
  return dataset;
}

class StoredOrigin : public Origin {
 public:
  explicit StoredOrigin(StoredTensor const& tensor)
      : names_(tensor.datasets.empty() ? std::vector{tensor.dataset} : tensor.datasets) {
    auto const files = tensor.glob ? matches_of(tensor.files.at(0)) : tensor.files;
    if (files.empty()) throw InputError("the list of files is empty");
    for (std::size_t i = 0; i < files.size(); ++i) {
      std::vector<Dataset> layers = layers_in(files[i], tensor.as_bfloat16);
      if (i == 0) choose_axes(tensor, files, layers[0].shape);
      auto const labelled =
          std::find_if(layers.begin(), layers.end(), [](Dataset const& each) { return each.has_scales; });
      if (labelled != layers.end()) {
        with_scales_.push_back(
            {files[i], names_[labelled - layers.begin()], labelled->slabs[0].format, joined_length()});
      }
      add_sides(layers[0].shape, files[i]);
      Dataset part = stacked(std::move(layers));
      stamps_.add_part(files[i], part.files);
      if (i == 0) {
        joined_ = std::move(part);
      } else {
        append_dataset(std::move(part), axis_ < 0 ? stack_ : after_stacking(axis_), joined_);
      }
    }
    if (with_scales_.size() > 1) joined_coordinates(with_scales_, axis_, 0);  // refuses other grids
    for (std::string const& name : names_) options_ += address_of("", name);
    options_ += fmt::format(" axis {} bfloat16 {}", axis_, tensor.as_bfloat16);
    if (stack_ >= 0) options_ += fmt::format(" stack {}", stack_);
  }

  Shape const& shape() const override { return joined_.shape; }
  std::vector<std::string> files() const override { return {joined_.files.begin(), joined_.files.end()}; }
  std::string fingerprint() const override { return stamps_.fingerprint(options_); }

  void read(Lattice const& lattice, std::vector<Window> const& windows) const override {
    reader_.read(joined_.slabs, lattice, windows);
  }

  void read_masked(Lattice const& lattice, std::vector<Window> const& windows) const override {
    auto slabs = joined_.slabs;
    for (Hyperslab& slab : slabs) slab.encoding.packing.masks_fill = slab.encoding.bytes() > 1;
    reader_.read(slabs, lattice, windows);
  }

  Coordinates coordinates() const override {
    if (!coordinates_) coordinates_ = joined_coordinates(with_scales_, axis_, joined_length());
    return rearranged(*coordinates_, [&](int axis) { return AxisFate{after_stacking(axis)}; });
  }

 private:
  int after_stacking(int axis) const { return stack_ >= 0 && axis >= stack_ ? axis + 1 : axis; }
  Index joined_length() const { return axis_ < 0 || sides_.empty() ? 0 : sides_[axis_]; }

  /// The named datasets of a file, which have one shape.
  std::vector<Dataset> layers_in(std::string const& file, bool as_bfloat16) const {
    std::vector<Dataset> layers;
    for (std::string const& name : names_) {
      Dataset const& layer = layers.emplace_back(describe_array(file, name, as_bfloat16));
      if (names_.size() > 1 && layer.slabs[0].format == Format::npy) {
        throw InputError(file + " has one array, not a list of datasets: to stack .npy files, list them in `files`");
      }
      if (layer.shape == layers[0].shape) continue;
      throw InputError(fmt::format("stack needs datasets of one shape, but {} has {}, and {} has {}",
                                   address_of(file, names_[0]), to_string(layers[0].shape), name,
                                   to_string(layer.shape)));
    }
    return layers;
  }

  void choose_axes(StoredTensor const& tensor, std::vector<std::string> const& files, Shape const& first) {
    auto const rank = static_cast<Index>(first.size());
    auto const among = [&](Index count, char const* key, Index axis, std::string const& cure) {
      if (axis >= -count && axis < count) return static_cast<int>(axis < 0 ? axis + count : axis);
      throw InputError(fmt::format("{} is {}, but {} has {} axes, with the shape {}{}", key, axis,
                                   address_of(files[0], names_[0]), rank, to_string(first), cure));
    };
    if (tensor.stack)
      stack_ = among(rank + 1, "stack", *tensor.stack, fmt::format(": the new one may be 0 to {}", rank));
    if (tensor.stack && tensor.datasets.empty()) {
      axis_ = -1;
    } else if (tensor.axis != 0 || files.size() > 1) {
      axis_ = among(rank, "axis", tensor.axis, rank == 0 ? ": stack = 0 lines scalars up" : "");
    }
    sides_ = first;
    if (axis_ >= 0 && rank > 0) sides_[axis_] = 0;
  }

  void add_sides(Shape const& part, std::string const& file) {
    bool const joins = axis_ >= 0 && !part.empty() && part.size() == sides_.size();
    Shape others = part;
    if (joins) others[axis_] = sides_[axis_];
    if (others != sides_) {
      throw InputError(fmt::format(
          "{} has the shape {}, but the parts before it {} {}: {}", address_of(file, names_[0]), to_string(part),
          axis_ < 0 ? "have" : "make", to_string(sides_),
          axis_ < 0 ? "stack needs files of one shape" : fmt::format("they may differ on axis {} only", axis_)));
    }
    if (joins) sides_[axis_] = checked_sum(sides_[axis_], part[axis_]);
  }

  Dataset stacked(std::vector<Dataset> layers) const {
    if (stack_ < 0) return std::move(layers[0]);
    Dataset all = with_new_axis(std::move(layers[0]), stack_);
    for (std::size_t i = 1; i < layers.size(); ++i)
      append_dataset(with_new_axis(std::move(layers[i]), stack_), stack_, all);
    return all;
  }

  std::vector<std::string> names_;
  /// The axis of the datasets along which the files are joined, or -1 if they are stacked.
  int axis_ = 0;
  /// The new axis, or -1 if there is none.
  int stack_ = -1;
  /// The shape without the new axis.
  Shape sides_;
  Dataset joined_;
  std::vector<PartFile> with_scales_;
  /// A step may be drafted many times, and reading them opens every part.
  mutable std::optional<Coordinates> coordinates_;
  FileStamps stamps_;
  std::string options_;
  mutable SlabReader reader_;
};

}  // namespace

std::unique_ptr<Origin> open_origin(StoredTensor const& tensor) { return std::make_unique<StoredOrigin>(tensor); }

}  // namespace shardops::io
