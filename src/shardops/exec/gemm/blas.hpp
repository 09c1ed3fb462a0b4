#pragma once

// Which library does the GEMMs.

#include <optional>
#include <string>

namespace shardops {

std::string blas_name();

/// Whether the host BLAS multiplies small matrices in place, as OpenBLAS does from 0.3.17 in its AVX-512 kernels.
bool blas_skips_packing();

/// One thread's right to call the host BLAS. OpenBLAS has buffers for a fixed number of callers, and may crash with
/// more, so the others wait here. All threads still share the work that is no GEMM.
class BlasTurn {
 public:
  BlasTurn();
  BlasTurn(BlasTurn const&) = delete;
  BlasTurn& operator=(BlasTurn const&) = delete;
  ~BlasTurn();
};

/// An OpenBLAS that does not know the processor takes kernels of half the speed or less. This has it choose again,
/// unless OPENBLAS_CORETYPE is set. It runs as the library loads, and no BLAS call may be under way.
void steer_openblas();

/// Why GEMM will be slow, and the cure, if it will.
std::optional<std::string> blas_warning();

}  // namespace shardops
