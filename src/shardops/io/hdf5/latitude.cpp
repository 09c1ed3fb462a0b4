#include "shardops/io/hdf5/latitude.hpp"

#include <algorithm>
#include <cctype>
#include <set>

#include "shardops/io/hdf5/dataset.hpp"
#include "shardops/io/hdf5/input_file.hpp"

namespace shardops::io {
namespace {

/// More than any grid has. It keeps an absurd file from taking the memory.
constexpr Index most_latitudes = Index{1} << 24;

std::string lower_case(std::string text) {
  std::transform(text.begin(), text.end(), text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

std::vector<hobj_ref_t> scales_on(hid_t dataset, int axis) {
  if (!has_attribute(dataset, "DIMENSION_LIST")) return {};
  Handle const attribute(H5Aopen(dataset, "DIMENSION_LIST", H5P_DEFAULT));
  if (H5Tget_class(Handle(H5Aget_type(attribute))) != H5T_VLEN) return {};
  std::vector<hvl_t> lists(checked(H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute)))));
  if (axis >= static_cast<int>(lists.size())) return {};
  checked(H5Aread(attribute, Handle(H5Tvlen_create(H5T_STD_REF_OBJ)), lists.data()));
  auto const* const first = static_cast<hobj_ref_t const*>(lists[axis].p);
  std::vector<hobj_ref_t> scales(first, first + lists[axis].len);
  for (hvl_t const& list : lists) H5free_memory(list.p);
  return scales;
}

bool is_latitude(hid_t scale, std::string const& path) {
  // The spellings that the CF conventions allow.
  std::set<std::string> const units{"degrees_north", "degree_north", "degrees_n", "degree_n", "degreesn", "degreen"};
  std::set<std::string> const names{"lat", "latitude"};
  return units.count(lower_case(text_attribute(scale, "units"))) > 0 ||
         names.count(lower_case(path.substr(path.rfind('/') + 1))) > 0 ||
         names.count(lower_case(text_attribute(scale, "NAME"))) > 0 ||
         names.count(lower_case(text_attribute(scale, "standard_name"))) > 0;
}

}  // namespace

std::vector<double> latitudes_of(std::string const& file, std::string const& dataset, int axis) {
  return reading(address_of(file, dataset), [&]() -> std::vector<double> {
    Handle const field = open_dataset(open_input(file), dataset);
    for (hobj_ref_t const& reference : scales_on(field, axis)) {
      // A copy of a dataset may keep references that lead nowhere.
      hid_t const id = H5Rdereference2(field, H5P_DEFAULT, H5R_OBJECT, &reference);
      if (id < 0) continue;
      Handle const scale(id);
      auto const path = text_from([&](char* text, std::size_t size) { return H5Iget_name(scale, text, size); });
      if (!is_latitude(scale, path)) continue;
      Dataset const coordinate = describe_dataset(file_of(scale), path);
      if (coordinate.shape.size() != 1) continue;
      Index const count = std::min(coordinate.shape[0], most_latitudes);
      std::vector<double> values(count);
      read_hyperslabs(coordinate.slabs, {Window::row_major({{0, count}}, Element::float64, values.data())});
      return values;
    }
    return {};
  });
}

}  // namespace shardops::io
