// What the program does with a checkpoint besides decoding.

#include <gmock/gmock.h>

#include "program/project_files.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

std::string write_job(Scratch const& scratch, std::string const& shape) {
  fs::copy(source_folder() / "tests/conformance/cases/checkpoint-hunyuan/vae", scratch / "vae");
  return scratch.write("job.toml",
                       "[[step]]\nop = 'tiled_decode'\ndecoder = 'checkpoint'\ncheckpoint = 'vae'\n"
                       "z = { random = 'normal', shape = [" +
                           shape + "] }\n");
}

std::string between_words(std::string const& text, std::string const& before, std::string const& after) {
  std::size_t const first = text.find(before);
  if (first == std::string::npos) return "";
  return text.substr(first + before.size(), text.find(after, first + before.size()) - first - before.size());
}

TEST(Checkpoint, ARefusalForMemoryNamesRanksAndATileThatFit) {
  Scratch const scratch;
  std::string const deck = write_job(scratch, "4, 9, 48, 64"), limit = "run.memory_limit=400MB";
  Outcome const refused = run_program({"check", deck, limit});
  EXPECT_EQ(refused.exit_code, 2) << refused;
  std::string const ranks = between_words(refused.err, "It would fit on ", " ranks"),
                    tile = between_words(refused.err, "tile = ", ", spatial");
  ASSERT_FALSE(ranks.empty() || tile.empty()) << refused;
  EXPECT_EQ(run_program({"check", deck, limit, "--ranks", ranks}).exit_code, 0);
  EXPECT_EQ(run_program({"check", deck, limit, "--ranks", std::to_string(std::stoi(ranks) / 2)}).exit_code, 2);
  EXPECT_EQ(run_program({"check", deck, limit, "tiled_decode.tile=" + tile, "tiled_decode.spatial_overlap=0.25",
                         "tiled_decode.temporal_overlap=0.25", "tiled_decode.blend=diffusers"})
                .exit_code,
            0);
}

TEST(Checkpoint, AMovedJobResumesAndOneWithOtherWeightsDoesNot) {
  Scratch const scratch;
  write_job(scratch, "3, 4, 2, 2, 2");
  auto const run = [&](fs::path const& folder) {
    Outcome const outcome =
        run_program({"run", "job.toml", "run.resume=true", "run.batch=2", "run.tune=true"}, {1, folder});
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return outcome.out;
  };
  EXPECT_THAT(run(scratch.path()), testing::Not(HasSubstr("kept")));
  fs::path const moved = scratch.path() / "moved";
  fs::create_directory(moved);
  for (char const* const name : {"job.toml", "job.h5", "vae"}) fs::rename(scratch / name, moved / name);
  EXPECT_THAT(run(moved), HasSubstr("kept"));
  fs::last_write_time(moved / "vae/diffusion_pytorch_model.safetensors",
                      fs::file_time_type::clock::now() + std::chrono::hours(1));
  EXPECT_THAT(run(moved), testing::Not(HasSubstr("kept")));
}

TEST(Checkpoint, KeysOfAnotherDecoderAndAnOutputOverTheWeightsAreRefused) {
  Scratch const scratch;
  std::string const deck = write_job(scratch, "4, 1, 2, 2");
  auto const error = [&](std::string const& change) {
    return run_program({"run", deck, change}, {1, scratch.path()}).err;
  };
  EXPECT_THAT(error("tiled_decode.decoder=trilinear"), HasSubstr("would ignore the step's checkpoint"));
  EXPECT_THAT(error("run.precision=float64"), HasSubstr("float32 or bfloat16"));
  EXPECT_THAT(error("run.output=vae/config.json"), HasSubstr("config.json"));
  EXPECT_THAT(read_file(scratch / "vae/config.json"), HasSubstr("_class_name"));
  fs::create_directory(scratch / "pipeline");
  fs::rename(scratch / "vae", scratch / "pipeline/vae");
  EXPECT_THAT(error("tiled_decode.checkpoint=pipeline"), HasSubstr("is a whole pipeline"));
}

}  // namespace
}  // namespace shardops::test
