#include "shardops/exec/target_simd.hpp"

#include <cstdint>

#include "shardops/core/error.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/exec/target_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {

std::int64_t own_target() { return HWY_TARGET; }
int own_vector_bytes() { return static_cast<int>(4 * Lanes(hwy::HWY_NAMESPACE::ScalableTag<float>())); }

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(own_target);
HWY_EXPORT(own_vector_bytes);

std::string target_name() {
  std::int64_t const target = HWY_DYNAMIC_DISPATCH(own_target)();
  if (target == HWY_AVX3) return "AVX-512";
  return target == HWY_SCALAR || target == HWY_EMU128 ? "scalar" : hwy::TargetName(target);
}

int vector_bytes() { return HWY_DYNAMIC_DISPATCH(own_vector_bytes)(); }

void limit_target(std::string const& name) {
  if (!name.empty() && name != "avx512" && name != "avx2" && name != "scalar") {
    throw InputError("the SIMD target (SHARDOPS_SIMD) must be avx512, avx2 or scalar, not \"" + name + "\"");
  }
  // Better targets have lower bits.
  std::int64_t const best = name == "avx2" ? HWY_AVX2 : name == "scalar" ? HWY_STATIC_TARGET : 1;
  hwy::DisableTargets(best - 1);
  hwy::GetChosenTarget().Update(hwy::SupportedTargets());
}

}  // namespace shardops::simd
#endif
