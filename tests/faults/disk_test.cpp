// Faults that come while the output is being written.

#include <cmath>
#include <cstdlib>
#include <set>

#include "faults/chain.hpp"
#include "shardops/io/compare.hpp"

namespace shardops::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Disk : public Chain {
 protected:
  /// The output is the whole of an earlier run's, which had these overrides.
  bool is_output_of(Words const& overrides) const {
    return io::compare_files(output, unbroken(overrides), {0, 0}).differences.empty();
  }

  /// Runs the job with the fault at one call after another, until a run ends before it comes. Each run finds what a
  /// run with the overrides `earlier` left. SHARDOPS_TEST_EVERY_CALL=1 skips no call.
  void sweep(std::string const& fault, int rank, Words const& earlier, Words const& overrides,
             FunctionRef<void(Outcome const&)> check) const {
    ASSERT_EQ(run(earlier).exit_code, 0);
    Scratch const before;
    fs::copy(outputs.path(), before.path());
    int const usual_stride = rank > 0 ? 5 : ranks() > 1 ? 29 : 11;
    int const stride = std::getenv("SHARDOPS_TEST_EVERY_CALL") != nullptr ? 1 : usual_stride;
    for (int call = 2; !HasFailure(); call += stride) {
      for (std::string const& name : outputs.names()) fs::remove(outputs / name);
      fs::copy(before.path(), outputs.path());
      Outcome const outcome = run_program(command(overrides), with_fault(fault, call, rank));
      SCOPED_TRACE(testing::Message() << fault << " at call " << call << " of rank " << rank << ": " << outcome);
      ASSERT_GE(outcome.exit_code, 0);
      if (outcome.err.find("the fault has come") == std::string::npos) {
        EXPECT_GT(call, 2) << "no fault came";
        EXPECT_EQ(outcome.exit_code, 0);
        return;
      }
      check(outcome);
    }
  }

  void sweep_full_disk(int rank) const {
    sweep("full", rank, other_seed(), {}, [&](Outcome const& outcome) {
      // A disk that fills after the last step does no harm.
      if (outcome.exit_code == 0) return expect_result();
      EXPECT_EQ(outcome.exit_code, 3);
      EXPECT_THAT(outcome.err, HasSubstr("cannot write the output " + output));
      EXPECT_TRUE(is_output_of(other_seed()));
      expect_resume(finished_in(outcome.out));
    });
  }

  void sweep_kill(int rank, Words const& earlier, Words const& overrides, Words const& kept) const {
    sweep("kill", rank, earlier, overrides, [&](Outcome const& outcome) {
      EXPECT_NE(outcome.exit_code, 0);
      Words const finished = finished_in(outcome.out);
      EXPECT_TRUE(is_output_of(earlier) || is_output_of({}));
      expect_resume(finished.size() > kept.size() ? finished : kept);
    });
  }
};

TEST_P(Disk, FullForTheFirstOrTheLastRank) {
  for (int const rank : std::set{0, ranks() - 1}) sweep_full_disk(rank);
}

TEST_P(Disk, KillOfTheFirstOrTheLastRankDuringAWrite) {
  for (int const rank : std::set{0, ranks() - 1}) sweep_kill(rank, other_seed(), {}, {});
}

TEST_P(Disk, KillWhileResuming) { sweep_kill(0, {"third.k=3"}, {"run.resume=true"}, {"first", "second"}); }

TEST_P(Disk, SignalDuringAWriteKeepsTheStep) {
  Outcome const outcome = run_program(command(endless()), with_fault("term", 12, 0));
  EXPECT_EQ(outcome.exit_code, 75) << outcome;
  EXPECT_THAT(steps_published(), ElementsAre("first"));
  expect_resume({"first"});
}

TEST_P(Disk, SignalWhileKeptStepsAreCopiedStopsTheCopy) {
  if (GetParam().layout != "single") GTEST_SKIP() << "part files are not copied";
  ASSERT_EQ(run({"third.k=3"}).exit_code, 0);
  Outcome const outcome = run_program(command({"run.resume=true"}), with_fault("term", 4, 0));
  EXPECT_EQ(outcome.exit_code, 75) << outcome;
  EXPECT_TRUE(is_output_of({"third.k=3"}));
  EXPECT_THAT(outputs.names(), ElementsAre("out.h5"));
}

TEST_P(Disk, FileSizeLimit) {
  // Open MPI's own files count too, and version 5 would make them 16 MiB.
  Launch const limited{
      ranks(), {}, {}, {"env", "OMPI_MCA_btl_vader_segment_size=4194304", "prlimit", "--fsize=8000000"}};
  Outcome const outcome =
      run_program(command({"third.queries={random='normal', shape=[400000, 4]}", "third.k=9"}), limited);
  EXPECT_EQ(outcome.exit_code, 3) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("File too large"));
  EXPECT_THAT(steps_published(), ElementsAre("first", "second"));
  expect_resume({"first", "second"});
}

TEST_P(Disk, UnwritableFolderIsFoundBeforeTheWork) {
  ASSERT_EQ(run().exit_code, 0);
  fs::permissions(outputs.path(), fs::perms::owner_write, fs::perm_options::remove);
  Outcome const outcome = run_program(command(other_seed()), with_fault("unprivileged"));
  fs::permissions(outputs.path(), fs::perms::owner_write, fs::perm_options::add);
  EXPECT_EQ(outcome.exit_code, 2) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("Permission denied"));
  EXPECT_THAT(finished_in(outcome.out), IsEmpty());
  expect_result();
}

TEST_P(Disk, BadValueOnOneRankInALaterStep) {
  ASSERT_EQ(run(other_seed()).exit_code, 0);
  unbroken(other_seed());
  save_train(NAN);
  Outcome const outcome = run();
  EXPECT_EQ(outcome.exit_code, 2) << outcome;
  EXPECT_THAT(outcome.err, testing::AllOf(HasSubstr("row 11"), HasSubstr("out.h5.partial")));
  EXPECT_TRUE(is_output_of(other_seed()));
  save_train(1);
  expect_resume({"first", "second"});
}

TEST_P(Disk, AnOutputIsNeverAnInput) {
  ASSERT_EQ(run().exit_code, 0);
  fs::create_symlink(output, inputs / "link.h5");
  for (std::string const& change :
       {"third.train=" + inputs / "link.h5:/second/scores", "run.output=" + inputs / "train.h5"}) {
    Outcome const outcome = run({change});
    EXPECT_EQ(outcome.exit_code, 2) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr("would replace the input"));
  }
  expect_result();
}

INSTANTIATE_TEST_SUITE_P(, Disk, testing::ValuesIn(Chain::settings()), testing::PrintToStringParamName());

}  // namespace
}  // namespace shardops::test
