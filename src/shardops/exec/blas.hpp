#pragma once

// Which library does the GEMMs.

#include <optional>
#include <string>

namespace shardops {

std::string blas_name();

/// Why GEMM will be slow, and the cure, if it will.
std::optional<std::string> blas_warning();

}  // namespace shardops
