// Runs the program that is linked with the stand-in for NCCL.

#include <gmock/gmock.h>

#include <csignal>

#include "program/outputs.hpp"
#include "program/project_files.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

std::vector<std::string> tour_by(std::string const& transport) {
  return {"run", (source_folder() / "inputs/tour.toml").string(), "run.repeat=1", "run.transport=" + transport,
          "run.output=" + transport + ".h5"};
}

TEST(Nccl, TheTourGivesTheBitsThatItGivesByMpi) {
  Scratch const scratch;
  for (char const* const transport : {"nccl", "mpi_staged"}) {
    Outcome const outcome = run_program(tour_by(transport), {2, scratch.path()});
    ASSERT_EQ(outcome.exit_code, 0) << outcome;
  }
  EXPECT_EQ(text_attribute(scratch / "nccl.h5", "pairs", "transport"), "nccl");
  Outcome const compared = run_program({"compare", "nccl.h5", "mpi_staged.h5", "--rtol", "0"}, {1, scratch.path()});
  EXPECT_EQ(compared.exit_code, 0) << compared;
}

TEST(Nccl, TheSelftestTriesItAndFailsWithIt) {
  Outcome const sound = run_program({"selftest", "knn"}, {3});
  EXPECT_EQ(sound.exit_code, 0) << sound;
  EXPECT_THAT(sound.out, testing::ContainsRegex("transport +nccl [^\n]* ok\n"));
  Outcome const broken = run_program({"selftest", "knn"}, {2, {}, {"NCCL_DOUBLE_FAILS_ON=1"}});
  EXPECT_EQ(broken.exit_code, 3) << broken;
  EXPECT_THAT(broken.err, testing::HasSubstr("NCCL"));
}

TEST(Nccl, AnAsynchronousErrorOnOneRankEndsAllWithExit3) {
  Scratch const scratch;
  Outcome const outcome = run_program(tour_by("nccl"), {3, scratch.path(), {"NCCL_DOUBLE_FAILS_ON=1"}});
  EXPECT_EQ(outcome.exit_code, 3) << outcome;
  EXPECT_THAT(outcome.err, testing::HasSubstr("NCCL transfer failed"));
  EXPECT_THAT(scratch.names(), testing::IsEmpty());
}

TEST(Nccl, AStopForOneRankEndsRanksThatAreHeldByATransfer) {
  Scratch const scratch;
  Job job(tour_by("nccl"), {3, scratch.path(), {"NCCL_DOUBLE_STALLS_ON=1"}});
  ASSERT_TRUE(job.wait_until([&] { return job.err().find("stalled") != std::string::npos; })) << job.err();
  ASSERT_TRUE(job.signal_rank(1, SIGUSR1));
  Outcome const outcome = job.wait();
  EXPECT_EQ(outcome.exit_code, 75) << outcome;
  // Only ranks that have all agreed on the stop say this.
  EXPECT_THAT(outcome.err, testing::HasSubstr("stopped by SIGUSR1; no step had finished"));
}

TEST(Nccl, ARankThatCannotJoinEndsAllWithExit3) {
  Scratch const scratch;
  Outcome const outcome = run_program(tour_by("nccl"), {2, scratch.path(), {"NCCL_DOUBLE_REFUSES_ON=1"}});
  EXPECT_EQ(outcome.exit_code, 3) << outcome;
  EXPECT_THAT(outcome.err, testing::HasSubstr("ncclCommInitRank failed"));
}

}  // namespace
}  // namespace shardops::test
