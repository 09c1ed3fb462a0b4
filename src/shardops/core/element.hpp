#pragma once

#include <cstdint>
#include <type_traits>

#include "shardops/core/bfloat16.hpp"
#include "shardops/core/index.hpp"

namespace shardops {

/// The type that operands of type T are summed in, and that results have.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

/// The types that a tensor in memory can have. Only a decoded video can be uint8.
enum class Element { float32, float64, bfloat16, int64, uint8 };

template <class T>
constexpr Element element_of() {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Plain, float>) {
    return Element::float32;
  } else if constexpr (std::is_same_v<Plain, double>) {
    return Element::float64;
  } else if constexpr (std::is_same_v<Plain, bfloat16>) {
    return Element::bfloat16;
  } else if constexpr (std::is_same_v<Plain, std::uint8_t>) {
    return Element::uint8;
  } else {
    static_assert(std::is_same_v<Plain, Index>);
    return Element::int64;
  }
}

/// Real<T>, for a type known only at run time.
constexpr Element real_of(Element operand) { return operand == Element::float64 ? operand : Element::float32; }

constexpr Index size_of(Element element) {
  return element == Element::uint8 ? 1 : element == Element::bfloat16 ? 2 : element == Element::float32 ? 4 : 8;
}

constexpr char const* name_of(Element element) {
  return element == Element::float32    ? "float32"
         : element == Element::float64  ? "float64"
         : element == Element::bfloat16 ? "bfloat16"
         : element == Element::uint8    ? "uint8"
                                        : "int64";
}

/// Calls `visit` with a value of the real type that `element` names.
template <class Visit>
decltype(auto) visit_real(Element element, Visit const& visit) {
  if (element == Element::float64) return visit(double{});
  if (element == Element::bfloat16) return visit(bfloat16{});
  return visit(float{});
}

/// As visit_real, with Index too: every type that an operator can read.
template <class Visit>
decltype(auto) visit_element(Element element, Visit const& visit) {
  if (element == Element::int64) return visit(Index{});
  return visit_real(element, visit);
}

/// As visit_element, with std::uint8_t too: every type that an operator can make.
template <class Visit>
decltype(auto) visit_result(Element element, Visit const& visit) {
  if (element == Element::uint8) return visit(std::uint8_t{});
  return visit_element(element, visit);
}

}  // namespace shardops
