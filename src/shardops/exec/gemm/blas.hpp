#pragma once

// Which library does the GEMMs.

#include <optional>
#include <string>

namespace shardops {

std::string blas_name();

/// Whether the host BLAS multiplies small matrices in place, as OpenBLAS does from 0.3.17 in its AVX-512 kernels.
bool blas_skips_packing();

/// Why GEMM will be slow, and the cure, if it will.
std::optional<std::string> blas_warning();

}  // namespace shardops
