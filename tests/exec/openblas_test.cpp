#include <dlfcn.h>

#include "shardops/exec/gemm/blas.hpp"
#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/exec/target_simd.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

template <class Result = void>
Result call_openblas(char const* name) {
  return reinterpret_cast<Result (*)()>(dlsym(RTLD_DEFAULT, name))();
}

TEST(OpenBlas, IsSteeredOffItsOldestKernelsUnlessTheUserAsksForThem) {
  if (dlsym(RTLD_DEFAULT, "gotoblas_dynamic_init") == nullptr || simd::target_name().rfind("AVX", 0) != 0 ||
      std::getenv("OPENBLAS_CORETYPE") != nullptr) {
    GTEST_SKIP() << "there is no choice of kernels to make";
  }
  auto const core = [] { return std::string(call_openblas<char const*>("openblas_get_corename")); };
  auto const choose_again = [] {
    call_openblas("gotoblas_dynamic_quit");
    call_openblas("gotoblas_dynamic_init");
  };
  // As it does by itself on a processor that it does not know.
  setenv("OPENBLAS_CORETYPE", "Prescott", 1);
  choose_again();
  steer_openblas();
  EXPECT_EQ(core(), "Prescott");
  unsetenv("OPENBLAS_CORETYPE");
  steer_openblas();
  EXPECT_EQ(core(), simd::vector_bytes() == 64 ? "SkylakeX" : "Haswell");
  EXPECT_EQ(std::getenv("OPENBLAS_CORETYPE"), nullptr);

  constexpr Index size = 500;
  std::vector<float> const ones(size * size, 1);
  std::vector<float> sums(ones.size());
  host_gemm<float>(
      {{ones.data(), size, size}, Factor::plain, {ones.data(), size, size}, Factor::plain, {sums.data(), size, size}});
  EXPECT_EQ(sums, std::vector<float>(ones.size(), size));
  choose_again();
  steer_openblas();
}

}  // namespace
}  // namespace shardops::test
