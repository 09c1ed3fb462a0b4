#include <cstdio>
#include <cstdlib>
#include <optional>

#include "shardops/core/error.hpp"
#include "shardops/run/runtime.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

/// CTest knows this exit code.
constexpr int skipped = 77;

std::optional<Comm> all_ranks;

/// Ranks after the first print only their failures.
class FailurePrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(testing::TestPartResult const& result) override {
    if (!result.failed()) return;
    char const* const file = result.file_name() != nullptr ? result.file_name() : "?";
    std::fprintf(stderr, "rank %d: %s:%d: %s\n", world().rank(), file, result.line_number(), result.message());
  }
};

CommOptions options_from_environment() {
  CommOptions options;
  options.piece_bytes = 100'003;
  char const* const wanted = std::getenv("SHARDOPS_TEST_TRANSPORT");
  for (Transport const transport : {Transport::mpi, Transport::mpi_staged, Transport::nccl}) {
    if (wanted != nullptr && std::string(wanted) == name_of(transport)) options.transport = transport;
  }
  return options;
}

int run_suite() {
  run::limit_simd_from_environment();
  try {
    all_ranks.emplace(MPI_COMM_WORLD, options_from_environment());
  } catch (InputError const& error) {
    if (memory_is_host) throw;
    std::fprintf(stderr, "too few GPUs for this test: %s\n", error.what());
    return skipped;
  }
  if (world().rank() > 0) {
    auto& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new FailurePrinter);
  }
  auto const status = static_cast<int>(world().max(Index{RUN_ALL_TESTS()}));
  all_ranks.reset();
  return status;
}

}  // namespace

Comm const& world() { return *all_ranks; }

}  // namespace shardops::test

int main(int argc, char** argv) {
  shardops::run::Runtime const runtime;
  testing::InitGoogleTest(&argc, argv);
  return shardops::test::run_suite();
}
