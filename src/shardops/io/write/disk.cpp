#include "shardops/io/write/disk.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "shardops/core/error.hpp"

namespace shardops::io {
namespace {

/// Makes a system call, again if a signal interrupts it.
template <class Call>
auto uninterrupted(Call const& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

template <class Call>
auto must(std::string const& path, Call const& call) {
  auto const result = uninterrupted(call);
  if (result >= 0) return result;
  std::string const reason = std::strerror(errno);
  throw RunError(std::filesystem::path(path).filename().string() + ": " + reason);
}

}  // namespace

DiskFile::DiskFile(std::string path, Mode mode) : path_(std::move(path)) {
  int const flags = O_RDWR | O_CLOEXEC | (mode != Mode::existing ? O_CREAT : 0) | (mode == Mode::emptied ? O_TRUNC : 0);
  descriptor_ = must(path_, [&] { return open(path_.c_str(), flags, 0666); });
}

DiskFile::~DiskFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

Index DiskFile::size() const {
  return must(path_, [&] { return lseek(descriptor_, 0, SEEK_END); });
}

std::string DiskFile::read(Range bytes) const {
  std::string text(bytes.size(), '\0');
  for (Index done = 0; done < bytes.size();) {
    auto const count =
        must(path_, [&] { return pread(descriptor_, &text[done], bytes.size() - done, bytes.begin + done); });
    if (count == 0) throw RunError(path_ + " ends too early");
    done += count;
  }
  return text;
}

void DiskFile::write(Index offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    auto const count = must(path_, [&] { return pwrite(descriptor_, bytes.data(), bytes.size(), offset); });
    bytes.remove_prefix(count);
    offset += count;
  }
}

void DiskFile::truncate(Index size) const {
  must(path_, [&] { return ftruncate(descriptor_, size); });
}

void DiskFile::reserve(Index bytes) const {
  Index const end = size();
  must(path_, [&] {
    // Not posix_fallocate, which writes to every block where the file system cannot reserve.
    if (fallocate(descriptor_, 0, end, bytes) == 0) return 0;
    return errno == EOPNOTSUPP || errno == ENOSYS ? ftruncate(descriptor_, end + bytes) : -1;
  });
}

void DiskFile::sync() const {
  must(path_, [&] { return fdatasync(descriptor_); });
}

bool DiskFile::try_lock() const {
  auto const is_taken = [](auto const& lock) {
    return uninterrupted(lock) < 0 && (errno == EAGAIN || errno == EACCES);
  };
  struct flock whole_file {};
  whole_file.l_type = F_WRLCK;
  // Other nodes see an fcntl lock, and this kind outlasts the closing of another descriptor of the file. A flock may
  // be local to its node, but is all that release 0.1.0 takes and sees.
  return !is_taken([&] { return fcntl(descriptor_, F_OFD_SETLK, &whole_file); }) &&
         !is_taken([&] { return flock(descriptor_, LOCK_EX | LOCK_NB); });
}

bool DiskFile::is_at(std::string const& path) const {
  struct stat own {};
  struct stat named {};
  return fstat(descriptor_, &own) == 0 && stat(path.c_str(), &named) == 0 && own.st_dev == named.st_dev &&
         own.st_ino == named.st_ino;
}

bool exists(std::string const& path) { return access(path.c_str(), F_OK) == 0; }

void sync_folder_of(std::string const& path) {
  // Some file systems refuse this, and keep names safe without it.
  int const folder = open(std::filesystem::path(path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

void rename_file(std::string const& from, std::string const& to) {
  must(to, [&] { return std::rename(from.c_str(), to.c_str()); });
  sync_folder_of(to);
}

void remove_file(std::string const& path) {
  if (!exists(path)) return;
  must(path, [&] { return unlink(path.c_str()); });
  sync_folder_of(path);
}

}  // namespace shardops::io
