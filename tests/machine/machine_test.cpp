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

std::string const deck = R"([[step]]
op = "siglip_loss"
image = { random = "normal", shape = [600, 40], normalize = true }
text = { random = "normal", shape = [600, 40], normalize = true, seed = 1 }
logit_scale = 10
)";

std::vector<std::string> on_blas_double(std::vector<std::string> const& settings) {
  char const* const path = std::getenv("SHARDOPS_BLAS_DOUBLE");
  std::vector<std::string> wrapper{"env", std::string("LD_PRELOAD=") + (path != nullptr ? path : ""),
                                   "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0"};
  wrapper.insert(wrapper.end(), settings.begin(), settings.end());
  return wrapper;
}

class Machine : public testing::Test {
 protected:
  void SetUp() override {
    std::string const info = run_program({"info"}).out;
    if (info.find("backend     OpenMP") == std::string::npos || info.find("blas        none") != std::string::npos)
      GTEST_SKIP();
  }

  /// What it says on stderr.
  std::string run(std::vector<std::string> const& wrapper, std::string const& output = "out.h5") const {
    Outcome const outcome = run_program({"run", scratch_.write("job.toml", deck), "run.output=" + output},
                                        {1, scratch_.path(), {}, wrapper});
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return outcome.err;
  }

  Scratch scratch_;
};

TEST_F(Machine, MoreThreadsThanOpenBlasWasBuiltForTakeTurns) {
  EXPECT_THAT(run(on_blas_double({"BLIS_NUM_THREADS=1", "OMP_NUM_THREADS=9"}), "many.h5"),
              HasSubstr("built for 2 threads, so only that many of 9"));
  EXPECT_THAT(run(on_blas_double({"BLIS_NUM_THREADS=1"}), "two.h5"), Not(HasSubstr("built for")));
  EXPECT_EQ(run_program({"compare", scratch_ / "many.h5", scratch_ / "two.h5", "--rtol", "1e-6"}).exit_code, 0);
}

TEST_F(Machine, MoreThreadsThanKokkosTakesAreCapped) {
  EXPECT_THAT(run({"env", "OMP_NUM_THREADS=600"}), HasSubstr("at most 512 threads"));
}

TEST_F(Machine, ABlisWithThreadsOfItsOwnDrawsAWarning) {
  EXPECT_THAT(run(on_blas_double({})), HasSubstr("BLIS_NUM_THREADS=1"));
  EXPECT_THAT(run(on_blas_double({"BLIS_NUM_THREADS=1"})), Not(HasSubstr("BLIS")));
}

TEST_F(Machine, ARankBoundToOneCoreDrawsAWarningWhoeverBoundIt) {
  cpu_set_t cores;
  ASSERT_EQ(sched_getaffinity(0, sizeof cores, &cores), 0);
  if (CPU_COUNT(&cores) < 2) GTEST_SKIP();
  std::vector<std::string> wrapper{"env", "-u", "OMP_NUM_THREADS", "-u", "SLURM_JOB_ID"};
  if (CPU_COUNT(&cores) > 2 || sysconf(_SC_NPROCESSORS_ONLN) == 2) {
    EXPECT_THAT(run(wrapper), Not(HasSubstr("is bound to")));
  }
  wrapper.insert(wrapper.end(), {"taskset", "-c", std::to_string(sched_getcpu())});
  EXPECT_THAT(run(wrapper), HasSubstr("each rank is bound to 1 of"));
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
