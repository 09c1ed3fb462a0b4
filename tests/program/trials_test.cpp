// What the program finds out on the user's machine: the selftest, the fastest kernel, and the workspace that fits.

#include <gmock/gmock.h>

#include <cstdlib>
#include <sstream>

#include "program/outputs.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using Words = std::vector<std::string>;

std::string const deck = R"([[step]]
op = "conv3d"
x = { random = "normal", shape = [1, 8, 8, 64, 40] }
weight = { random = "normal", shape = [8, 8, 3, 3, 3], seed = 1 }

[[step]]
op = "knn"
queries = { random = "normal", shape = [50, 16] }
train = { random = "normal", shape = [5000, 16], seed = 1 }
k = 5

[[step]]
op = "siglip_loss"
image = { random = "normal", shape = [1100, 16] }
text = { random = "normal", shape = [1100, 16], seed = 1 }
logit_scale = 0.5
gradients = true

[[step]]
op = "disco_conv"
x = { random = "normal", shape = [4, 4, 17, 32] }
weight = { random = "normal", shape = [4, 4, 2], seed = 1 }
kernel_shape = 3

[[step]]
op = "tiled_decode"
z = { random = "normal", shape = [3, 4, 8, 8] }
tile = [4, 4, 4]
spatial_upsample = 2
temporal_upsample = 2
)";

class Trials : public testing::Test {
 protected:
  Trials() { scratch_.write("job.toml", deck); }

  Outcome call(Words const& arguments, int ranks = 1, Words const& environment = {}) const {
    return run_program(arguments, {ranks, scratch_.path(), environment, {}, std::chrono::seconds(800)});
  }

  Outcome run(Words overrides, int ranks = 1, Words const& environment = {}) const {
    overrides.insert(overrides.begin(), {"run", "job.toml"});
    Outcome outcome = call(overrides, ranks, environment);
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return outcome;
  }

  std::string attribute(std::string const& step, std::string const& name) const {
    return text_attribute(scratch_ / "job.h5", step, name);
  }

  bool has_host_blas() const {
    std::string const info = call({"info"}).out;
    return info.find("\ngpu ") == std::string::npos && info.find("blas        none") == std::string::npos;
  }

  static Words faulty(std::string const& gemm, std::string const& rank = "") {
    char const* const library = std::getenv("SHARDOPS_FAULTY_BLAS");
    return {std::string("LD_PRELOAD=") + (library != nullptr ? library : ""), "FAULTY_GEMM=" + gemm,
            "FAULTY_RANK=" + rank, "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0"};
  }

  Scratch scratch_;
};

using Selftest = Trials;
using Tune = Trials;
using Workspace = Trials;

TEST_F(Selftest, PassesEveryKernelAndTransportAndLeavesNoFile) {
  Outcome const outcome = call({"selftest"});
  ASSERT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_THAT(outcome.out, ContainsRegex("transport +mpi_staged [^\n]* ok\n"));
  EXPECT_THAT(scratch_.names(), testing::ElementsAre("job.toml"));
  // A kernel that is added needs a problem that it applies to.
  std::string const info = call({"info"}).out;
  bool const on_gpu = info.find("\ngpu ") != std::string::npos;
  std::istringstream lines(info);
  int kernels = 0;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string op;
    if (!(words >> op) || op != "kernels" || !(words >> op)) continue;
    op.pop_back();
    for (std::string kernel; words >> kernel; ++kernels) {
      if (kernel.back() == ',') kernel.pop_back();
      // A build lists the kernels whose library or instructions it lacks, too.
      bool const must_run = on_gpu ? kernel != "device_cudnn" : kernel.rfind("host_", 0) == 0;
      std::string row = op;
      row.append(" +").append(kernel).append(must_run ? " [^\n]* ok\n" : " [^\n]* (ok|not run)\n");
      EXPECT_THAT(outcome.out, ContainsRegex(row));
    }
  }
  EXPECT_GE(kernels, 7);
}

TEST_F(Selftest, SolvesAProblemAcrossTheRanksAndRefusesAnUnknownOperator) {
  Outcome const outcome = call({"selftest", "Tiled-Decode"}, 3);
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("mpi_staged +- +[0-9][^\n]* ok\n"), Not(HasSubstr("conv3d"))));
  Outcome const refused = call({"selftest", "conv"});
  EXPECT_EQ(refused.exit_code, 2) << refused;
  EXPECT_THAT(refused.err, HasSubstr("the nearest is conv3d"));
}

TEST_F(Selftest, FailsWhereOneRankMultipliesWrongly) {
  if (!has_host_blas()) GTEST_SKIP() << "this build has no BLAS to spoil";
  Outcome const outcome = call({"selftest", "knn"}, 2, faulty("sgemm", "1"));
  EXPECT_EQ(outcome.exit_code, 3) << outcome;
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("host_tiles [^\n]* FAILED\n"), Not(HasSubstr("passed"))));
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("in float32, on rank 1"), Not(HasSubstr("in float64"))));
}

TEST_F(Selftest, DoesNotTrustItsOwnFloat64) {
  if (!has_host_blas()) GTEST_SKIP() << "this build has no BLAS to spoil";
  // Every kernel of this operator multiplies through the BLAS, so none is left to compare with.
  Outcome const outcome = call({"selftest", "siglip_loss"}, 1, faulty("dgemm"));
  EXPECT_EQ(outcome.exit_code, 3) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("and not the recorded"));
}

TEST_F(Tune, GivesTheSameResultsAndAChoiceThatCanBePinned) {
  run({"run.output=plain.h5"}, 2);
  Outcome const outcome = run({"run.tune=true"}, 2);
  EXPECT_THAT(outcome.err, Not(HasSubstr("dropped")));
  EXPECT_EQ(call({"compare", "job.h5", "plain.h5"}).exit_code, 0);
  Words pins{"run.output=pinned.h5", "run.tune=true"};
  for (std::string const step : {"conv3d", "knn", "siglip_loss", "disco_conv", "tiled_decode"}) {
    std::string const record = attribute(step, "tuning");
    ASSERT_THAT(record, StartsWith("kernel_name = \""));
    EXPECT_THAT(outcome.out, HasSubstr(record));
    EXPECT_FALSE(record.find("host_") != std::string::npos && record.find("device_") != std::string::npos) << record;
    auto const first = record.find('"') + 1;
    std::string const name = record.substr(first, record.rfind('"') - first);
    EXPECT_THAT(attribute(step, "algorithm"), HasSubstr("kernel " + name));
    pins.push_back(step + ".kernel_name=");
    pins.back() += name;
  }
  EXPECT_THAT(run(pins, 2).out, Not(HasSubstr("tuned")));
  EXPECT_EQ(call({"compare", "job.h5", "pinned.h5", "--rtol", "0"}).exit_code, 0);
}

TEST_F(Tune, TriesTheTeamKernelsWhenAskedTo) {
  run({"run.tune=true", "run.kernel=team", "conv3d.x={random='normal', shape=[8, 3, 8, 8]}"});
  EXPECT_THAT(attribute("conv3d", "tuning"), AllOf(HasSubstr("device_im2col"), Not(HasSubstr("host_"))));
}

TEST_F(Tune, WarnsOfAKernelThatDisagrees) {
  if (!has_host_blas()) GTEST_SKIP() << "this build has no BLAS to spoil";
  Outcome const outcome =
      run({"run.tune=true", "run.kernel=team", "conv3d.x={random='normal', shape=[8, 3, 8, 8]}"}, 1, faulty("sgemm"));
  EXPECT_THAT(outcome.err, ContainsRegex("warning: job.toml:1: step conv3d: kernel [a-z0-9_]+ is dropped"));
  EXPECT_THAT(attribute("conv3d", "tuning"), HasSubstr("disagrees"));
}

TEST_F(Tune, ResumeHeedsTf32WhereItActsButNeitherTuneNorWorkspace) {
  auto const kept = [&](Words overrides) {
    overrides.emplace_back("run.resume=true");
    std::istringstream lines(run(overrides).out);
    std::string steps;
    for (std::string line; std::getline(lines, line);) {
      if (line.find(" kept ") != std::string::npos) steps += line.substr(0, line.find(' ') + 1);
    }
    return steps;
  };
  std::string const all = "conv3d knn siglip_loss disco_conv tiled_decode ";
  run({"run.tune=true"});
  std::string const record = attribute("knn", "tuning");
  EXPECT_EQ(kept({"run.workspace=50MB", "run.tf32=false"}), all);
  EXPECT_EQ(kept({"run.tf32=true"}), "knn siglip_loss tiled_decode ");
  EXPECT_EQ(kept({"run.tf32=true", "run.tune=true"}), all);
  EXPECT_EQ(kept({}), "knn siglip_loss tiled_decode ");
  EXPECT_EQ(attribute("knn", "tuning"), record);
  run({"run.precision=bfloat16"});
  EXPECT_EQ(kept({"run.precision=bfloat16", "run.tf32=true"}), all);
}

TEST_F(Workspace, ShrinksToFitOnAllRanksAsCheckPredicts) {
  // Rank 0 has one more row, and im2col takes all the workspace that it is given.
  scratch_.write("job.toml", R"([run]
kernel = "team"
memory_limit = "12MiB"
[[step]]
op = "conv3d"
x = { random = "normal", shape = [1, 16, 6, 101, 64] }
weight = { random = "normal", shape = [4, 16, 3, 3, 3], seed = 1 }
kernel_name = "device_im2col"
)");
  Outcome const checked = call({"check", "job.toml", "--ranks", "2"}, 1, {"OMP_NUM_THREADS=1"});
  ASSERT_EQ(checked.exit_code, 0) << checked;
  ASSERT_THAT(checked.err, HasSubstr("step conv3d: the workspace is lowered to "));
  EXPECT_THAT(run({}, 2).err, HasSubstr(checked.err));
  EXPECT_THAT(run({"run.memory_limit=1GiB", "run.output=roomy.h5"}, 2).err, Not(HasSubstr("lowered")));
  EXPECT_EQ(call({"compare", "job.h5", "roomy.h5"}).exit_code, 0);
  for (char const* const command : {"check", "run"}) {
    Outcome const refused = call({command, "job.toml", "run.workspace=1GiB"});
    EXPECT_EQ(refused.exit_code, 2) << refused;
    EXPECT_THAT(refused.err, HasSubstr("over the limit of 12.0 MiB"));
  }
}

}  // namespace
}  // namespace shardops::test
