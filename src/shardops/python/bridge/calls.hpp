#pragma once

#include "shardops/comm/comm.hpp"
#include "shardops/exec/views.hpp"
#include "shardops/python/bridge/bridge.hpp"

namespace shardops::python {

/// That of the latest `enter`.
Space const& current_space();

template <class T>
T* at(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// The package has checked the type and the axes.
template <class T, int Rank>
Out<T, Rank> view(Array const& array) {
  if (array.element != element_of<T>() || array.shape.size() != Rank)
    throw std::logic_error("an array is of the wrong kind");
  return shaped_view<Rank>(at<T>(array.data), array.shape);
}

template <class T, int Rank>
std::optional<Out<T, Rank>> view(MaybeArray const& array) {
  return array ? std::optional(view<T, Rank>(*array)) : std::nullopt;
}

template <class T>
In<T, 1> view_or_empty(MaybeArray const& array) {
  return array ? view<T, 1>(*array) : Out<T, 1>();
}

}  // namespace shardops::python
