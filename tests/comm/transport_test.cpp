#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>

#include "shardops/comm/backend.hpp"
#include "shardops/exec/device.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

using detail::choose_transport;
using detail::TransportFacts;
using testing::HasSubstr;

constexpr TransportFacts host{false, false, false, true};
constexpr TransportFacts own_gpus{true, false, true, false};
constexpr TransportFacts shared_gpus{true, true, true, false};
constexpr TransportFacts gpu_aware_mpi{true, false, false, true};

TEST(Transport, AutoTakesTheBestThatIsSafe) {
  EXPECT_EQ(choose_transport(Transport::automatic, host), Transport::mpi);
  EXPECT_EQ(choose_transport(Transport::automatic, own_gpus), Transport::nccl);
  EXPECT_EQ(choose_transport(Transport::automatic, shared_gpus), Transport::mpi_staged);
  EXPECT_EQ(choose_transport(Transport::automatic, gpu_aware_mpi), Transport::mpi);
}

TEST(Transport, OneThatCannotWorkIsRefusedWithItsCure) {
  EXPECT_THAT(refusal([] { choose_transport(Transport::nccl, host); }), HasSubstr("this build has neither"));
  EXPECT_THAT(refusal([] { choose_transport(Transport::nccl, shared_gpus); }), HasSubstr("a GPU for each rank"));
  EXPECT_THAT(refusal([] { choose_transport(Transport::mpi, own_gpus); }), HasSubstr("mpi_staged"));
}

TEST(Transport, TheUserMaySayWhetherMpiTakesDeviceMemory) {
  char const* const name = "SHARDOPS_GPU_AWARE_MPI";
  if (std::getenv(name) != nullptr) GTEST_SKIP() << "the user has said";
  setenv(name, "1", 1);
  EXPECT_THAT(available_transports(), testing::Contains(Transport::mpi));
  // One rank's doubt is enough.
  setenv(name, world().rank() == 0 ? "0" : "1", 1);
  EXPECT_THAT(refusal([] { Comm(MPI_COMM_WORLD, {Transport::mpi}); }), HasSubstr("SHARDOPS_GPU_AWARE_MPI=1"));
  setenv(name, world().rank() == 0 ? "yes" : "1", 1);
  EXPECT_THAT(refusal([] { Comm(MPI_COMM_WORLD, {}); }), HasSubstr("yes is neither 0 nor 1"));
  unsetenv(name);
}

#ifndef SHARDOPS_NCCL_DOUBLE
TEST(Transport, AutoGoesOnToMpiWhenNcclRefusesRanksThatShareAGpu) {
  auto const gpus = world().all_gather(device_identity());
  if (world().node().size() < world().size() || std::count(gpus.begin(), gpus.end(), gpus[0]) == 1) {
    GTEST_SKIP() << "needs ranks that share a GPU";
  }
  EXPECT_EQ(connect_ranks(world(), Transport::automatic, own_gpus).transport, Transport::mpi_staged);
}
#endif

}  // namespace
}  // namespace shardops::test
