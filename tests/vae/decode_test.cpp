// The conformance cases hold the models' descriptions and diffusers' blend to diffusers. These tests hold the kernels
// and the ways to share a decode to plain loops over the same descriptions, on other widths and shapes.

#include <gmock/gmock.h>

#include <algorithm>

#include "shardops/nn/vae/strategies/strategy.hpp"
#include "vae/checkpoints.hpp"

namespace shardops::test {
namespace {

using testing::HasSubstr;

CheckpointDecodeOptions float_video(Kernel kernel = Kernel::automatic) {
  CheckpointDecodeOptions options;
  options.output_type = Element::float32;
  options.kernel = kernel;
  return options;
}

std::vector<double> expected_video(RandomCheckpoint const& checkpoint, std::vector<double> const& z,
                                   Shape const& shape) {
  vae::Model const model(checkpoint.folder());
  std::vector<double> video;
  for (Index b = 0; b < shape[0]; ++b) {
    Box sample = whole(shape);
    sample[0] = {b, b + 1};
    for (double const value : plain_decode(model, slice(z, shape, sample), {shape.begin() + 1, shape.end()}))
      video.push_back(model.clamps ? clamped(value, -1.0, 1.0) : value);
  }
  return video;
}

/// The whole video. On the way it holds the plan to its predicted memory and traffic, and a rank's part to the whole.
template <class T>
std::vector<double> decoded(RandomCheckpoint const& checkpoint, std::vector<double> const& z, Shape const& shape,
                            CheckpointDecodeOptions options, Comm const& comm = world()) {
  Cost const cost = vae::choose_strategy(std::make_shared<vae::Model>(checkpoint.folder()), shape, options,
                                         element_of<T>(), comm.size())
                        ->cost(comm.rank());
  Tensor<T, 5> const latents(shape, z);
  Index const before = buffer_usage().live_bytes;
  CheckpointDecode<T> plan(comm, checkpoint.folder(), shape, options);
  EXPECT_EQ(buffer_usage().live_bytes - before - volume(plan.latent_part(comm.rank())) * Index{sizeof(T)},
            cost.workspace_bytes);
  Tensor<float, 1> const part({volume(plan.part(comm.rank()))});
  // Nothing of an earlier run may be left over.
  plan.run(Space(), Tensor<T, 5>(shape, std::vector<double>(z.size(), NAN)).view(), part.view());
  Index const allocations = buffer_usage().allocations, sent = comm.sent_bytes();
  plan.run(Space(), latents.view(), part.view());
  EXPECT_EQ(buffer_usage().allocations, allocations);
  EXPECT_EQ(comm.sent_bytes() - sent, cost.sent_bytes);

  options.replicate = true;
  Tensor<float, 5> const video(plan.video_shape());
  CheckpointDecode<T>(comm, checkpoint.folder(), shape, options).run(Space(), latents.view(), video.view());
  std::vector<double> own, all = video.values();
  for (Box const& box : plan.part(comm.rank())) {
    for (double const value : slice(all, plan.video_shape(), box)) own.push_back(value);
  }
  EXPECT_EQ(part.values(), own);
  return all;
}

void expect_exact(std::string const& config, Shape const& shape, Random& random, bool in_bfloat16) {
  SCOPED_TRACE(config + " on " + to_string(shape));
  RandomCheckpoint const checkpoint(config);
  std::vector<double> const z = rounded_to<bfloat16>(random.normal(volume(shape))),
                            want = expected_video(checkpoint, z, shape);
  for (Kernel const kernel : kernels()) {
    CheckpointDecodeOptions options = float_video(kernel);
    if (random.chance()) options.workspace_bytes = 1 << 14;
    EXPECT_TRUE(close(decoded<float>(checkpoint, z, shape, options), want, 3e-5));
    if (!in_bfloat16) continue;
    EXPECT_TRUE(close(decoded<bfloat16>(checkpoint, z, shape, options), want, kernel == Kernel::simd ? 3e-5 : 3e-2));
  }
}

TEST(Untiled, RandomModelsGiveWhatPlainLoopsDo) {
  Index const frames[] = {1, 2, 3, 4, 6};
  for (int seed = 0; seed < 20; ++seed) {
    Random random(seed + 100 * world().size());
    Shape const shape{seed % 3 == 0 ? 2 : 1, 4, frames[seed / 4], random.integer(1, 5), random.integer(1, 3)};
    expect_exact(random_config(random, families[seed % 4]), shape, random, seed % 5 == 0);
  }
}

TEST(Untiled, WideLayersAndManyKeysGoInSeveralBlocks) {
  Random random(1);
  expect_exact(
      R"({"_class_name": "ViTVAE", "ddconfig": {"conv_last_layer": true, "depth": 1, "embed_dim": 24, "num_heads": 2,
      "mlp_ratio": 23, "patch_length": 1, "patch_size": 2, "video_length": 2, "video_size": 4}})",
      {1, 4, 2, 15, 19}, random, false);
  expect_exact(
      R"({"_class_name": "AutoencoderKLWan", "z_dim": 4, "base_dim": 4, "dim_mult": [1], "num_res_blocks": 0})",
      {1, 4, 3, 6, 180}, random, false);
}

TEST(Untiled, UnscalesAndTakesAnEmptyBatch) {
  Random random(2);
  RandomCheckpoint const checkpoint(random_config(random, Family::wan));
  Shape const shape{1, 4, 1, 2, 1};
  std::vector<double> const z{1, 2, 1, 2, 1, 2, 1, 2}, unscaled{2, 3, 2, 4, -0.5, 0, 3.5, 6.5};
  CheckpointDecodeOptions options = float_video();
  options.unscale = true;
  EXPECT_EQ(decoded<float>(checkpoint, z, shape, options), decoded<float>(checkpoint, unscaled, shape, float_video()));
  EXPECT_TRUE(decoded<float>(checkpoint, {}, {0, 4, 2, 2, 2}, options).empty());
}

double predicted_bytes(RandomCheckpoint const& checkpoint, Shape const& z, int ranks) {
  return vae::choose_strategy(std::make_shared<vae::Model>(checkpoint.folder()), z, float_video(), Element::float32,
                              ranks)
      ->cost(0)
      .workspace_bytes;
}

TEST(Untiled, MemoryFallsWithTheRanksAndAStreamsDoesNotGrow) {
  Random random(3);
  RandomCheckpoint const wan(random_config(random, Family::wan)), hunyuan(random_config(random, Family::hunyuan));
  EXPECT_EQ(predicted_bytes(wan, {1, 4, 1000, 12, 12}, 1), predicted_bytes(wan, {1, 4, 5, 12, 12}, 1));
  EXPECT_LT(predicted_bytes(hunyuan, {1, 4, 33, 96, 160}, 8), 0.2 * predicted_bytes(hunyuan, {1, 4, 33, 96, 160}, 1));
}

TEST(Tiles, AreBlendedAlikeOnAnyRanks) {
  Comm const alone = world().split(world().rank(), 0);
  for (int seed = 0; seed < 8; ++seed) {
    Random random(seed);
    Family const family = families[seed % 4];
    RandomCheckpoint const checkpoint(random_config(random, family));
    Shape const shape{1 + seed / 4, 4, 4, random.integer(3, 6), 4};
    std::vector<double> const z = random.normal(volume(shape));
    CheckpointDecodeOptions options = float_video();
    options.tile = {2, 3, 3};
    options.blend = family == Family::vit || seed == 2 ? TileBlend::seamless : TileBlend::diffusers;
    options.spatial_overlap = seed < 4 ? 1.0 / 3 : 0.6;
    options.temporal_overlap = 0.5;
    SCOPED_TRACE(seed);
    EXPECT_TRUE(close(decoded<float>(checkpoint, z, shape, options),
                      decoded<float>(checkpoint, z, shape, options, alone), 1e-6));
  }
}

TEST(Tiles, WithoutOverlapAreTheDecodesOfTheirLatents) {
  Random random(4);
  RandomCheckpoint const checkpoint(random_config(random, Family::image));
  Shape const shape{1, 4, 2, 5, 3};
  std::vector<double> const z = random.normal(volume(shape));
  for (TileBlend const blend : {TileBlend::reference, TileBlend::seamless, TileBlend::diffusers}) {
    CheckpointDecodeOptions options = float_video();
    options.tile = {2, 3, 3};
    options.blend = blend;
    std::vector<double> const video = decoded<float>(checkpoint, z, shape, options);
    for (Range const rows : {Range{0, 3}, Range{3, 5}}) {
      Box const tile{{0, 1}, {0, 4}, {0, 2}, rows, {0, 3}};
      EXPECT_TRUE(
          close(slice(video, {1, 3, 2, 10, 6}, {{0, 1}, {0, 3}, {0, 2}, {2 * rows.begin, 2 * rows.end}, {0, 6}}),
                expected_video(checkpoint, slice(z, shape, tile), extents(tile)), 3e-5));
    }
  }
}

std::string refusal_of(std::string const& folder, CheckpointDecodeOptions const& options = {},
                       Shape const& z = {1, 4, 3, 4, 4}) {
  return refusal([&] { CheckpointDecode<float>(world(), folder, z, options); });
}

TEST(Refusals, NameTheOption) {
  Random random(5);
  RandomCheckpoint const wan(random_config(random, Family::wan)), vit(random_config(random, Family::vit));
  auto const with = [](auto const& change) {
    CheckpointDecodeOptions options;
    change(options);
    return options;
  };
  EXPECT_THAT(refusal_of(wan.folder(), {}, {1, 3, 4, 2, 2}), HasSubstr("its channels seem to lie on T"));
  EXPECT_THAT(refusal_of(wan.folder(), {}, {1, 4, 1 << 30, 1 << 20, 1 << 10}), HasSubstr("overflow"));
  EXPECT_THAT(refusal_of(wan.folder(), with([](auto& o) { o.spatial_upsample = 3; })),
              HasSubstr("spatial_upsample = 3, but the model"));
  EXPECT_THAT(refusal_of(wan.folder(), with([](auto& o) {
                           o.tile = {2, 2, 2};
                         })),
              HasSubstr("set blend = \"diffusers\""));
  EXPECT_THAT(refusal_of(vit.folder(), with([](auto& o) { o.tile = {2, 2, 2}; })), HasSubstr("no tile has just one"));
  EXPECT_THAT(refusal_of(vit.folder(), with([](auto& o) { o.blend = TileBlend::diffusers; })),
              HasSubstr("diffusers has no ViTVAE"));
  EXPECT_THAT(refusal_of(vit.folder(), with([](auto& o) { o.unscale = true; })),
              HasSubstr("no latents_std or scaling_factor"));
  if (world().size() == 1) return;
  EXPECT_THAT(refusal_of(wan.folder(), with([](auto& o) { o.unscale = world().rank() == 0; })), HasSubstr("unscale"));
}

TEST(Refusals, NameTheFaultInAFolderOnEveryRank) {
  Random random(6);
  std::string const config = random_config(random, Family::image);
  RandomCheckpoint checkpoint(config);
  std::string const folder = checkpoint.folder(), weights = checkpoint.weights();
  // The last rank's copy alone is spoilt.
  auto const after = [&](std::string const& name, std::string const& bytes) {
    checkpoint.write("config.json", config);
    checkpoint.write(weights_file, weights);
    if (world().rank() + 1 == world().size()) checkpoint.write(name, bytes);
    return refusal_of(folder, {}, {world().size(), 4, 1, 1, 1});
  };
  auto const setting = [&](std::string const& text) {
    return after("config.json", config.substr(0, config.size() - 1) + ", " + text + "}");
  };
  EXPECT_EQ(after("config.json", "\xEF\xBB\xBF" + config + "\r\n"), "no error");
  EXPECT_THAT(after("config.json", config + ","), HasSubstr("config.json is not JSON"));
  EXPECT_THAT(setting(R"("act_fn": "relu")"), HasSubstr("act_fn = \"relu\" is not supported"));
  EXPECT_THAT(setting(R"("layers_per_block": "2")"), HasSubstr("is not a whole number"));
  EXPECT_THAT(setting(R"("out_channels": 5)"), HasSubstr("but config.json needs [5, "));
  EXPECT_THAT(after(weights_file, weights.substr(0, weights.size() - 1)), HasSubstr("truncated"));
  EXPECT_THAT(after(weights_file, "version 1\noid sha256:0\nsize 3\n"), HasSubstr("git lfs pull"));
  EXPECT_THAT(after(weights_file, weights.substr(0, weights.size() - 4) + "\xFF\xFF\xFF\xFF"), HasSubstr("not finite"));
  EXPECT_THAT(refusal_of(folder + "/config.json"), HasSubstr("is not a folder"));

  checkpoint.write("config.json", R"({"colour": 1, )" + config.substr(1));
  checkpoint.shapes["decoder.spare"] = {1};
  checkpoint.write("model.fp16.safetensors", checkpoint.weights());
  checkpoint.write("._model.fp16.safetensors", "");
  std::filesystem::rename(folder + "/" + weights_file, folder + "/model.bin");
  EXPECT_THAT(CheckpointDecode<float>(world(), folder, {1, 4, 1, 1, 1}).warnings(),
              testing::ElementsAre(HasSubstr("no setting colour"), HasSubstr("decoder.spare")));
  std::filesystem::remove(folder + "/model.fp16.safetensors");
  EXPECT_THAT(refusal_of(folder), HasSubstr("model.bin is a pickle"));
}

}  // namespace
}  // namespace shardops::test
