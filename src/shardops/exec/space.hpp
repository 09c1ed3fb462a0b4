#pragma once

#include <type_traits>

#include "shardops/core/element.hpp"
#include "shardops/core/shape.hpp"
#include "shardops/exec/compat.hpp"

namespace shardops {

using Space = Kokkos::DefaultExecutionSpace;
using Memory = Space::memory_space;

constexpr bool memory_is_host = std::is_same_v<Memory, Kokkos::HostSpace>;

namespace detail {
template <class T, int Rank>
struct Pointers : Pointers<T*, Rank - 1> {};
template <class T>
struct Pointers<T, 0> {
  using type = T;
};
}  // namespace detail

/// A caller's tensor: row-major and without padding, on every back end. Any LayoutRight view in `Memory` converts to
/// it. It does not keep the memory alive.
template <class T, int Rank>
using Out = Kokkos::View<typename detail::Pointers<T, Rank>::type, Kokkos::LayoutRight, Memory,
                         Kokkos::MemoryTraits<Kokkos::Unmanaged>>;
template <class T, int Rank>
using In = Out<T const, Rank>;

/// Memory in `Memory`, seen as a tensor with the given sides.
template <class T, class... Sides>
Out<T, sizeof...(Sides)> view_of(T* data, Sides... sides) {
  return Out<T, sizeof...(Sides)>(data, static_cast<std::size_t>(sides)...);
}

template <class View>
Shape shape_of(View const& view) {
  Shape shape(static_cast<std::size_t>(View::rank));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = static_cast<Index>(view.extent(axis));
  return shape;
}

/// A named span of time in Kokkos Tools.
class Region {
 public:
  explicit Region(char const* name) { Kokkos::Profiling::pushRegion(name); }
  Region(Region const&) = delete;
  Region& operator=(Region const&) = delete;
  ~Region() { Kokkos::Profiling::popRegion(); }
};

}  // namespace shardops
