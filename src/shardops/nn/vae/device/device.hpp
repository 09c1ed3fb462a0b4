#pragma once

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/nn/vae/kernels.hpp"

namespace shardops::vae {

/// Calls `use` with a value of the type that is multiplied.
template <class Use>
decltype(auto) visit_operand(Element element, Use const& use) {
  if (element == Element::bfloat16) return use(bfloat16{});
  return use(float{});
}

template <class T>
void multiply_as_set(Space const& space, Settings const& settings, Product<T, float> const& product,
                     Batch const& batch = {}) {
  if constexpr (std::is_same_v<T, float>) {
    if (settings.tf32) return gemm_tf32(space, product, batch);
  }
  gemm<T>(space, product, batch);
}

std::unique_ptr<Convolution> device_convolution(Kernels const& kernels, ConvProblem const& problem);
std::unique_ptr<Attention> device_attention(Kernels const& kernels, AttentionProblem const& problem);

}  // namespace shardops::vae
