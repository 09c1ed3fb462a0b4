#include <gmock/gmock.h>

#include "program/outputs.hpp"
#include "program/project_files.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

TEST(Decks, EverySmallOneRuns) {
  Scratch const scratch;
  for (auto const& deck : small_decks()) {
    Outcome const outcome = run_program({"run", deck.string(), "run.warmup=0", "run.repeat=1"}, {1, scratch.path()});
    EXPECT_EQ(outcome.exit_code, 0) << deck << outcome;
  }
}

TEST(Decks, DiscoAnswersAnEmptyBatchAndRefusesHoursOfWork) {
  Scratch const scratch;
  auto const deck = [&](std::string const& shape) {
    return scratch.write(
        "disco.toml", "[[step]]\nop = \"disco_conv\"\nkernel_shape = 3\nx = { random = \"normal\", shape = " + shape +
                          " }\nweight = { random = \"normal\", shape = [5, 1, 2] }\n");
  };
  Outcome const empty = run_program({"run", deck("[0, 1, 8, 16]")}, {2, scratch.path()});
  ASSERT_EQ(empty.exit_code, 0) << empty;
  EXPECT_THAT(empty.out, testing::HasSubstr("y [0, 5, 8, 16]"));
  EXPECT_THAT(dataset_values(scratch / "disco.h5", "/disco_conv/y"), testing::IsEmpty());
  for (char const* const command : {"check", "run"}) {
    Outcome const wide = run_program({command, deck("[1, 1, 3, 1048576]")}, {1, scratch.path()});
    EXPECT_EQ(wide.exit_code, 2) << wide;
    EXPECT_THAT(wide.err, testing::HasSubstr("Use a smaller theta_cutoff"));
  }
}

TEST(Decks, EveryOneIsValidForFewRanksAndForThousands) {
  Scratch const scratch;
  for (auto const& deck : files_under(source_folder() / "inputs", ".toml")) {
    for (char const* const ranks : {"3", "4096"}) {
      std::vector<std::string> command{"check", deck.string(), "--ranks", ranks, "run.memory_limit=1TiB"};
      if (deck.stem().string().rfind("checkpoint", 0) == 0) {  // whose model is too large to keep here
        command.push_back("tiled_decode.checkpoint=" +
                          (source_folder() / "tests/conformance/cases/checkpoint-wan/vae").string());
        command.emplace_back("tiled_decode.z={ random = 'normal', shape = [4, 21, 90, 160] }");
      }
      Outcome const outcome = run_program(command, {1, scratch.path()});
      EXPECT_EQ(outcome.exit_code, 0) << deck << outcome;
    }
  }
}

TEST(Decks, KnnWithoutQueriesGivesEmptyOutputs) {
  Scratch const scratch;
  std::string const digits = (source_folder() / "inputs/data/digits.h5").string();
  std::string const step = "[[step]]\nop = 'knn'\nk = 3\nqueries = { random = 'normal', shape = [0, 64] }\ntrain = '" +
                           digits + ":/train'\nlabels = '" + digits + ":/train_labels'\n";
  std::string const deck = scratch.write("none.toml", step + "name = 'first'\nvote_k = 1\n" + step +
                                                          "vote_k = [1, 3]\nquery_labels = '@first/predictions'\n");
  for (int const ranks : {1, 3}) {
    Outcome const outcome = run_program({"run", deck}, {ranks, scratch.path()});
    ASSERT_EQ(outcome.exit_code, 0) << outcome;
    for (char const* const name : {"/knn/scores", "/knn/ids", "/knn/labels", "/knn/predictions"}) {
      EXPECT_THAT(dataset_values(scratch / "none.h5", name), testing::IsEmpty()) << name;
    }
    EXPECT_THAT(dataset_values(scratch / "none.h5", "/knn/top1"), testing::ElementsAre(0, 0));
  }
}

TEST(Decks, SiglipRefusesAnEmptyBatch) {
  Scratch const scratch;
  std::string const none = " = { random = 'normal', shape = [0, 4] }\n";
  std::string const deck =
      scratch.write("none.toml", "[[step]]\nop = 'siglip_loss'\nlogit_scale = 1\nimage" + none + "text" + none);
  Outcome const outcome = run_program({"run", deck}, {1, scratch.path()});
  EXPECT_EQ(outcome.exit_code, 2) << outcome;
  EXPECT_THAT(outcome.err, testing::HasSubstr("image has 0 rows"));
}

TEST(Decks, TheTourReadsTheDigitsAndIsTheSameOnMoreRanks) {
  Scratch const scratch;
  std::string const tour = (source_folder() / "inputs/tour.toml").string();
  Outcome const alone = run_program({"run", tour, "run.repeat=1"}, {1, scratch.path()});
  ASSERT_EQ(alone.exit_code, 0) << alone;
  EXPECT_THAT(alone.out,
              testing::AllOf(testing::HasSubstr("GFLOP/s"), testing::HasSubstr("%"), testing::HasSubstr("loss")));
  EXPECT_THAT(dataset_values(scratch / "tour.h5", "/digits/top1"), testing::Each(testing::Gt(0.93)));

  Outcome const spread = run_program({"run", tour, "run.repeat=1", "run.output=three.h5"}, {3, scratch.path()});
  ASSERT_EQ(spread.exit_code, 0) << spread;
  Outcome const compared = run_program({"compare", "tour.h5", "three.h5", "--rtol", "1e-2"}, {1, scratch.path()});
  EXPECT_THAT(compared.out,
              testing::AllOf(testing::HasSubstr("/pairs/rank_loss"), testing::HasSubstr(", 1 different")));
}

}  // namespace
}  // namespace shardops::test
