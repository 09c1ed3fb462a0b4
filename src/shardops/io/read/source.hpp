#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shardops/core/element.hpp"
#include "shardops/core/tensor_form.hpp"
#include "shardops/io/coordinates.hpp"

namespace shardops::io {

/// A tensor in files, or a random one, with its options applied. No call is collective. Bad files throw InputError,
/// whose message names the file, the cause and the cure, but not the deck's key.
class Source {
 public:
  virtual ~Source() = default;

  virtual Shape const& shape() const = 0;

  /// Fills `host` with the box, row-major, in bounded pieces with a heartbeat between them. Reals are rounded once.
  /// Element::int64 refuses a value that is not whole or does not fit.
  virtual void read(Box const& box, Element element, void* host) const = 0;

  /// As `read`, for boxes that lie one after another in `host`. Each file is opened once for all of them.
  virtual void read_boxes(std::vector<Box> const& boxes, Element element, void* host) const = 0;

  /// Throws what `read` would for this element type, as far as that is known without the data.
  virtual void require_readable_as(Element element) const = 0;

  /// The index of the first value in the box that is NaN, or that netCDF4-python would mask.
  virtual std::optional<Shape> first_missing(Box const& box) const = 0;

  /// On the axes of shape(), and in its order. An axis that `reshape` merges or splits loses its own.
  virtual Coordinates coordinates() const = 0;

  /// Every file that the values come from, the sources of virtual datasets too.
  virtual std::vector<std::string> files() const = 0;

  /// Text that changes when those files or the options do, but not when their folder does. It reads no more than
  /// 64 KiB of each file, and throws InputError if one has changed since it was opened or since an earlier call.
  virtual std::string fingerprint() const = 0;
};

/// Reads metadata alone. The origin of `form` is not a StepTensor.
std::unique_ptr<Source> open_source(TensorForm const& form);

}  // namespace shardops::io
