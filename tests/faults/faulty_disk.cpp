// Preloaded into the program, it counts the calls that change files in the folder FAULT_FOLDER. At call number
// FAULT_CALL, on the rank FAULT_RANK or else on all, comes the FAULT:
//   kill, term, stop   that signal, before the call is made
//   full               no write or allocation succeeds from then on
// With FAULT=unprivileged, root gives up its right to ignore permissions.

#include <dlfcn.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

std::string_view setting(char const* name) {
  char const* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

[[gnu::constructor]] void drop_privileges() {
  if (setting("FAULT") != "unprivileged") return;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none{};
  syscall(SYS_capset, &header, none.data());
}

bool is_chosen_rank() {
  auto const rank = setting("FAULT_RANK");
  return rank.empty() || rank == setting("PMIX_RANK") || rank == setting("PMI_RANK");
}

/// Returns whether the disk is full.
bool count_call(std::string_view path) {
  static long calls = 0;
  auto const folder = setting("FAULT_FOLDER");
  if (folder.empty() || path.substr(0, folder.size()) != folder || !is_chosen_rank()) return false;
  long const chosen = std::strtol(setting("FAULT_CALL").data(), nullptr, 10);
  auto const fault = setting("FAULT");
  if (++calls == chosen) {
    std::fputs("the fault has come\n", stderr);
    if (fault == "kill") std::raise(SIGKILL);
    if (fault == "stop") std::raise(SIGSTOP);
    if (fault == "term") {
      std::raise(SIGTERM);
      usleep(100'000);  // until the program is due to look for signals again
    }
  }
  return fault == "full" && calls >= chosen;
}

bool count_call(int descriptor) {
  std::array<char, 4096> path{};
  auto const length = readlink(("/proc/self/fd/" + std::to_string(descriptor)).c_str(), path.data(), path.size());
  return length > 0 && count_call({path.data(), static_cast<std::size_t>(length)});
}

enum class Needs { room, nothing };

template <class Result, class File, class... Rest>
Result intercept(char const* name, Needs needs, File file, Rest... rest) {
  if (count_call(file) && needs == Needs::room) {
    errno = ENOSPC;
    return -1;
  }
  return reinterpret_cast<Result (*)(File, Rest...)>(dlsym(RTLD_NEXT, name))(file, rest...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved ones.
extern "C" {

ssize_t pwrite(int file, void const* data, size_t bytes, off_t at) {
  return intercept<ssize_t>("pwrite", Needs::room, file, data, bytes, at);
}
ssize_t pwrite64(int file, void const* data, size_t bytes, off64_t at) {
  return intercept<ssize_t>("pwrite64", Needs::room, file, data, bytes, at);
}
ssize_t pwritev(int file, iovec const* parts, int count, off_t at) {
  return intercept<ssize_t>("pwritev", Needs::room, file, parts, count, at);
}
int fallocate(int file, int mode, off_t at, off_t bytes) {
  return intercept<int>("fallocate", Needs::room, file, mode, at, bytes);
}
int ftruncate(int file, off_t size) noexcept { return intercept<int>("ftruncate", Needs::nothing, file, size); }
int ftruncate64(int file, off64_t size) noexcept { return intercept<int>("ftruncate64", Needs::nothing, file, size); }
int rename(char const* from, char const* to) noexcept { return intercept<int>("rename", Needs::nothing, from, to); }
int unlink(char const* path) noexcept { return intercept<int>("unlink", Needs::nothing, path); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
