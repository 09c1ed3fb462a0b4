// The stand-in for NCCL must catch a broken rule, or the runs through it prove nothing.

#include <gmock/gmock.h>

#include <cstdlib>

#include "shardops/comm/backend.hpp"
#include "support/testing.hpp"

#if defined(SHARDOPS_NCCL_DOUBLE) && !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP)
#include <nccl.h>

namespace shardops::test {
namespace {

using testing::HasSubstr;

class NcclRules : public testing::Test {
 protected:
  void SetUp() override {
    if (world().size() != 2) GTEST_SKIP() << "written for two ranks";
  }
  void TearDown() override { nccl_double::set_deadlock_seconds(200); }

  static std::string failure(FunctionRef<void()> call) {
    try {
      call();
    } catch (RunError const& error) {
      return error.what();
    }
    return "no error";
  }

  Comm const comm_{MPI_COMM_WORLD, {Transport::nccl}};
  int const other_ = 1 - comm_.rank();
  Buffer<float> const out_ = to_device("out", std::vector<float>(4));
  Buffer<float> const in_{"in", 4};
};

TEST_F(NcclRules, CountsMustMatch) {
  std::string const error = failure([&] {
    comm_.exchange(Space(), {{other_, out_.data(), 4}}, {{other_, in_.data(), 3}});
  });
  EXPECT_THAT(error, HasSubstr("invalid usage"));
  EXPECT_THAT(failure([&] {
                comm_.exchange(Space(), {{other_, out_.data(), 4}}, {});
              }),
              HasSubstr("an earlier NCCL transfer failed: invalid usage"));
}

TEST_F(NcclRules, ASendAndAReceiveThatCrossMustShareAGroup) {
  nccl_double::set_deadlock_seconds(0.1);
  EXPECT_THAT(failure([&] {
                Transfer sending = comm_.start(Space(), {{other_, out_.data(), 4}}, {});
                Transfer receiving = comm_.start(Space(), {}, {{other_, in_.data(), 4}});
                sending.wait();
                receiving.wait();
              }),
              HasSubstr("does not answer"));
}

TEST_F(NcclRules, EveryUnfinishedTransferGivesTheCause) {
  nccl_double::set_deadlock_seconds(0.1);
  Transfer first = comm_.start(Space(), {{other_, out_.data(), 2}}, {});
  Transfer second = comm_.start(Space(), {{other_, out_.data() + 2, 2}}, {});
  EXPECT_THAT(failure([&] { first.wait(); }), HasSubstr("does not answer"));
  EXPECT_THAT(failure([&] { second.wait(); }), HasSubstr("does not answer"));
}

TEST_F(NcclRules, TwoCommunicatorsNeedOneOrder) {
  Comm const second = comm_.split(0, 0);
  nccl_double::set_deadlock_seconds(0.1);
  Comm const* const order[] = {comm_.rank() == 0 ? &comm_ : &second, comm_.rank() == 0 ? &second : &comm_};
  EXPECT_THAT(failure([&] {
                Transfer a = order[0]->start(Space(), {{other_, out_.data(), 2}}, {{other_, in_.data(), 2}});
                Transfer b = order[1]->start(Space(), {{other_, out_.data(), 2}}, {{other_, in_.data() + 2, 2}});
                a.wait();
                b.wait();
              }),
              HasSubstr("does not answer"));
}

TEST(NcclProbe, AllRanksGoOnToMpiIfOneFails) {
  if (world().size() == 1) GTEST_SKIP() << "one rank needs no transport";
  constexpr detail::TransportFacts own_gpus{true, false, true, false};
  EXPECT_EQ(connect_ranks(world(), Transport::automatic, own_gpus).transport, Transport::nccl);
  for (char const* const fault : {"NCCL_DOUBLE_REFUSES_ON", "NCCL_DOUBLE_BROKEN_ON"}) {
    setenv(fault, "1", 1);
    EXPECT_EQ(connect_ranks(world(), Transport::automatic, own_gpus).transport, Transport::mpi_staged) << fault;
    EXPECT_THROW(connect_ranks(world(), Transport::nccl, own_gpus), RunError) << fault;
    unsetenv(fault);
  }
}

TEST(NcclProbe, OneRanksMessagesToItselfGoThroughNccl) {
  setenv("NCCL_DOUBLE_FAILS_ON", std::to_string(world().rank()).c_str(), 1);
  Buffer<float> const values = to_device("values", std::vector<float>(2));
  auto const send_to_self = [&](Transport transport) {
    Comm(MPI_COMM_SELF, {transport}).exchange(Space(), {{0, values.data(), 1}}, {{0, values.data() + 1, 1}});
  };
  EXPECT_THROW(send_to_self(Transport::nccl), RunError);
  EXPECT_NO_THROW(send_to_self(Transport::automatic));
  unsetenv("NCCL_DOUBLE_FAILS_ON");
}

TEST(NcclDouble, AGroupMustBeOpenedBeforeItIsClosed) { EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage); }

}  // namespace
}  // namespace shardops::test
#endif
