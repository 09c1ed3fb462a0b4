#include <gmock/gmock.h>

#include "program/outputs.hpp"
#include "shardops/core/error.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::string const chain = R"([[step]]
op = "conv3d"
name = "first"
x = { random = "normal", shape = [2, 4, 6, 6] }
weight = { random = "normal", shape = [3, 2, 1, 3, 3], seed = 1 }

[[step]]
op = "conv3d"
name = "second"
x = "@first/y"
weight = { random = "normal", shape = [2, 3, 1, 1, 1], seed = 2 }
)";

class Commands : public testing::Test {
 protected:
  Commands() { scratch_.write("job.toml", chain); }

  Outcome call(std::vector<std::string> const& arguments, int ranks = 1) const {
    return run_program(arguments, {ranks, scratch_.path()});
  }

  void expect_done(std::vector<std::string> const& arguments, int ranks = 1) const {
    Outcome const outcome = call(arguments, ranks);
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
  }

  void expect_refused(std::vector<std::string> const& arguments, std::string const& words, int ranks = 1) const {
    Outcome const outcome = call(arguments, ranks);
    EXPECT_EQ(outcome.exit_code, 2) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr(words));
    EXPECT_EQ(outcome.err.find("shardops: error"), outcome.err.rfind("shardops: error")) << outcome;
  }

  Scratch scratch_;
};

TEST_F(Commands, HelpVersionAndInfoAnswer) {
  EXPECT_THAT(call({"--help"}).out, AllOf(HasSubstr("check"), HasSubstr("compare"), HasSubstr("Exit codes")));
  EXPECT_THAT(call({"--version"}).out, testing::MatchesRegex("shardops [0-9]+\\.[0-9]+\\.[0-9]+\n"));
  EXPECT_THAT(call({"info"}).out,
              AllOf(HasSubstr("backend"), HasSubstr("blas"), HasSubstr("simd"), HasSubstr("mpi_staged")));
  EXPECT_THAT(call({"describe", "KNN"}).out,
              AllOf(HasSubstr("temperature"), HasSubstr("0.07"), Not(HasSubstr("logit_scale"))));
}

TEST_F(Commands, ABadCommandLineIsRefusedOnce) {
  expect_refused({}, "a command is needed");
  expect_refused({"run"}, "deck is required", 3);
  expect_refused({"run", "absent.toml"}, "cannot read the deck absent.toml", 3);
  expect_refused({"run", "."}, "Is a directory");
  expect_refused({"check", "job.toml", "--ranks", "0"}, "--ranks");
  expect_refused({"describe", "conv"}, "the nearest is conv3d");
  expect_refused({"describe", "gelu"}, "expected one of run, step, tensor, ");
  EXPECT_THAT(call({"describe", "gelu"}).err, Not(HasSubstr("nearest")));
  expect_refused({"compare", "a.h5", "b.h5", "--rtol", "nan"}, "--rtol");
  EXPECT_THAT(scratch_.names(), ElementsAre("job.toml"));
}

TEST_F(Commands, CheckAndRunRefuseTheSameBeforeAnyStep) {
  scratch_.write("long.toml", chain + std::string(1 << 20, '\n'));
  for (char const* const command : {"check", "run"}) {
    expect_refused({command, "job.toml", "second.x=@first/z"}, "which makes: y");
    expect_refused({command, "job.toml", "first.x=@second/y"}, "names no earlier step");
    expect_refused({command, "job.toml", "second.groups=2"}, "step second");
    expect_refused({command, "job.toml", "run.memory_limit=1KiB"}, "over the limit of 1.00 KiB");
    expect_refused({command, "job.toml", "first.x={random='normal', shape=[4e9, 4e9, 4e9]}"}, "overflows 64 bits");
    expect_refused({command, "job.toml", "run.output=job.toml"}, "job.toml");
    expect_refused({command, "long.toml"}, "larger than the limit of 1 MiB");
  }
  EXPECT_THAT(scratch_.names(), ElementsAre("job.toml", "long.toml"));
}

TEST_F(Commands, ATransportThatTheBuildLacksIsRefused) {
  if (call({"info"}).out.find("nccl") != std::string::npos) GTEST_SKIP() << "this build has NCCL";
  expect_refused({"run", "job.toml", "run.transport=nccl"}, "needs a GPU build with NCCL", 2);
}

TEST_F(Commands, TheStoredDeckRunsAsItStandsAndCompareTellsResultsApart) {
  expect_done({"run", "job.toml", "first.padding=1"}, 2);
  scratch_.write("elsewhere/stored.toml", text_attribute(scratch_ / "job.h5", "/", "deck"));
  expect_done({"run", "elsewhere/stored.toml", "run.output=again.h5"});
  expect_done({"compare", "job.h5", "again.h5"});

  expect_done({"run", "job.toml", "first.padding=1", "first.padding_mode=replicate", "run.output=other.h5"});
  Outcome const outcome = call({"compare", "job.h5", "other.h5"});
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("/second/y"));
  expect_done({"compare", "job.h5", "other.h5", "--atol", "1000"});
  expect_done({"compare", "--skip", "/first/y", "--skip", "second/y", "job.h5", "other.h5"});
  EXPECT_EQ(call({"compare", "job.h5", "other.h5", "--skip", "/first/y", "--skip", "ond/y"}).exit_code, 1);
}

TEST_F(Commands, AStepThatIsNotSavedStillFeedsTheNext) {
  expect_done({"run", "job.toml", "run.output=saved.h5"});
  expect_done({"run", "job.toml", "first.save=false"});
  EXPECT_THROW(dataset_values(scratch_ / "job.h5", "/first/y"), InputError);
  EXPECT_EQ(dataset_values(scratch_ / "job.h5", "/second/y"), dataset_values(scratch_ / "saved.h5", "/second/y"));
}

TEST_F(Commands, AVideoOfBytesIsSavedAndFeedsItsLevelsToTheNextStep) {
  scratch_.write("bytes.toml", R"([[step]]
    op = "tiled_decode"
    name = "bytes"
    z = { random = "normal", shape = [1, 3, 2, 5, 7] }
    tile = [2, 4, 4]
    spatial_upsample = 3
    temporal_upsample = 1
    output_type = "uint8"
    [[step]]
    op = "tiled_decode"
    name = "copy"
    z = "@bytes/video"
    tile = [2, 4, 4]
    spatial_upsample = 1
    temporal_upsample = 1
    decoder = "layers"
    layer = [{ type = "upsample", factor = [1, 1, 1] }]
    output_type = "float32")");
  expect_done({"run", "bytes.toml"});
  auto const levels = dataset_values(scratch_ / "bytes.h5", "/bytes/video");
  EXPECT_THAT(levels, AllOf(testing::Contains(0), testing::Contains(100), testing::Contains(255)));
  EXPECT_EQ(dataset_values(scratch_ / "bytes.h5", "/copy/video"), levels);
  expect_done({"run", "bytes.toml", "run.output=parts.h5", "run.output_layout=per_rank"}, 3);
  expect_done({"compare", "bytes.h5", "parts.h5", "--rtol", "0"});
}

TEST_F(Commands, ThreadsThatFightForACoreGetAWarning) {
  if (call({"info"}).out.find("OpenMP\n") == std::string::npos) GTEST_SKIP() << "this build has no host threads";
  Launch launch{1, scratch_.path(), {"OMP_NUM_THREADS=1"}};
  EXPECT_THAT(run_program({"run", "job.toml"}, launch).err, Not(HasSubstr("fight for")));
  launch.environment = {"OMP_NUM_THREADS=2"};
  launch.wrapper = {"taskset", "-c", std::to_string(sched_getcpu())};
  EXPECT_THAT(run_program({"run", "job.toml"}, launch).err, HasSubstr("2 threads fight for 1 core"));
}

TEST_F(Commands, ALongStepShowsTheTimeLeftInALog) {
  Job job({"run", "job.toml", "run.repeat=1e6", "first.x={random='normal', shape=[2, 16, 128, 128]}"},
          {1, scratch_.path()});
  EXPECT_TRUE(job.wait_until([&] { return job.err().find(" left\n") != std::string::npos; }));
  EXPECT_THAT(job.err(), AllOf(HasSubstr("first: running, "), Not(HasSubstr("\r"))));
}

}  // namespace
}  // namespace shardops::test
