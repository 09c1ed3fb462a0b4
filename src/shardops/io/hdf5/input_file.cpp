#include "shardops/io/hdf5/input_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string_view>

namespace shardops::io {
namespace {

/// HDF5's default of 64 KiB would read far more than a rank's part of each row.
constexpr std::size_t sieve_bytes = 16 << 10;

struct ForeignFormat {
  std::string_view signature;
  char const* advice;
};

constexpr std::array<ForeignFormat, 7> foreign_formats{{
    {"CDF", "is classic NetCDF, which is not HDF5: convert it with `nccopy -k nc4 OLD.nc NEW.nc`"},
    {"MATLAB 5", "is a MATLAB file older than 7.3, which is not HDF5: save it with `save(..., '-v7.3')`"},
    {"\x93NUMPY", "is a NumPy file, not HDF5: save the array with h5py"},
    {"PK\x03\x04", "is a zip archive, as .npz and PyTorch files are, not HDF5: save the arrays with h5py"},
    {"GRIB", "is GRIB, not HDF5: convert it with `cdo -f nc4 copy OLD NEW.nc`"},
    {"\x1f\x8b", "is compressed as a whole: unpack it with gunzip"},
    {"version https://git-lfs", "is only a Git LFS pointer: fetch the data with `git lfs pull`"},
}};

std::string diagnosis(std::string const& path, std::string const& reason) {
  std::string head(32, '\0');
  std::ifstream stream(path, std::ios::binary);
  stream.read(head.data(), static_cast<std::streamsize>(head.size()));
  if (stream.gcount() == 0) return "is empty: copy or save it again";
  for (auto const& [signature, advice] : foreign_formats) {
    if (head.compare(0, signature.size(), signature) == 0) return advice;
  }
  if (reason.find("truncated") != std::string::npos) return "is truncated: a copy or a write did not end, so redo it";
  if (reason.find("signature") != std::string::npos) {
    return "is not an HDF5 file; tensors can also be read from NetCDF, .npy, .npz, safetensors and MATLAB 7.3";
  }
  return fmt::format("cannot be opened as HDF5 ({}): {}", reason, cure_for(reason));
}

void require_known_format(hid_t file, std::string const& path) {
  auto const version = number_attribute(file, "format_version");
  if (!version || version->size() != 1 || !(version->front() > format_version)) return;
  if (!has_attribute(file, "deck")) return;  // another program's attribute of the same name
  throw NewerFormatError(fmt::format("{} has format_version {}, and this shardops reads up to {}: use a newer release",
                                     path, static_cast<double>(version->front()), format_version));
}

bool is_dataset(hid_t file, char const* name) {
  hid_t const object = H5Oopen(file, name, H5P_DEFAULT);
  if (object >= 0) return H5Iget_type(Handle(object)) == H5I_DATASET;
  // What is there and does not open must not pass for missing.
  H5L_info_t link{};
  return H5Lget_info(file, name, &link, H5P_DEFAULT) >= 0 && link.type == H5L_TYPE_HARD;
}

/// Why `name` did not open as a dataset.
std::string absence_of(hid_t file, std::string const& name) {
  H5L_info_t link{};
  if (H5Lget_info(file, name.c_str(), &link, H5P_DEFAULT) < 0) return "has no dataset " + name;
  if (link.type == H5L_TYPE_EXTERNAL) {
    std::string value(link.u.val_size, '\0');
    char const* other_file = nullptr;
    char const* object = nullptr;
    checked(H5Lget_val(file, name.c_str(), value.data(), value.size(), H5P_DEFAULT));
    checked(H5Lunpack_elink_val(value.data(), value.size(), nullptr, &other_file, &object));
    return fmt::format("links {} to {}, which is missing", name, address_of(other_file, object));
  }
  if (link.type == H5L_TYPE_SOFT) return fmt::format("has a link at {} that leads to no dataset", name);
  Handle const object(H5Oopen(file, name.c_str(), H5P_DEFAULT));
  if (H5Iget_type(object) == H5I_DATASET) throw RunError("its dataset does not open");
  return fmt::format("has a {} at {}, not a dataset", H5Iget_type(object) == H5I_GROUP ? "group" : "type", name);
}

}  // namespace

Handle open_input(std::string const& path) {
  require_regular_file(path);
  Handle file;
  try {
    Handle const access(H5Pcreate(H5P_FILE_ACCESS));
    checked(H5Pset_sieve_buf_size(access, sieve_bytes));
    file = Handle(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access));
  } catch (RunError const& error) {
    throw InputError(path + " " + diagnosis(path, error.what()));
  }
  reading(path, [&] { require_known_format(file, path); });
  return file;
}

Handle open_dataset(hid_t file, std::string const& name, hid_t access) {
  hid_t const dataset = H5Dopen2(file, name.c_str(), access);
  if (dataset >= 0) return Handle(dataset);
  throw InputError(fmt::format("{} {}; {}", file_of(file), absence_of(file, name), listing_of(datasets_in(file))));
}

std::vector<std::string> datasets_in(hid_t file) {
  std::vector<std::string> names;
  auto const add = [](hid_t /*group*/, char const* name, H5L_info_t const* /*link*/, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->push_back(std::string("/") + name);
    return 0;
  };
  checked(H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, add, &names));
  auto const is_other = [&](std::string const& name) { return !is_dataset(file, name.c_str()); };
  names.erase(std::remove_if(names.begin(), names.end(), is_other), names.end());
  std::sort(names.begin(), names.end());
  return names;
}

char const* cure_for(std::string const& reason) {
  if (reason.find("version number for datatype") != std::string::npos) {
    return "its type is of a newer HDF5 than this build's. If it holds complex numbers, save their real and imaginary "
           "parts as datasets of their own, and else save it without libver=\"latest\"";
  }
  if (reason.find("version") != std::string::npos) {
    return "it may need a newer HDF5 than this build's, so save it without libver=\"latest\"";
  }
  if (reason.find("already open for write") != std::string::npos) {
    return "close the program that is writing it, or if that crashed, run `h5clear -s` on it";
  }
  return "it may be damaged, so copy or save it again";
}

}  // namespace shardops::io
