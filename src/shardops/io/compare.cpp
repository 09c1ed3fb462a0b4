#include "shardops/io/compare.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "shardops/io/hdf5/dataset.hpp"
#include "shardops/io/hdf5/encoding.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/hdf5/netcdf.hpp"
#include "shardops/io/hdf5/scale.hpp"

namespace shardops::io {
namespace {

constexpr Index compared_at_once = Index{1} << 22;

/// One of the two datasets of a name.
struct Side {
  std::string file;
  std::string name;
  Handle dataset;
  Handle type;
  Shape shape;

  Side(std::string const& path, std::string const& dataset_name)
      : file(path),
        name(dataset_name),
        dataset(open_dataset(open_input(path), dataset_name)),
        type(H5Dget_type(dataset)),
        shape(shape_of_dataset(dataset)) {}

  bool has_values() const { return H5Sget_simple_extent_npoints(Handle(H5Dget_space(dataset))) > 0; }

  template <class T>
  std::vector<T> read(Box const& box, hid_t memory_type, Index per_element = 1) const {
    std::vector<T> values(volume(box) * per_element);
    reading(address_of(file, name), [&] { read_box(dataset, box, memory_type, static_cast<void*>(values.data())); });
    return values;
  }
};

/// Counts the values that differ, and keeps the one that differs most.
class Tally {
 public:
  void add(Index position, long double a, long double b) {
    long double const error = std::isnan(a - b) ? HUGE_VALL : std::fabs(a - b);
    if (count_++ > 0 && error <= error_) return;
    error_ = error;
    position_ = position;
    a_ = a;
    b_ = b;
  }

  std::optional<std::string> report(Shape const& shape, int digits) const {
    if (count_ == 0) return std::nullopt;
    return fmt::format("{} of {} values differ, most at {}: {:.{}g} against {:.{}g}", count_, volume(shape),
                       to_string(index_in(whole(shape), position_)), a_, digits, b_, digits);
  }

 private:
  Index count_ = 0;
  Index position_ = 0;
  long double error_ = 0;
  long double a_ = 0;
  long double b_ = 0;
};

template <class Read, class Agree>
Tally tally_of(Shape const& shape, Read const& read_both, Agree const& agree) {
  Tally tally;
  Index position = 0;
  for_each_piece(whole(shape), compared_at_once, [&](Box const& box) {
    auto const [a, b] = read_both(box);
    for (std::size_t i = 0; i < a.size(); ++i, ++position) {
      if (!agree(a[i], b[i])) tally.add(position, a[i], b[i]);
    }
  });
  return tally;
}

std::vector<double> reals_of(Dataset const& dataset, Box const& box) {
  std::vector<double> values(volume(box));
  read_hyperslabs(dataset.slabs, {Window::row_major(box, Element::float64, values.data())});
  return values;
}

bool holds_integers(Side const& side, Dataset const& dataset) {
  return H5Tdetect_class(side.type, H5T_FLOAT) <= 0 && !dataset.slabs[0].encoding.packing.scales();
}

/// The bytes of a decoded video are rounded reals.
bool holds_levels(Side const& side) {
  return side.name.substr(side.name.rfind('/') + 1) == "video" && H5Tequal(side.type, H5T_NATIVE_UINT8) > 0;
}

std::vector<long double> integers_of(Dataset dataset, Box const& box) {
  // The upper half of uint64 is read as negative numbers.
  bool const wraps = dataset.slabs[0].encoding.number == Number::uint64;
  for (Hyperslab& slab : dataset.slabs) slab.encoding.number = wraps ? Number::int64 : slab.encoding.number;
  std::vector<Index> stored(volume(box));
  read_hyperslabs(dataset.slabs, {Window::row_major(box, Element::int64, stored.data())});
  std::vector<long double> values(stored.begin(), stored.end());
  for (long double& value : values) value += wraps && value < 0 ? 0x1p64L : 0;
  return values;
}

std::string shapes_differ(Shape const& a, Shape const& b) {
  return fmt::format("the shape is {} against {}", to_string(a), to_string(b));
}

double largest_finite(Dataset const& dataset) {
  double largest = 0;
  for_each_piece(whole(dataset.shape), compared_at_once, [&](Box const& box) {
    for (double const value : reals_of(dataset, box)) {
      if (std::isfinite(value)) largest = std::max(largest, std::fabs(value));
    }
  });
  return largest;
}

std::optional<std::string> compare_numbers(Side const& a, Side const& b, Tolerance const& tolerance) {
  Dataset const first = describe_dataset(a.file, a.name);
  Dataset const second = describe_dataset(b.file, b.name);
  if (first.shape != second.shape) return shapes_differ(first.shape, second.shape);
  bool const levels = holds_levels(a) && holds_levels(b);
  if (!levels && holds_integers(a, first) && holds_integers(b, second)) {
    auto const read_both = [&](Box const& box) { return std::pair{integers_of(first, box), integers_of(second, box)}; };
    return tally_of(first.shape, read_both, std::equal_to<>()).report(first.shape, 20);
  }
  double const rounding = levels && tolerance.relative > 0 ? 1 : 0;
  double const absolute =
      tolerance.absolute < 0 ? std::max(tolerance.relative * largest_finite(second), rounding) : tolerance.absolute;
  auto const read_both = [&](Box const& box) { return std::pair{reals_of(first, box), reals_of(second, box)}; };
  auto const agree = [&](double x, double y) {
    if (!std::isfinite(x) || !std::isfinite(y)) return x == y || (std::isnan(x) && std::isnan(y));
    return std::fabs(x - y) <= absolute + tolerance.relative * std::fabs(y);
  };
  return tally_of(first.shape, read_both, agree).report(first.shape, 9);
}

/// The bytes of text or records.
std::string bytes_of(Side const& side, Box const& box) {
  if (H5Tis_variable_str(side.type) > 0) {
    std::string bytes;
    for (char* const text : side.read<char*>(box, side.type)) {
      bytes.append(text != nullptr ? text : "").push_back('\0');
      H5free_memory(text);
    }
    return bytes;
  }
  if (H5Tdetect_class(side.type, H5T_VLEN) > 0 || H5Tdetect_class(side.type, H5T_REFERENCE) > 0) {
    throw InputError(address_of(side.file, side.name) + " holds lists or references, which only h5diff can compare");
  }
  auto const bytes = side.read<char>(box, side.type, static_cast<Index>(H5Tget_size(side.type)));
  return {bytes.begin(), bytes.end()};
}

std::optional<std::string> difference(Side const& a, Side const& b, Tolerance const& tolerance) {
  if (a.has_values() && b.has_values() && holds_numbers(a.dataset) && holds_numbers(b.dataset)) {
    return compare_numbers(a, b, tolerance);
  }
  if (a.shape != b.shape) return shapes_differ(a.shape, b.shape);
  if (a.has_values() != b.has_values()) return "only one has a value";
  if (!a.has_values()) return std::nullopt;
  if (H5Tequal(a.type, b.type) <= 0) return "the types differ, and are not both numbers";
  bool same = true;
  Index const limit = ceil_div(compared_at_once, static_cast<Index>(H5Tget_size(a.type)));
  for_each_piece(whole(a.shape), limit, [&](Box const& box) { same = same && bytes_of(a, box) == bytes_of(b, box); });
  return same ? std::nullopt : std::optional<std::string>("the values differ");
}

bool ends_with_parts(std::string const& path, std::string const& parts) {
  std::string const tail = "/" + parts;
  return path == parts || (path.size() >= tail.size() && path.substr(path.size() - tail.size()) == tail);
}

/// By path, whether each is a coordinate.
std::map<std::string, bool> datasets_to_compare(std::string const& path, std::vector<std::string> const& skipped) {
  return reading(path, [&] {
    std::map<std::string, bool> found;
    Handle const file = open_input(path);
    for (std::string const& name : datasets_in(file)) {
      auto const names_it = [&](std::string const& parts) { return ends_with_parts(name, parts); };
      if (std::any_of(skipped.begin(), skipped.end(), names_it)) continue;
      Handle const dataset = open_dataset(file, name);
      if (!is_bare_dimension(dataset)) found[name] = is_dimension_scale(dataset);
    }
    return found;
  });
}

}  // namespace

Comparison compare_files(std::string const& a, std::string const& b, Tolerance const& tolerance,
                         std::vector<std::string> const& skipped) {
  auto const in_a = datasets_to_compare(a, skipped);
  auto const in_b = datasets_to_compare(b, skipped);
  std::set<std::string> names;
  for (auto const* const side : {&in_a, &in_b}) {
    for (auto const& [name, is_coordinate] : *side) {
      if (!is_coordinate || in_a.count(name) == in_b.count(name)) names.insert(name);
    }
  }
  Comparison comparison{static_cast<Index>(names.size()), {}};
  for (std::string const& name : names) {
    auto const fault = reading(fmt::format("{} in {} or {}", name, a, b), [&]() -> std::optional<std::string> {
      if (in_a.count(name) == 0 || in_b.count(name) == 0) return "missing from " + (in_a.count(name) == 0 ? a : b);
      return difference(Side(a, name), Side(b, name), tolerance);
    });
    if (fault) comparison.differences.push_back(name + ": " + *fault);
  }
  return comparison;
}

std::string hdf5_version() { return fmt::format("{}.{}.{}", H5_VERS_MAJOR, H5_VERS_MINOR, H5_VERS_RELEASE); }

}  // namespace shardops::io
