#include <algorithm>

#include "shardops/io/hdf5/dataset.hpp"
#include "shardops/io/hdf5/encoding.hpp"
#include "shardops/io/hdf5/input_file.hpp"

namespace shardops::io {
namespace {

/// Lets neighbouring boxes share the work of expanding a chunk.
constexpr Index shared_cache_bytes = Index{32} << 20;
constexpr std::size_t cache_slots = 10'007;

class Hdf5Reader final : public BoxReader {
 public:
  Hdf5Reader(Hyperslab const& slab, bool revisits)
      : address_(address_of(slab.file, slab.dataset)),
        rank_(slab.shape.size()),
        number_bytes_(slab.encoding.bytes()),
        file_(open_input(slab.file)) {
    Handle const access(H5Pcreate(H5P_DATASET_ACCESS));
    if (!slab.chunk.empty()) {
      Index const chunk_bytes = volume(slab.chunk) * volume(slab.encoding.element_shape) * number_bytes_;
      Index const needed = slab.is_filtered ? chunk_bytes : std::min(chunk_bytes, shared_cache_bytes);
      Index const bytes = std::max(needed, revisits ? shared_cache_bytes : 0);
      checked(H5Pset_chunk_cache(access, cache_slots, bytes, H5D_CHUNK_CACHE_W0_DEFAULT));
    }
    dataset_ = open_dataset(file_, slab.dataset, access);
    type_ = memory_type(slab.encoding, dataset_);
    if (shape_of_dataset(dataset_) != slab.shape || !describes(slab.encoding, dataset_)) refuse_changed(address_);
    find_gaps();
  }

  void read(Box const& box, std::byte* stored) override {
    if (has_gaps_) std::fill_n(stored, volume(box) * number_bytes_, std::byte{0});
    Box elements = box;
    elements.resize(rank_);
    reading(address_, [&] {
      if (!fill_value_.empty())
        checked(H5Dfill(fill_value_.data(), type_, stored, type_, make_space({volume(elements)})));
      if (!is_unwritten_) read_box(dataset_, elements, type_, stored);
    });
  }

 private:
  /// HDF5 leaves memory as it was for storage that was never written and has no fill, and for the gaps of a virtual
  /// dataset whose sources overlap.
  void find_gaps() {
    Handle const creation(H5Dget_create_plist(dataset_));
    H5D_layout_t const layout = H5Pget_layout(creation);
    H5D_fill_time_t time{};
    H5D_fill_value_t value{};
    checked(H5Pget_fill_time(creation, &time));
    checked(H5Pfill_value_defined(creation, &value));
    bool const has_fill = time != H5D_FILL_TIME_NEVER && value != H5D_FILL_VALUE_UNDEFINED;
    // With neither storage nor a fill value, HDF5 refuses to read. Asking for the size visits every chunk.
    bool const must_ask = value == H5D_FILL_VALUE_UNDEFINED || (!has_fill && layout != H5D_CHUNKED);
    is_unwritten_ = must_ask && layout != H5D_VIRTUAL && H5Dget_storage_size(dataset_) == 0;
    has_gaps_ = is_unwritten_ || (!has_fill && layout == H5D_CHUNKED);
    fill_value_.assign(layout == H5D_VIRTUAL ? H5Tget_size(type_) : 0, std::byte{0});
    if (!fill_value_.empty()) H5Pget_fill_value(creation, type_, fill_value_.data());
  }

  std::string address_;
  std::size_t rank_;
  Index number_bytes_;
  Handle file_;
  Handle dataset_;
  Handle type_;
  bool has_gaps_ = false;
  bool is_unwritten_ = false;
  /// Of a virtual dataset, and else empty.
  std::vector<std::byte> fill_value_;
};

}  // namespace

std::unique_ptr<BoxReader> open_hdf5(Hyperslab const& slab, bool revisits) {
  return reading(address_of(slab.file, slab.dataset), [&] { return std::make_unique<Hdf5Reader>(slab, revisits); });
}

}  // namespace shardops::io
