// Outputs of the first release, which must stay readable and resumable.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <array>

#include "faults/chain.hpp"
#include "shardops/io/compare.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/write/journal.hpp"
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

class Version1Spelled : public testing::Test {
 protected:
  Version1Spelled() {
    std::filesystem::copy(KEPT_OUTPUTS, folder.path());
    std::array<timespec, 2> const times{{{1'000'000'000, 0}, {1'000'000'000, 0}}};
    for (char const* const name : {"in.h5", "link.h5"}) utimensat(AT_FDCWD, (folder / name).c_str(), times.data(), 0);
  }

  Words kept(Words words) const {
    words.insert(words.begin(), {"run", "spelled.toml", "run.resume=true"});
    Outcome const outcome = run_program(words, {1, folder.path()});
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return kept_in(outcome.out);
  }

  Scratch const folder;
  Words const all{"single", "triple", "parts", "linked", "last"};
  Words const all_but_parts{"single", "triple", "linked", "last"};
};

TEST_F(Version1Spelled, OnlyAStepOnPartFilesRunsAgain) {
  EXPECT_EQ(kept({}), all_but_parts);
  EXPECT_EQ(kept({}), all);
}

TEST_F(Version1Spelled, StepsAreKeptInAnotherSpelling) {
  Words const respelled{"single.padding=[1,1,1]",
                        "single.dilation=[1,1,1]",
                        "triple.padding=1",
                        "triple.stride=1",
                        "triple.weight={random='normal', shape=[36], seed=2, reshape=[2,2,1,3,3]}",
                        "linked.x={file='link.h5', dataset='x'}"};
  EXPECT_EQ(kept(respelled), all_but_parts);
  EXPECT_EQ(kept(respelled), all);
}

TEST_F(Version1Spelled, TheEarlierSpellingDoesNotHideAChange) {
  EXPECT_THAT(kept({"single.padding=[1,1,2]", "linked.x={file='link.h5', dataset='/x', flip=4}"}), IsEmpty());
}

TEST_F(Version1Spelled, AJournalIsUndone) {
  auto const groups = [&] { return io::members_of(io::open_input(folder / "killed.h5.partial")); };
  EXPECT_THAT(groups(), testing::Contains("last"));
  io::undo_change(io::OutputNames(folder / "killed.h5"));
  EXPECT_EQ(groups(), (Words{"linked", "parts", "single", "triple"}));
}

TEST_F(Version1Spelled, AKilledJobIsResumed) {
  EXPECT_EQ(kept({"run.output=killed.h5", "single.padding=[1,1,1]"}), (Words{"single", "triple", "linked"}));
  EXPECT_THAT(io::compare_files(folder / "killed.h5", folder / "spelled.h5", {1e-5}).differences, IsEmpty());
}

}  // namespace
}  // namespace shardops::test
