#pragma once

// Formats whose arrays are one run of numbers after a header: .npy, the members of .npz, and safetensors.

#include <memory>
#include <string>

#include "shardops/io/read/hyperslab.hpp"

namespace shardops::io {

constexpr bool is_big_endian_machine = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;

/// NumPy's limit.
constexpr std::size_t most_flat_axes = 64;

/// The bytes of a file, or of a member of an archive. Failures throw InputError.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  virtual Index size() const = 0;
  virtual void read(Index offset, Index count, std::byte* to) = 0;
  /// As in BoxReader.
  virtual bool is_under_way() const { return false; }

  std::string text(Index offset, Index count);
  /// An unsigned integer of up to 4 bytes.
  Index little_endian(Index offset, Index count);
};

std::unique_ptr<ByteSource> open_file_bytes(std::string const& file);
std::unique_ptr<ByteSource> open_npz_member(std::string const& file, std::string const& name);

/// Where the numbers of an array end, if they begin at `offset`. Refuses a size that overflows.
Index end_of_flat(Index offset, Shape const& shape, Index number_bytes, std::string const& address);

/// A dataset that is one slab, in row-major order.
Dataset flat_dataset(Format format, std::string const& file, std::string const& name, Shape const& shape,
                     Encoding const& encoding, Index offset);

std::unique_ptr<BoxReader> open_flat(Hyperslab const& slab, std::unique_ptr<ByteSource> bytes);

/// `bytes` are those of `file`, or of its member `name`.
Dataset describe_npy(ByteSource& bytes, std::string const& file, std::string const& name, bool as_bfloat16);
Dataset describe_npz(std::string const& file, std::string const& name, bool as_bfloat16);
Dataset describe_safetensors(std::string const& file, std::string const& name, bool as_bfloat16);

}  // namespace shardops::io
