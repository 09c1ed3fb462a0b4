#pragma once

#include <string>
#include <vector>

#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"
#include "shardops/io/hdf5/hdf5.hpp"

namespace shardops::io {

/// The layout of the outputs that this release writes, and the newest that it reads.
constexpr Index format_version = 1;

/// An output of a later release.
class NewerFormatError : public InputError {
 public:
  using InputError::InputError;
};

/// Opens a file on this rank alone. For one that is not HDF5, the InputError says what it is and how to convert it.
Handle open_input(std::string const& path);

/// The InputError for a missing dataset lists those that the file has.
Handle open_dataset(hid_t file, std::string const& name, hid_t access = H5P_DEFAULT);

/// The paths of all datasets, sorted.
std::vector<std::string> datasets_in(hid_t file);

/// What to do about a file that HDF5 failed to read for this reason.
char const* cure_for(std::string const& reason);

/// Runs `work`, and blames a failure of HDF5 on the file or dataset at `address`.
template <class Work>
decltype(auto) reading(std::string const& address, Work const& work) {
  try {
    return work();
  } catch (RunError const& error) {
    throw InputError("cannot read " + address + " (" + error.what() + "): " + cure_for(error.what()));
  }
}

}  // namespace shardops::io
