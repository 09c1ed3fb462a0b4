#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "shardops/core/error.hpp"
#include "shardops/ops/tiled/plan/split.hpp"
#include "tiled/plain.hpp"

namespace shardops::test {

/// The example of docs/tiled_decode.md: each group of r * r channels becomes one, r times as high and wide.
class PixelShuffle : public TileDecoder<float> {
 public:
  PixelShuffle(Index channels, Index factor) : channels_(channels), factor_(factor) {}

  Index channels() const override { return channels_; }

  void decode(Space const& space, In<float, 5> tile, Out<float, 5> decoded) override {
    Index const r = factor_, C = channels_, T = decoded.extent(2), H = decoded.extent(3), W = decoded.extent(4);
    Kokkos::parallel_for(
        "pixel_shuffle", Kokkos::RangePolicy<Space>(space, 0, decoded.size()), KOKKOS_LAMBDA(Index i) {
          Index const w = i % W, h = i / W % H, t = i / (W * H) % T, plane = i / (W * H * T);
          decoded.data()[i] = tile(plane / C, (plane % C * r + h % r) * r + w % r, t, h / r, w / r);
        });
  }

 private:
  Index channels_, factor_;
};

namespace {

using testing::HasSubstr;

/// Two channels that depend on all of the tile, so that no two tiles agree where they overlap.
template <class R>
PlainDecoder tilewise(TiledDecodeOptions const& options) {
  return [trilinear = plain_trilinear(options)](Volume const& tile) {
    Volume const smooth = trilinear(tile);
    double const sum = std::accumulate(tile.values.begin(), tile.values.end(), 0.0);
    Volume result({smooth.shape[0], 2, smooth.shape[2], smooth.shape[3], smooth.shape[4]});
    for_each_index(result.shape,
                   [&](At const& at) { result[at] = static_cast<R>(smooth[at] + std::sin(sum + at[3])); });
    return result;
  };
}

template <class T>
class DecoderTest : public testing::Test {};
using Operands = testing::Types<float, double, bfloat16>;
TYPED_TEST_SUITE(DecoderTest, Operands, );

TYPED_TEST(DecoderTest, DecodesEachTileOnceAndMatchesPlainLoopsAndItsPredictedCost) {
  using T = TypeParam;
  Comm const half = world().split(world().rank() % 2, -world().rank());
  Random random(10 + sizeof(T));
  for (int trial = 0; trial < 16; ++trial) {
    SCOPED_TRACE(trial);
    Comm const& comm = trial % 4 == 0 ? half : world();
    Setting setting = random_setting(random, element_of<T>());
    Volume const z(setting.z, rounded_to<T>(random.normal(volume(setting.z))));
    PlainDecoder const plain = tilewise<Real<T>>(setting.options);
    Index tiles = 0;
    Volume const want = plain_video(z, setting.options, [&](Volume const& tile) {
      ++tiles;
      return plain(tile);
    });
    for (std::string const& name : kernel_names(setting, true)) {
      setting.options.kernel_name = name;
      tiled::TileSplit const split({setting.z, setting.options, 2, element_of<T>()}, comm.size(), false);
      tiled::Problem const problem{split.tiling(), true, !split.member(comm.rank()).tiles.empty()};
      Cost cost = split.cost(comm.rank());
      cost.workspace_bytes += tiled::kernels().choose(problem).memory(problem).total();
      auto const decoder = std::make_shared<HostDecoder<T>>(2, plain);
      Index const live = buffer_usage().live_bytes;
      Index const sent = comm.sent_bytes();
      TiledDecode<T> plan(comm, setting.z, setting.options, decoder);
      EXPECT_EQ(buffer_usage().live_bytes - live, cost.workspace_bytes);
      EXPECT_TRUE(ran(plan.algorithm(), name));
      EXPECT_EQ(plan.video_shape(), want.shape);
      EXPECT_TRUE(same_video(decoded_part(plan, comm.rank(), z, setting.options.output_type),
                             part_of(want, plan.part(comm.rank())), setting.options.output_type));
      EXPECT_EQ(comm.sent_bytes() - sent, cost.sent_bytes);
      Index decoded = 0;
      for (auto const& [shape, calls] : decoder->calls) {
        EXPECT_GT(calls, 0);
        decoded += calls;
      }
      comm.sum(&decoded, 1);
      EXPECT_EQ(decoded, tiles);
    }
  }
}

TEST(Decoder, GivesTheSameBitsAtAnyRankCountAndInEveryRun) {
  Comm const alone = world().split(world().rank(), 0);
  Random random(20);
  for (int trial = 0; trial < 8; ++trial) {
    Setting const setting = random_setting(random, Element::float32);
    auto const decoder = [&] { return std::make_shared<HostDecoder<float>>(2, tilewise<float>(setting.options)); };
    TiledDecode<float> single(alone, setting.z, setting.options, decoder());
    TiledDecode<float> plan(world(), setting.z, setting.options, decoder());
    for (int run = 0; run < 2; ++run) {
      Volume const z(setting.z, random.normal(volume(setting.z)));
      Volume const want(single.video_shape(), decoded_part(single, 0, z, setting.options.output_type));
      EXPECT_EQ(decoded_part(plan, world().rank(), z, setting.options.output_type),
                part_of(want, plan.part(world().rank())));
    }
  }
}

/// Decodes each batch item by itself, and takes up to `batch` of them.
class StackDecoder : public HostDecoder<float> {
 public:
  StackDecoder(PlainDecoder const& plain, Index batch)
      : HostDecoder(2, [=](Volume const& stack) { return decoded(plain, stack); }), batch_(batch) {}

  Index largest_batch() const override { return batch_; }

 private:
  static Volume decoded(PlainDecoder const& plain, Volume const& stack) {
    Volume all({0, 1, 1, 1, 1});
    for (Box item = whole(stack.shape); item[0].begin < stack.shape[0]; ++item[0].begin) {
      item[0].end = item[0].begin + 1;
      Volume const one = plain({extents(item), slice(stack.values, stack.shape, item)});
      all.values.insert(all.values.end(), one.values.begin(), one.values.end());
      all.shape = one.shape;
    }
    all.shape[0] = stack.shape[0];
    return all;
  }

  Index batch_;
};

TEST(Decoder, SplitSamplesAndStackedTilesGiveTheSameBitsAtThePredictedCost) {
  Comm const alone = world().split(world().rank(), 0);
  int const rank = world().rank();
  Random random(24);
  Index stacks = 0;
  for (int trial = 0; trial < 20; ++trial) {
    SCOPED_TRACE(trial);
    Setting setting = random_setting(random, Element::float32);
    setting.z[0] = 1 + trial % 3;
    Volume const z(setting.z, random.normal(volume(setting.z)));
    PlainDecoder const plain = tilewise<float>(setting.options);
    Index const batch = z.shape[0] * (trial % 4 == 0 ? 100 : 1 + trial % 5);
    for (std::string const& name : kernel_names(setting, true)) {
      setting.options.kernel_name = name;
      TiledDecode<float> single(alone, z.shape, setting.options, std::make_shared<StackDecoder>(plain, 0));
      Volume const want(single.video_shape(), decoded_part(single, 0, z, setting.options.output_type));
      tiled::TileSplit const split({z.shape, setting.options, 2, Element::float32}, world().size(), true);
      tiled::Problem const problem{split.tiling(), true, !split.member(rank).tiles.empty()};
      Cost const cost = split.cost(rank, batch);
      auto const decoder = std::make_shared<StackDecoder>(plain, batch);
      Index const live = buffer_usage().live_bytes;
      Index const sent = world().sent_bytes();
      TiledDecode<float> stacked(world(), z.shape, setting.options, decoder);
      EXPECT_EQ(buffer_usage().live_bytes - live,
                cost.workspace_bytes + tiled::kernels().choose(problem).memory(problem).total());
      std::vector<double> const own = part_of(want, stacked.part(rank));
      EXPECT_EQ(decoded_part(stacked, rank, z, setting.options.output_type), own);
      EXPECT_EQ(world().sent_bytes() - sent, cost.sent_bytes);
      EXPECT_EQ(decoded_part(stacked, rank, z, setting.options.output_type, Given::part), own);
      for (auto const& [shape, calls] : decoder->calls) {
        EXPECT_TRUE(calls > 0 && shape[0] <= batch);
        stacks += shape[0] > z.shape[0] ? 1 : 0;
      }
    }
  }
  world().sum(&stacks, 1);
  EXPECT_GT(stacks, 0);
}

TEST(Seamless, KeepsAConstantAndHasTheExactSizeForAnySetting) {
  Random random(21);
  for (int trial = 0; trial < 60; ++trial) {
    Setting setting = random_setting(random, Element::float32);
    setting.options.blend = TileBlend::seamless;
    setting.options.output_type = Element::float32;
    auto const names = kernel_names(setting, trial % 2 == 1);
    setting.options.kernel_name = names[trial / 2 % names.size()];
    double const constant = static_cast<float>(random.real(-100, 100));
    std::shared_ptr<TileDecoder<float>> decoder;
    if (trial % 2 == 1) decoder = std::make_shared<HostDecoder<float>>(3, plain_trilinear(setting.options));
    TiledDecode<float> plan(world(), setting.z, setting.options, decoder);
    auto const [t, h, w] = upsampling(setting.options);
    EXPECT_EQ(plan.video_shape(), (Shape{setting.z[0], 3, setting.z[2] * t, setting.z[3] * h, setting.z[4] * w}));
    EXPECT_THAT(plan.warnings(), testing::IsEmpty());
    Volume const z(setting.z, std::vector<double>(volume(setting.z), constant));
    EXPECT_EQ(decoded_part(plan, world().rank(), z, Element::float32),
              std::vector<double>(volume(plan.part(world().rank())), constant));
  }
}

TEST(Decoder, TheDocumentedExampleGivesWhatItWouldWithoutTiles) {
  TiledDecodeOptions options;
  options.tile = {2, 4, 4};
  options.spatial_overlap = 0.25;
  options.spatial_upsample = 2;
  options.blend = TileBlend::seamless;
  options.output_type = Element::float32;
  Shape const shape{2, 12, 3, 9, 11};
  Volume const z(shape, rounded_to<float>(Random(22).normal(volume(shape))));
  TiledDecode<float> plan(world(), shape, options, std::make_shared<PixelShuffle>(3, 2));
  Volume want({2, 3, 3, 18, 22});
  for_each_index(want.shape, [&](At const& at) {
    want[at] = z[{at[0], at[1] * 4 + at[3] % 2 * 2 + at[4] % 2, at[2], at[3] / 2, at[4] / 2}];
  });
  EXPECT_EQ(decoded_part(plan, world().rank(), z, Element::float32), part_of(want, plan.part(world().rank())));
}

TEST(Decoder, IsPreparedOnTheConstructorsSpace) {
  struct Watcher : PixelShuffle {
    Watcher() : PixelShuffle(1, 1) {}
    void prepare_on(Space const& space, std::vector<Shape> const& /*tile_shapes*/) override { seen.push_back(&space); }
    std::vector<Space const*> seen;
  };
  Space const space;
  auto const decoder = std::make_shared<Watcher>();
  TiledDecode<float> const plan(space, world(), {1, 1, 1, 4, 4}, {{1, 2, 2}}, decoder);
  EXPECT_THAT(decoder->seen, testing::ElementsAre(&space));
}

TEST(Decoder, NineMillionTinyTilesAreRefused) {
  EXPECT_THAT(refusal([] {
                TiledDecode<float>(world(), {1, 1, 1, 3000, 3000}, {{1, 1, 1}}, std::make_shared<PixelShuffle>(1, 1));
              }),
              HasSubstr("makes 9000000 tiles"));
}

TEST(TiledDecode, AnEmptyBatchGivesAnEmptyVideo) {
  Random random(23);
  for (int trial = 0; trial < 16; ++trial) {
    Setting setting = random_setting(random, Element::float32);
    setting.options.replicate = trial % 4 < 2;
    bool const has_decoder = trial % 2 == 1;
    auto const decoder =
        has_decoder ? std::make_shared<HostDecoder<float>>(3, plain_trilinear(setting.options)) : nullptr;
    Shape want = TiledDecode<float>(world(), setting.z, setting.options).video_shape();
    setting.z[0] = want[0] = 0;
    for (std::string const& name : kernel_names(setting, has_decoder)) {
      setting.options.kernel_name = name;
      TiledDecode<float> plan(world(), setting.z, setting.options, decoder);
      EXPECT_EQ(plan.video_shape(), want);
      EXPECT_THAT(decoded_part(plan, world().rank(), Volume(setting.z), setting.options.output_type),
                  testing::IsEmpty());
    }
    EXPECT_TRUE(!has_decoder || decoder->calls.empty());
  }
}

TEST(Decoder, AnErrorOnOneRankReachesAll) {
  TiledDecodeOptions const options{{1, 2, 2}, 0.5, 0, 1, 1};
  Volume const z({1, 3, 1, 6, 6});
  auto const fails_on_last_rank = [](Volume const& tile) {
    if (world().rank() == world().size() - 1) throw InputError("this tile is bad");
    return tile;
  };
  TiledDecode<float> plan(world(), z.shape, options, std::make_shared<HostDecoder<float>>(3, fails_on_last_rank));
  EXPECT_THAT(refusal([&] { decoded_part(plan, world().rank(), z, Element::bfloat16); }),
              HasSubstr("this tile is bad"));
  EXPECT_THAT(refusal([&] { TiledDecode<float>(world(), z.shape, options, std::make_shared<PixelShuffle>(0, 1)); }),
              HasSubstr("0 channels"));
}

}  // namespace
}  // namespace shardops::test
