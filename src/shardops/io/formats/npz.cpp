// NumPy's .npz: a zip archive of .npy files, which are stored as they are or compressed.

#include <zip.h>

#include <algorithm>
#include <cstdio>
#include <limits>

#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"
#include "shardops/core/heartbeat.hpp"
#include "shardops/io/formats/flat.hpp"

namespace shardops::io {
namespace {

using ZipArchive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

ZipArchive open_zip(std::string const& file) {
  int code = 0;
  ZipArchive archive(zip_open(file.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string const reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  // The list of members comes last, so it is what an unfinished archive lacks.
  refuse_damaged(file, "it has no list of members, as when it is truncated: " + reason);
}

bool has_suffix(std::string const& text, std::string const& suffix) {
  return text.size() >= suffix.size() && text.compare(text.size() - suffix.size(), suffix.size(), suffix) == 0;
}

zip_stat_t find_zip_member(zip_t* archive, std::string const& file, std::string const& name) {
  zip_stat_t member;
  std::string const bare = name.substr(name.rfind('/', 0) == 0 ? 1 : 0);
  bool found = false;
  for (std::string const& spelling : {bare, bare + ".npy", name + ".npy"}) {
    found = found || (!name.empty() && zip_stat(archive, spelling.c_str(), 0, &member) == 0);
  }
  if (found && !has_suffix(member.name, ".pkl")) return member;
  std::vector<std::string> names;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    char const* const entry = zip_get_name(archive, i, 0);
    std::string const path = std::string("/") + (entry != nullptr ? entry : "");
    if (has_suffix(path, ".pkl")) refuse_pickle(file);  // as torch.save writes
    if (has_suffix(path, ".npy")) names.push_back(path.substr(0, path.size() - 4));
  }
  refuse_absent(file, name, names);
}

/// A stored member is read where it lies. A compressed one is expanded from its start, into a ring of its latest bytes.
class ZipMember final : public ByteSource {
 public:
  ZipMember(std::string const& file, std::string const& name)
      : address_(address_of(file, name)),
        archive_(open_zip(file)),
        member_(find_zip_member(archive_.get(), file, name)) {
    if (member_.size > std::numeric_limits<Index>::max() / 2) refuse_damaged(address_, "its size is absurd");
    if (is_compressed()) ring_.resize(std::min(size(), stream_memory));
    restart();
  }

  bool is_compressed() const { return member_.comp_method != ZIP_CM_STORE; }
  Index size() const override { return static_cast<Index>(member_.size); }
  bool is_under_way() const override { return is_compressed() && expanded_ < size(); }

  void read(Index offset, Index count, std::byte* to) override {
    if (!is_compressed()) {
      if (zip_fseek(stream_.get(), offset, SEEK_SET) != 0) fail();
      return read_next(count, to);
    }
    auto const ring = static_cast<Index>(ring_.size());
    if (offset < expanded_ - ring) restart();
    for (Index const end = offset + count; offset < end;) {
      while (expanded_ <= offset) expand(std::min(ring - expanded_ % ring, end - expanded_));
      Index const run = std::min({end, expanded_, offset - offset % ring + ring}) - offset;
      to = std::copy_n(ring_.data() + offset % ring, run, to);
      offset += run;
    }
  }

 private:
  [[noreturn]] void fail() const {
    bool const has_reason = zip_error_code_zip(zip_file_get_error(stream_.get())) != ZIP_ER_OK;
    refuse_damaged(address_, has_reason ? zip_file_strerror(stream_.get()) : "its size is not what the archive says");
  }

  void restart() {
    stream_.reset(zip_fopen_index(archive_.get(), member_.index, 0));
    if (!stream_) refuse_damaged(address_, zip_strerror(archive_.get()));
    expanded_ = 0;
  }

  void read_next(Index count, std::byte* to) {
    if (zip_fread(stream_.get(), to, count) != count) fail();
  }

  void expand(Index count) {
    read_next(count, ring_.data() + expanded_ % static_cast<Index>(ring_.size()));
    expanded_ += count;
    // libzip checks the checksum when it is asked for more than there is.
    if (std::byte beyond{}; expanded_ == size() && zip_fread(stream_.get(), &beyond, 1) != 0) fail();
    heartbeat();
  }

  std::string address_;
  ZipArchive archive_;
  zip_stat_t member_;
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> stream_{nullptr, zip_fclose};
  std::vector<std::byte> ring_;
  Index expanded_ = 0;
};

}  // namespace

std::unique_ptr<ByteSource> open_npz_member(std::string const& file, std::string const& name) {
  return std::make_unique<ZipMember>(file, name);
}

Dataset describe_npz(std::string const& file, std::string const& name, bool as_bfloat16) {
  ZipMember member(file, name);
  Dataset dataset = describe_npy(member, file, name, as_bfloat16);
  dataset.slabs[0].is_stream = member.is_compressed();
  return dataset;
}

}  // namespace shardops::io
