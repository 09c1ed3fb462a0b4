// Preloaded in front of the real BLAS. It spoils the first value of every product of the GEMM that FAULTY_GEMM names,
// on the rank that FAULTY_RANK names or else on all.

#include <dlfcn.h>

#include <cstdlib>
#include <string>

namespace {

std::string variable(char const* name) {
  char const* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

template <class Real, class... Arguments>
void multiply(char const* name, void* c, Arguments... arguments) {
  reinterpret_cast<void (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
  std::string const rank = variable("FAULTY_RANK");
  bool const is_here = rank.empty() || rank == variable("OMPI_COMM_WORLD_RANK") || rank == variable("PMI_RANK");
  if (is_here && variable("FAULTY_GEMM") + "_" == name) *static_cast<Real*>(c) += 1;
}

}  // namespace

extern "C" {

using Argument = void*;

void sgemm_(Argument a_mode, Argument b_mode, Argument m, Argument n, Argument k, Argument alpha, Argument a,
            Argument lda, Argument b, Argument ldb, Argument beta, Argument c, Argument ldc) {
  multiply<float>("sgemm_", c, a_mode, b_mode, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}

void dgemm_(Argument a_mode, Argument b_mode, Argument m, Argument n, Argument k, Argument alpha, Argument a,
            Argument lda, Argument b, Argument ldb, Argument beta, Argument c, Argument ldc) {
  multiply<double>("dgemm_", c, a_mode, b_mode, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}
}
