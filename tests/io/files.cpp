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
