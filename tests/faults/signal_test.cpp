// Signals, time limits and rivals that come during a long step.

#include <csignal>

#include "faults/chain.hpp"

namespace shardops::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Signal : public Chain {
 protected:
  /// Acts once the endless step is the one that is left.
  Outcome interrupted(FunctionRef<void(Job const&)> act) const {
    Job job(command(endless()), {ranks()});
    EXPECT_TRUE(job.wait_until([&] { return finished_in(job.out()).size() == 2; })) << job.err();
    act(job);
    return job.wait();
  }

  void expect_stopped(Outcome const& outcome, std::string const& cause) const {
    EXPECT_EQ(outcome.exit_code, 75) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_EQ(outcome.err.find(cause), outcome.err.rfind(cause)) << outcome;
    EXPECT_THAT(steps_published(), ElementsAre("first", "second"));
    expect_resume({"first", "second"});
  }
};

TEST_P(Signal, SigtermForEveryRank) {
  expect_stopped(interrupted([](Job const& job) { job.signal_ranks(SIGTERM); }), "SIGTERM");
}

TEST_P(Signal, Sigusr1ForOneRank) {
  expect_stopped(interrupted([](Job const& job) { EXPECT_TRUE(job.signal_rank(ranks() - 1, SIGUSR1)); }), "SIGUSR1");
}

TEST_P(Signal, TimeLimit) {
  Outcome outcome;
  // A slow machine needs longer for the two short steps.
  for (int seconds = 1; seconds < 100 && finished_in(outcome.out).size() < 2; seconds *= 3) {
    Words overrides = endless();
    overrides.push_back("run.time_limit=" + std::to_string(seconds) + "s");
    outcome = run(overrides);
    ASSERT_EQ(outcome.exit_code, 75) << outcome;
  }
  expect_stopped(outcome, "time_limit");
}

TEST_P(Signal, OneRankKilled) {
  ASSERT_EQ(run(other_seed()).exit_code, 0);
  std::string const earlier = read_file(output);
  Outcome const outcome = interrupted([](Job const& job) { EXPECT_TRUE(job.signal_rank(ranks() / 2, SIGKILL)); });
  EXPECT_GT(outcome.exit_code, 0) << outcome;
  EXPECT_TRUE(read_file(output) == earlier);
  expect_resume({"first", "second"});
}

TEST_P(Signal, AllKilledAndRunAfresh) {
  EXPECT_GT(interrupted([](Job const& job) { job.kill(); }).exit_code, 0);
  EXPECT_FALSE(std::filesystem::exists(output));
  EXPECT_THAT(kept_in(run(other_seed()).out), testing::IsEmpty());
  expect_result(other_seed());
}

TEST_P(Signal, ASecondJobForTheSameOutputIsRefused) {
  Outcome const outcome = interrupted([&](Job const& job) {
    // Halted, so that it leaves the cores to its rival.
    job.signal_ranks(SIGSTOP);
    Outcome const rival = run(other_seed());
    EXPECT_EQ(rival.exit_code, 2) << rival;
    EXPECT_THAT(rival.err, HasSubstr("another job"));
    job.signal_ranks(SIGCONT);
    job.signal_ranks(SIGTERM);
  });
  expect_stopped(outcome, "SIGTERM");
}

INSTANTIATE_TEST_SUITE_P(, Signal, testing::ValuesIn(Chain::settings()), testing::PrintToStringParamName());

}  // namespace
}  // namespace shardops::test
