#include "io/files.hpp"

#include <numeric>

namespace shardops::test {

Values counting(Index count, double first) {
  Values values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Handle open_to_change(std::string const& path) {
  if (std::filesystem::exists(path)) return Handle(H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
  return Handle(H5Fcreate(path.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT));
}

Handle save(std::string const& path, std::string const& name, Shape const& shape, Values const& values, hid_t type,
            hid_t creation) {
  Handle dataset(
      H5Dcreate2(open_to_change(path), name.c_str(), type, io::make_space(shape), H5P_DEFAULT, creation, H5P_DEFAULT));
  if (!values.empty()) io::checked(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
  return dataset;
}

Handle chunked(Shape const& chunk) {
  Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  std::vector<hsize_t> const sides(chunk.begin(), chunk.end());
  io::checked(H5Pset_chunk(creation, static_cast<int>(sides.size()), sides.data()));
  return creation;
}

void set_numbers(hid_t object, char const* name, Values const& values, hid_t type) {
  Handle const space = io::make_space({static_cast<Index>(values.size())});
  Handle const attribute(H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT));
  io::checked(H5Awrite(attribute, H5T_NATIVE_DOUBLE, values.data()));
}

void attach_scales(hid_t dataset, std::vector<std::string> const& scales) {
  std::vector<hobj_ref_t> references(scales.size());
  std::vector<hvl_t> lists(scales.size(), {0, nullptr});
  for (std::size_t axis = 0; axis < scales.size(); ++axis) {
    if (scales[axis].empty()) continue;
    io::checked(H5Rcreate(&references[axis], dataset, ("/" + scales[axis]).c_str(), H5R_OBJECT, -1));
    lists[axis] = {1, &references[axis]};
  }
  Handle const type(H5Tvlen_create(H5T_STD_REF_OBJ));
  Handle const space = io::make_space({static_cast<Index>(scales.size())});
  Handle const attribute(H5Acreate2(dataset, "DIMENSION_LIST", type, space, H5P_DEFAULT, H5P_DEFAULT));
  io::checked(H5Awrite(attribute, type, lists.data()));
}

void save_dimension(std::string const& path, std::string const& name, Index length) {
  io::set_attribute(save(path, name, {length}, {}, H5T_IEEE_F32BE), "NAME",
                    "This is a netCDF dimension but not a netCDF variable.         " + std::to_string(length));
}

void save_field(std::string const& path, std::vector<Axis> const& axes) {
  std::filesystem::remove(path);
  Shape shape;
  std::vector<std::string> names;
  for (Axis const& axis : axes) {
    shape.push_back(static_cast<Index>(axis.values.size()));
    names.push_back(axis.name);
    Handle const scale = save(path, axis.name, {shape.back()}, axis.values, H5T_NATIVE_FLOAT);
    for (auto const& [name, text] : axis.attributes) io::set_attribute(scale, name, text);
  }
  attach_scales(save(path, "x", shape, counting(volume(shape))), names);
}

Values spaced(Index count, double first, double step) {
  Values values = counting(count);
  for (double& value : values) value = first + value * step;
  return values;
}

Values load(std::string const& path, std::string const& name) {
  Handle const file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
  Handle const dataset(H5Dopen2(file, name.c_str(), H5P_DEFAULT));
  Values values(volume(io::shape_of_dataset(dataset)));
  if (!values.empty()) io::checked(H5Dread(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
  return values;
}

TensorForm stored(std::string const& path, std::string const& name) {
  return {StoredTensor{{path}, false, name}, {}, {}, {}};
}

Values read_as(Element element, io::Source const& source, std::vector<Box> const& boxes) {
  return visit_element(element, [&](auto type) {
    std::vector<decltype(type)> values(volume(boxes));
    source.read_boxes(boxes, element, values.data());
    return Values(values.begin(), values.end());
  });
}

Values read_whole(TensorForm const& form, Element element) {
  auto const source = io::open_source(form);
  return read_as(element, *source, {whole(source->shape())});
}

testing::Matcher<std::string> mentions(std::vector<std::string> const& words) {
  std::vector<testing::Matcher<std::string>> each(words.size());
  std::transform(words.begin(), words.end(), each.begin(), [](auto const& word) { return testing::HasSubstr(word); });
  return testing::AllOfArray(each);
}

}  // namespace shardops::test
