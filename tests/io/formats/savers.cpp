#include "io/formats/savers.hpp"

#include <fmt/format.h>
#include <zip.h>

#include <fstream>

#include "shardops/core/error.hpp"

namespace shardops::test {

std::string npy_with_header(std::string const& header, std::string const& data, int version) {
  Values const length{static_cast<double>(header.size())};
  return "\x93NUMPY" + bytes_as<std::uint8_t>({1.0 * version, 0}) +
         (version == 1 ? bytes_as<std::uint16_t>(length) : bytes_as<std::uint32_t>(length)) + header + data;
}

std::string npy_of(std::string const& type, Shape const& shape, std::string const& data, bool fortran) {
  std::string sides;
  for (Index const side : shape) sides += fmt::format("{}, ", side);
  return npy_with_header(fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}  \n", type,
                                     fortran ? "True" : "False", sides),
                         data);
}

std::string safetensors_with_header(std::string const& header, std::string const& data) {
  return bytes_as<std::uint64_t>({static_cast<double>(header.size())}) + header + data;
}

std::string safetensors_of(std::string const& type, Shape const& shape,
                           std::map<std::string, std::string> const& data) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::string all;
  for (auto const& [name, bytes] : data) {
    header += fmt::format(R"(,"{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", name, type, to_string(shape),
                          all.size(), all.size() + bytes.size());
    all += bytes;
  }
  return safetensors_with_header(header + "}  ", all);
}

void save_zip(std::string const& path, std::map<std::string, std::string> const& members, bool compressed) {
  zip_t* const archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  ASSERT_NE(archive, nullptr);
  for (auto const& [name, bytes] : members) {
    auto const index =
        zip_file_add(archive, name.c_str(), zip_source_buffer(archive, bytes.data(), bytes.size(), 0), 0);
    EXPECT_EQ(zip_set_file_compression(archive, index, compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 1), 0);
  }
  EXPECT_EQ(zip_close(archive), 0);
}

void save_classic(std::string const& path, int kind, std::map<std::string, Index> const& dimensions,
                  std::vector<ClassicArray> const& variables) {
  auto const check = [](int status) { EXPECT_EQ(status, NC_NOERR) << nc_strerror(status); };
  int file = 0;
  check(nc_create(path.c_str(), kind, &file));
  std::map<std::string, int> ids;
  for (auto const& [name, length] : dimensions)
    check(nc_def_dim(file, name.c_str(), name == "time" ? NC_UNLIMITED : length, &ids[name]));
  for (ClassicArray const& variable : variables) {
    std::vector<int> along;
    along.reserve(variable.dimensions.size());
    for (std::string const& name : variable.dimensions) along.push_back(ids.at(name));
    int id = 0;
    check(nc_def_var(file, variable.name.c_str(), variable.type, static_cast<int>(along.size()), along.data(), &id));
    for (auto const& [name, text] : variable.texts)
      check(nc_put_att_text(file, id, name.c_str(), text.size(), text.data()));
    for (auto const& [name, typed] : variable.numbers) {
      check(nc_put_att_double(file, id, name.c_str(), typed.first, typed.second.size(), typed.second.data()));
    }
  }
  check(nc__enddef(file, 100, 4, 0, 4));
  for (std::size_t id = 0; id < variables.size(); ++id) {
    if (variables[id].values.empty()) continue;
    std::vector<std::size_t> count;
    for (std::string const& name : variables[id].dimensions) count.push_back(dimensions.at(name));
    std::vector<std::size_t> const start(count.size(), 0);
    check(nc_put_vara_double(file, static_cast<int>(id), start.data(), count.data(), variables[id].values.data()));
  }
  check(nc_close(file));
}

std::string refusal_of(TensorForm const& form, Element element) {
  try {
    read_whole(form, element);
    return "no error";
  } catch (InputError const& error) {
    return error.what();
  }
}

Index bytes_read() {
  std::string label;
  Index bytes = -1;
  std::ifstream("/proc/self/io") >> label >> bytes;
  return bytes;
}

}  // namespace shardops::test
