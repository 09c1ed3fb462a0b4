// Outputs of the first release, which must stay readable and resumable.

#include <gmock/gmock.h>

#include "shardops/io/compare.hpp"
#include "support/built_paths.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

using testing::ContainsRegex;
using testing::IsEmpty;

/// The parameter is the layout, which is also the name of the kept output.
class Version1 : public testing::TestWithParam<std::string> {
 protected:
  Version1() { std::filesystem::copy(KEPT_OUTPUTS, folder.path()); }

  std::string run(std::vector<std::string> words) const {
    words.insert(words.begin(), {"run", "deck.toml", "run.output=" + name, "run.output_layout=" + GetParam()});
    Outcome const outcome = run_program(words, {2, folder.path()});
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return outcome.out;
  }

  std::vector<std::string> changes(io::Tolerance const& tolerance) const {
    return io::compare_files(folder / name, std::string(KEPT_OUTPUTS) + "/" + name, tolerance).differences;
  }

  Scratch const folder;
  std::string const name = GetParam() + ".h5";
};

/// One step of bfloat16, which the video has.
constexpr io::Tolerance rounding{0x1p-7, 1e-5};

TEST_P(Version1, EveryStepIsKept) {
  std::string const table = run({"run.resume=true"});
  for (std::string const step : {"siglip_loss", "disco_conv", "knn", "conv3d", "tiled_decode"}) {
    EXPECT_THAT(table, ContainsRegex("\n" + step + " [^\n]* kept "));
  }
  EXPECT_THAT(changes({0, 0}), IsEmpty());
}

TEST_P(Version1, AStepThatRunsAgainReadsAKeptOne) {
  run({"run.resume=true", "tiled_decode.save=false"});
  std::string const table = run({"run.resume=true"});
  EXPECT_THAT(table, ContainsRegex("\nconv3d [^\n]* kept "));
  EXPECT_THAT(table, testing::Not(ContainsRegex("\ntiled_decode [^\n]* kept ")));
  EXPECT_THAT(changes(rounding), IsEmpty());
}

TEST_P(Version1, TheDeckStillGivesTheseValues) {
  run({});
  EXPECT_THAT(changes(rounding), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(, Version1, testing::Values("single", "per_rank"),
                         [](auto const& test) { return test.param; });

}  // namespace
}  // namespace shardops::test
