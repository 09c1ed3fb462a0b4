// How the program meets threads, bindings and BLAS libraries that would make it slow or crash.

#include <gmock/gmock.h>
#include <sched.h>
#include <unistd.h>

#include <cstdlib>

#include "program/project_files.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string const small = R"([[step]]
op = "siglip_loss"
image = { random = "normal", shape = [8, 4] }
text = { random = "normal", shape = [8, 4], seed = 1 }
logit_scale = 1
)";

/// Long enough that every thread is interrupted within a GEMM.
std::string const many_tiles = R"([[step]]
op = "siglip_loss"
image = { random = "normal", shape = [4096, 1400], normalize = true }
text = { random = "normal", shape = [4096, 1400], normalize = true, seed = 1 }
logit_scale = 10
)";

class Machine : public testing::Test {
 protected:
  void SetUp() override {
    if (info_.find("backend     OpenMP") == std::string::npos) GTEST_SKIP();
  }

  /// What it says on stderr.
  std::string run(std::string const& deck, std::vector<std::string> const& wrapper,
                  std::string const& output = "out.h5") const {
    Outcome const outcome = run_program({"run", scratch_.write("job.toml", deck), "run.output=" + output},
                                        {1, scratch_.path(), {}, wrapper});
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return outcome.err;
  }

  std::string info_ = run_program({"info"}).out;
  Scratch scratch_;
};

TEST_F(Machine, MoreThreadsThanOpenBlasWasBuiltForTakeTurns) {
  if (info_.find("MAX_THREADS=64") == std::string::npos && info_.find("MAX_THREADS=128") == std::string::npos)
    GTEST_SKIP();
  EXPECT_THAT(run(many_tiles, {"env", "OMP_NUM_THREADS=700"}, "many.h5"), HasSubstr("of 700 multiply at a time"));
  EXPECT_THAT(run(many_tiles, {}, "two.h5"), Not(HasSubstr("multiply at a time")));
  EXPECT_EQ(run_program({"compare", scratch_ / "many.h5", scratch_ / "two.h5", "--rtol", "1e-6"}).exit_code, 0);
}

TEST_F(Machine, ABlisWithThreadsOfItsOwnDrawsAWarning) {
  char const* const blis = std::getenv("SHARDOPS_BLIS_DOUBLE");
  ASSERT_NE(blis, nullptr);
  std::vector<std::string> wrapper{"env", std::string("LD_PRELOAD=") + blis,
                                   "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0"};
  EXPECT_THAT(run(small, wrapper), HasSubstr("BLIS_NUM_THREADS=1"));
  wrapper.emplace_back("BLIS_NUM_THREADS=1");
  EXPECT_THAT(run(small, wrapper), Not(HasSubstr("BLIS")));
}

TEST_F(Machine, ARankBoundToOneCoreDrawsAWarningWhoeverBoundIt) {
  cpu_set_t cores;
  ASSERT_EQ(sched_getaffinity(0, sizeof cores, &cores), 0);
  if (CPU_COUNT(&cores) < 2) GTEST_SKIP();
  std::vector<std::string> wrapper{"env", "-u", "OMP_NUM_THREADS", "-u", "SLURM_JOB_ID"};
  if (CPU_COUNT(&cores) > 2 || sysconf(_SC_NPROCESSORS_ONLN) == 2) {
    EXPECT_THAT(run(small, wrapper), Not(HasSubstr("is bound to")));
  }
  wrapper.insert(wrapper.end(), {"taskset", "-c", std::to_string(sched_getcpu())});
  EXPECT_THAT(run(small, wrapper), HasSubstr("each rank is bound to 1 of"));
}

TEST(Slurm, TheScriptsSayHowToNameTheProgramAndTakeWholeCores) {
  for (auto const& script : files_under(source_folder() / "inputs/slurm", ".sbatch")) {
    EXPECT_THAT(read_file(script), HasSubstr("# SHARDOPS names")) << script;
  }
  // srun refuses the two together.
  EXPECT_THAT(read_file(source_folder() / "inputs/slurm/cpu.sbatch"),
              testing::AllOf(HasSubstr("#SBATCH --hint=nomultithread"), Not(HasSubstr("--cpu-bind"))));
}

}  // namespace
}  // namespace shardops::test
