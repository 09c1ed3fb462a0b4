#include "shardops/io/hdf5/lzf.hpp"

#include <hdf5.h>

#include <cerrno>
#include <limits>

extern "C" {
#include <lzf.h>
}

namespace shardops::io {
namespace {

constexpr H5Z_filter_t lzf_filter = 32000;

/// Returns the chunk's new length, or 0 for a failure.
std::size_t expand(unsigned flags, std::size_t parameter_count, unsigned const* parameters, std::size_t bytes,
                   std::size_t* capacity, void** chunk) {
  if ((flags & H5Z_FLAG_REVERSE) == 0) return 0;
  // The third parameter, where there is one, is the size of a chunk.
  std::size_t room = parameter_count > 2 && parameters[2] > 0 ? parameters[2] : *capacity;
  for (; room > 0 && room <= std::numeric_limits<unsigned>::max(); room *= 2) {
    void* const expanded = H5allocate_memory(room, false);
    if (expanded == nullptr) return 0;
    unsigned const length = lzf_decompress(*chunk, static_cast<unsigned>(bytes), expanded, static_cast<unsigned>(room));
    bool const too_small = length == 0 && errno == E2BIG;
    if (length > 0) {
      H5free_memory(*chunk);
      *chunk = expanded;
      *capacity = room;
      return length;
    }
    H5free_memory(expanded);
    if (!too_small) break;
  }
  return 0;
}

}  // namespace

void register_lzf_filter() noexcept {
  H5Z_class2_t const filter{H5Z_CLASS_T_VERS, lzf_filter, 0, 1, "lzf", nullptr, nullptr, expand};
  H5Zregister(&filter);
}

}  // namespace shardops::io
