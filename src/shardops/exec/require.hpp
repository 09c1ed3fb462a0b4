#pragma once

// Checks of a caller's views. They throw InputError on this rank alone, so operators call them inside Comm::agree.

#include <string>

#include "shardops/core/error.hpp"
#include "shardops/exec/space.hpp"

namespace shardops {

/// Refuses a padded view, such as some columns of a wider matrix.
template <class View>
void require_contiguous(char const* key, View const& view) {
  if (view.size() == 0 || view.span_is_contiguous()) return;
  throw InputError(key, std::string(key) + " is not contiguous: copy it into a view of its own");
}

template <class View>
void require_shape(char const* key, View const& view, Shape const& shape) {
  if (shape_of(view) != shape) {
    throw InputError(key, std::string(key) + " has the shape " + to_string(shape_of(view)) + " on a rank where " +
                              to_string(shape) + " is needed");
  }
  require_contiguous(key, view);
}

}  // namespace shardops
