#include <gmock/gmock.h>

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

}  // namespace
}  // namespace shardops::test
