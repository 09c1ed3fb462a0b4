#include "shardops/io/formats/flat.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"

namespace shardops::io {
namespace {

class FileBytes final : public ByteSource {
 public:
  explicit FileBytes(std::string const& file) : file_(file), descriptor_(::open(file.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) throw InputError(fmt::format("cannot open {}: {}", file, std::strerror(errno)));
    size_ = std::max<Index>(lseek(descriptor_, 0, SEEK_END), 0);
  }
  FileBytes(FileBytes const&) = delete;
  FileBytes& operator=(FileBytes const&) = delete;
  ~FileBytes() override { ::close(descriptor_); }

  Index size() const override { return size_; }

  void read(Index offset, Index count, std::byte* to) override {
    for (Index done = 0; done < count;) {
      Index const got = pread(descriptor_, to + done, count - done, offset + done);
      if (got == 0) refuse_changed(file_);
      if (got < 0 && errno != EINTR) refuse_damaged(file_, std::strerror(errno));
      done += std::max<Index>(got, 0);
    }
  }

 private:
  std::string file_;
  int descriptor_;
  Index size_ = 0;
};

/// Reads each run of a box straight into its place, or several that lie close together at once.
class FlatReader final : public BoxReader {
 public:
  FlatReader(Hyperslab const& slab, std::unique_ptr<ByteSource> bytes)
      : bytes_(std::move(bytes)),
        shape_(slab.shape),
        stride_(strides(shape_)),
        offset_(slab.offset),
        number_bytes_(slab.encoding.bytes()) {
    if (offset_ + volume(shape_) * number_bytes_ > bytes_->size()) refuse_changed(address_of(slab.file, slab.dataset));
  }

  void read(Box const& box, std::byte* stored) override {
    run_bytes_ = run_length(box, shape_) * number_bytes_;
    next_ = stored;
    starts_.clear();
    Index first = 0;
    for (std::size_t axis = 0; axis < box.size(); ++axis) first += box[axis].begin * stride_[axis];
    add_runs(box, 0, volume(box) * number_bytes_, offset_ + first * number_bytes_);
    flush();
  }

  bool is_under_way() const override { return bytes_->is_under_way(); }

 private:
  /// For the part of the box that spans `axis` and the later axes, which has `bytes` and begins at `start`.
  void add_runs(Box const& box, std::size_t axis, Index bytes, Index start) {
    if (bytes > run_bytes_) {
      Index const count = box[axis].size();
      Index const each = bytes / count;
      for (Index i = 0; i < count; ++i) add_runs(box, axis + 1, each, start + i * stride_[axis] * number_bytes_);
      return;
    }
    Index const end = start + run_bytes_;
    if (!starts_.empty() && (start - starts_.back() - run_bytes_ > short_gap_bytes || end - starts_[0] > stream_memory))
      flush();
    starts_.push_back(start);
  }

  void flush() {
    if (starts_.size() == 1) {
      bytes_->read(starts_[0], run_bytes_, next_);
      next_ += run_bytes_;
    } else {
      span_.resize(stream_memory);
      bytes_->read(starts_[0], starts_.back() + run_bytes_ - starts_[0], span_.data());
      for (Index const start : starts_) next_ = std::copy_n(span_.data() + (start - starts_[0]), run_bytes_, next_);
    }
    starts_.clear();
  }

  std::unique_ptr<ByteSource> bytes_;
  Shape shape_;
  Shape stride_;
  Index offset_;
  Index number_bytes_;
  Index run_bytes_ = 0;
  /// Of the runs that are yet to be read, the first of which goes to `next_`.
  std::vector<Index> starts_;
  std::byte* next_ = nullptr;
  std::vector<std::byte> span_;
};

}  // namespace

std::string ByteSource::text(Index offset, Index count) {
  std::string text(count, '\0');
  read(offset, count, reinterpret_cast<std::byte*>(text.data()));
  return text;
}

Index ByteSource::little_endian(Index offset, Index count) {
  std::string const digits = text(offset, count);
  Index value = 0;
  for (auto i = digits.size(); i-- > 0;) value = value * 256 + static_cast<unsigned char>(digits[i]);
  return value;
}

std::unique_ptr<ByteSource> open_file_bytes(std::string const& file) {
  require_regular_file(file);
  return std::make_unique<FileBytes>(file);
}

Index end_of_flat(Index offset, Shape const& shape, Index number_bytes, std::string const& address) {
  try {
    return checked_sum(offset, checked_product(volume(shape), number_bytes));
  } catch (InputError const& error) {
    refuse_damaged(address, error.what());
  }
}

Dataset flat_dataset(Format format, std::string const& file, std::string const& name, Shape const& shape,
                     Encoding const& encoding, Index offset) {
  return {shape, {{file, name, shape, {}, false, encoding, whole(shape), whole(shape), false, format, offset}}, {file}};
}

std::unique_ptr<BoxReader> open_flat(Hyperslab const& slab, std::unique_ptr<ByteSource> bytes) {
  return std::make_unique<FlatReader>(slab, std::move(bytes));
}

}  // namespace shardops::io
