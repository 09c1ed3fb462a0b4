#include "shardops/io/read/source.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "shardops/core/error.hpp"
#include "shardops/io/read/origin.hpp"
#include "shardops/io/read/reshape.hpp"
#include "shardops/io/read/slice.hpp"

namespace shardops::io {
namespace {

/// The axes that an option lists, counted from the front.
std::vector<Index> distinct_axes(char const* option, std::vector<Index> const& listed, Shape const& shape) {
  auto const rank = static_cast<Index>(shape.size());
  std::vector<Index> axes;
  for (Index const given : listed) {
    if (given < -rank || given >= rank) {
      throw InputError(fmt::format("{} names axis {}, but the tensor has {} axes, counted from 0: its shape is {}",
                                   option, given, rank, to_string(shape)));
    }
    Index const axis = given < 0 ? given + rank : given;
    if (std::count(axes.begin(), axes.end(), axis) > 0) {
      throw InputError(fmt::format("{} is {}, which names axis {} twice", option, to_string(listed), axis));
    }
    axes.push_back(axis);
  }
  return axes;
}

std::vector<Index> order_of_axes(TensorForm const& form, Shape const& shape) {
  if (!form.permute) {
    std::vector<Index> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    return order;
  }
  if (form.permute->size() != shape.size()) {
    throw InputError(fmt::format("permute is {}, but must name each of the {} axes of the shape {}",
                                 to_string(*form.permute), shape.size(), to_string(shape)));
  }
  return distinct_axes("permute", *form.permute, shape);
}

Shape permuted(Shape const& shape, std::vector<Index> const& order) {
  Shape result(shape.size());
  std::transform(order.begin(), order.end(), result.begin(), [&](Index axis) { return shape[axis]; });
  return result;
}

/// Applies slice, permute, flip and reshape by changing the windows that the origin is asked to fill.
class ArrangedSource : public Source {
 public:
  ArrangedSource(std::unique_ptr<Origin> origin, TensorForm const& form)
      : origin_(std::move(origin)),
        slice_(origin_->shape(), form.slice),
        order_(order_of_axes(form, slice_.shape())),
        permuted_(permuted(slice_.shape(), order_)),
        flipped_(distinct_axes("flip", form.flip, permuted_)),
        reshape_(permuted_, form.reshape.value_or(permuted_)) {
    std::sort(flipped_.begin(), flipped_.end());
  }

  Shape const& shape() const override { return reshape_.shape(); }

  void read(Box const& box, Element element, void* host) const override { read_boxes({box}, element, host); }

  void read_boxes(std::vector<Box> const& boxes, Element element, void* host) const override {
    require_readable_as(element);
    std::vector<Window> windows;
    auto* next = static_cast<std::byte*>(host);
    for (Box const& box : boxes) {
      if (volume(box) == 0) continue;
      if (box.size() != shape().size() || intersect(box, whole(shape())) != box) {
        throw std::out_of_range("a box lies outside the tensor " + to_string(shape()));
      }
      windows.push_back(Window::row_major(box, element, next));
      next += volume(box) * size_of(element);
    }
    reshape_.read(windows, [&](std::vector<Window> parts) {
      for (Window& part : parts) part = in_origin(part);
      origin_->read(slice_.lattice(), parts);
    });
  }

  void require_readable_as(Element element) const override { origin_->require_readable_as(element); }

  std::optional<Shape> first_missing(Box const& box) const override {
    std::optional<Shape> first;
    for_each_piece(box, 8 * piece_elements, [&](Box const& piece) {
      if (first) return;
      std::vector<double> values(volume(piece));
      reshape_.read({Window::row_major(piece, Element::float64, values.data())}, [&](std::vector<Window> parts) {
        for (Window& part : parts) part = in_origin(part);
        origin_->read_masked(slice_.lattice(), parts);
      });
      auto const found = std::find_if(values.begin(), values.end(), [](double value) { return std::isnan(value); });
      if (found != values.end()) first = index_in(piece, found - values.begin());
    });
    return first;
  }

  Coordinates coordinates() const override {
    Coordinates sliced = rearranged(origin_->coordinates(), [&](int axis) { return slice_.fate_of(axis); });
    return rearranged(std::move(sliced), [&](int axis) { return fate_of(axis); });
  }

  std::vector<std::string> files() const override { return origin_->files(); }

  std::string fingerprint() const override {
    return fmt::format("{}{} permute {} flip {} shape {}", origin_->fingerprint(), slice_.fingerprint(),
                       to_string(order_), to_string(flipped_), to_string(shape()));
  }

 private:
  bool is_flipped(Index axis) const { return std::binary_search(flipped_.begin(), flipped_.end(), axis); }

  AxisFate fate_of(int sliced_axis) const {
    for (int axis = 0; axis < static_cast<int>(shape().size()); ++axis) {
      auto const before = reshape_.axis_before(axis);
      if (!before || order_[*before] != sliced_axis) continue;
      return is_flipped(*before) ? AxisFate{axis, shape()[axis] - 1, -1, shape()[axis]} : AxisFate{axis};
    }
    return {};
  }

  Window in_origin(Window const& window) const {
    Window result = window;
    for (std::size_t axis = 0; axis < order_.size(); ++axis) {
      Range range = window.box[axis];
      Index stride = window.stride[axis];
      if (is_flipped(static_cast<Index>(axis))) {
        result.first += (range.size() - 1) * stride * size_of(window.element);
        range = {permuted_[axis] - range.end, permuted_[axis] - range.begin};
        stride = -stride;
      }
      result.box[order_[axis]] = range;
      result.stride[order_[axis]] = stride;
    }
    return slice_.on_lattice(result);
  }

  std::unique_ptr<Origin> origin_;
  Slice slice_;
  std::vector<Index> order_;
  Shape permuted_;
  std::vector<Index> flipped_;
  Reshape reshape_;
};

}  // namespace

std::unique_ptr<Source> open_source(TensorForm const& form) {
  auto const* const stored = std::get_if<StoredTensor>(&form.origin);
  auto origin = stored != nullptr ? open_origin(*stored) : open_origin(std::get<RandomTensor>(form.origin));
  return std::make_unique<ArrangedSource>(std::move(origin), form);
}

}  // namespace shardops::io
