#pragma once

#include <array>
#include <string>

namespace shardops {

/// Which form of the hot kernels runs.
enum class Kernel {
  /// `simd` where the default execution space is a host, and `team` on a GPU.
  automatic,
  /// Cache-blocked vector code for hosts.
  simd,
  /// Shaped for GPUs. It runs on hosts too, slowly, which is how it is tested without one.
  team,
};

/// The name of one kernel of an operator, or none. It is no std::string so that options stay constexpr and trivially
/// copyable. No kernel's name is long enough to be cut.
class KernelName {
 public:
  constexpr KernelName(char const* name = "") {
    for (std::size_t i = 0; i + 1 < letters_.size() && name[i] != '\0'; ++i) letters_[i] = name[i];
  }
  KernelName(std::string const& name) : KernelName(name.c_str()) {}

  constexpr bool empty() const { return letters_[0] == '\0'; }
  operator std::string() const { return letters_.data(); }

 private:
  std::array<char, 40> letters_{};
};

/// Whether views of the default execution space are in host memory.
bool runs_on_host();

/// `simd` or `team`. Throws InputError for `simd` in a GPU build.
Kernel resolve(Kernel kernel);

}  // namespace shardops
