#include "program/outputs.hpp"

#include <hdf5.h>

#include <stdexcept>

#include "shardops/io/read/source.hpp"

namespace shardops::test {
namespace {

/// As `memory_type`, or with H5I_INVALID_HID as it is stored.
void read_attribute(std::string const& file, std::string const& group, std::string const& name, hid_t memory_type,
                    void* to) {
  hid_t const opened = H5Fopen(file.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
  hid_t const attribute = H5Aopen_by_name(opened, group.c_str(), name.c_str(), H5P_DEFAULT, H5P_DEFAULT);
  hid_t const stored = H5Aget_type(attribute);
  herr_t const status = H5Aread(attribute, memory_type == H5I_INVALID_HID ? stored : memory_type, to);
  H5Tclose(stored);
  H5Aclose(attribute);
  H5Fclose(opened);
  if (status < 0) throw std::runtime_error(file + " has no attribute " + name + " on " + group);
}

}  // namespace

double number_attribute(std::string const& file, std::string const& group, std::string const& name) {
  double value = 0;
  read_attribute(file, group, name, H5T_NATIVE_DOUBLE, &value);
  return value;
}

std::string text_attribute(std::string const& file, std::string const& group, std::string const& name) {
  char* text = nullptr;
  read_attribute(file, group, name, H5I_INVALID_HID, static_cast<void*>(&text));
  std::string value = text;
  H5free_memory(text);
  return value;
}

std::vector<double> dataset_values(std::string const& file, std::string const& dataset) {
  TensorForm form;
  form.origin = StoredTensor{{file}, false, dataset};
  auto const source = io::open_source(form);
  std::vector<double> values(volume(source->shape()));
  source->read(whole(source->shape()), Element::float64, values.data());
  return values;
}

}  // namespace shardops::test
