// What `check` says of idle ranks and of the output, as text and as JSON.

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "program/outputs.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Check : public testing::Test {
 protected:
  /// A step on so many clips, each of which is one tile.
  void write_clips(int clips) const {
    scratch_.write("job.toml", "[[step]]\nop = 'tiled_decode'\nname = 'clips'\nz = { random = 'normal', shape = [" +
                                   std::to_string(clips) + R"(, 2, 2, 4, 4] }
        tile = [2, 4, 4]
        spatial_upsample = 2
        temporal_upsample = 1
        decoder = "layers"
        layer = [{ type = "upsample", factor = [1, 2, 2] }])");
  }

  Outcome call(std::vector<std::string> const& arguments, int ranks = 1) const {
    Outcome outcome = run_program(arguments, {ranks, scratch_.path()});
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return outcome;
  }

  Scratch scratch_;
};

TEST_F(Check, ShowsIdleRanksAndWarnsOfMoreThanHalf) {
  write_clips(512);
  Outcome const busy = call({"check", "job.toml", "--ranks", "512"});
  EXPECT_THAT(busy.out, AllOf(HasSubstr("idle     0 of 512 ranks"), HasSubstr("(0 bytes) sent"),
                              HasSubstr("job.h5 will hold 256 KiB (262144 bytes)")));
  EXPECT_THAT(call({"check", "job.toml", "--ranks", "1024"}).err, Not(HasSubstr("idle")));
  EXPECT_THAT(call({"check", "job.toml", "--ranks", "1025"}).err, HasSubstr("step clips: 513 of 1025 ranks are idle"));
}

TEST_F(Check, DoesNotBlameTheRanksForAnEmptyStep) {
  write_clips(0);
  Outcome const outcome = call({"check", "job.toml", "--ranks", "3"});
  EXPECT_THAT(outcome.out, HasSubstr("idle     3 of 3 ranks"));
  EXPECT_THAT(outcome.err, Not(HasSubstr("are idle")));
}

TEST_F(Check, ARankWithTrainRowsButNoQueryIsBusy) {
  scratch_.write("job.toml",
                 "[[step]]\nop = 'knn'\nk = 1\nqueries = { random = 'normal', shape = [2, 4] }\n"
                 "train = { random = 'normal', shape = [50, 4] }");
  EXPECT_THAT(call({"check", "job.toml", "--ranks", "64"}).out, HasSubstr("idle     14 of 64 ranks"));
}

TEST_F(Check, ShowsTheBatchAndItsIdleRanks) {
  write_clips(100);
  Outcome const outcome = call({"check", "job.toml", "--ranks", "16", "run.batch=6"});
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("batch    6 of 100 samples"), HasSubstr("idle     10 of 16")));
  EXPECT_THAT(outcome.err, HasSubstr("larger batches"));
  auto const json = nlohmann::json::parse(call({"check", "job.toml", "--json", "run.batch=6"}).out);
  EXPECT_EQ(json.at("steps").at(0).at("batch").get<int>(), 6);
}

TEST_F(Check, GoesOverEveryFileAndShowsTheLargest) {
  for (int const clips : {1, 3}) {
    write_clips(clips);
    call({"run", "job.toml", "run.output=" + std::to_string(clips) + ".in"});
  }
  scratch_.write("2.in", "no HDF5");
  Outcome const outcome = run_program(
      {"check", "job.toml", "--json", "run.for_each=*.in", "clips.z='{file}:/clips/video'"}, {1, scratch_.path()});
  EXPECT_EQ(outcome.exit_code, 2) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("2.in"));
  auto const json = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(json.at("files").get<int>(), 3);
  EXPECT_EQ(json.at("bad_files").size(), 1U);
  EXPECT_THAT(json.at("file").get<std::string>(), testing::EndsWith("3.in"));
  EXPECT_EQ(json.at("output_bytes").get<int>(), (1 + 3) * 2 * 2 * 16 * 16 * 2);
}

TEST_F(Check, ARunWarnsOfIdleRanksOnce) {
  write_clips(1);
  std::string const err = call({"run", "job.toml"}, 3).err;
  EXPECT_THAT(err, HasSubstr("2 of 3 ranks are idle"));
  EXPECT_EQ(err.find("are idle"), err.rfind("are idle"));
}

TEST_F(Check, ItsJsonIsAllThatItPrintsAndHoldsForARun) {
  write_clips(3);
  auto const json = nlohmann::json::parse(call({"check", "job.toml", "--json", "--ranks", "8"}).out);
  auto const& step = json.at("steps").at(0);
  EXPECT_EQ(json.at("ranks").get<int>(), 8);
  EXPECT_THAT(json.at("warnings").at(0).get<std::string>(), HasSubstr("5 of 8 ranks are idle"));
  EXPECT_EQ(step.at("name").get<std::string>(), "clips");
  EXPECT_EQ(step.at("idle_ranks").get<int>(), 5);
  EXPECT_EQ(step.at("outputs").at("video").at("shape").dump(), "[3,2,2,8,8]");
  EXPECT_TRUE(step.at("memory_bytes").is_number_integer());
  call({"run", "job.toml"});
  EXPECT_EQ(json.at("output_bytes").get<std::size_t>(), 2 * dataset_values(scratch_ / "job.h5", "/clips/video").size());
  auto const unsaved = nlohmann::json::parse(call({"check", "job.toml", "--json", "clips.save=false"}).out);
  EXPECT_EQ(unsaved.at("output_bytes").get<int>(), 0);
}

}  // namespace
}  // namespace shardops::test
