#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <set>

#include "shardops/exec/host.hpp"
#include "tiled/plain.hpp"

namespace shardops::test {
namespace {

using testing::HasSubstr;

template <class T>
class TrilinearTest : public testing::Test {};
using Operands = testing::Types<float, double, bfloat16>;
TYPED_TEST_SUITE(TrilinearTest, Operands, );

TYPED_TEST(TrilinearTest, MatchesPlainLoopsAndItsPredictedCost) {
  using T = TypeParam;
  Random random(sizeof(T));
  for (int trial = 0; trial < 25; ++trial) {
    SCOPED_TRACE(trial);
    Setting setting = random_setting(random, element_of<T>());
    Volume const z(setting.z, rounded_to<T>(random.normal(volume(setting.z))));
    Volume const want = plain_video(z, setting.options, plain_trilinear(setting.options));
    for (std::string const& name : kernel_names(setting, false)) {
      setting.options.kernel_name = name;
      Index const live = buffer_usage().live_bytes;
      Index const sent = world().sent_bytes();
      TiledDecode<T> plan(world(), setting.z, setting.options);
      EXPECT_TRUE(ran(plan.algorithm(), name));
      tiled::Problem const problem{{setting.z, setting.options, 3, element_of<T>()}, false, true};
      EXPECT_EQ(buffer_usage().live_bytes - live, tiled::kernels().choose(problem).memory(problem).total());
      EXPECT_EQ(plan.video_shape(), want.shape);
      EXPECT_TRUE(same_video(decoded_part(plan, world().rank(), z, setting.options.output_type),
                             part_of(want, plan.part(world().rank())), setting.options.output_type));
      EXPECT_EQ(world().sent_bytes(), sent);
    }
  }
}

TEST(Trilinear, GivesTheSameBitsAtAnyRankCount) {
  Comm const alone = world().split(world().rank(), 0);
  Comm const half = world().split(world().rank() % 2, -world().rank());
  Random random(4);
  for (int trial = 0; trial < 20; ++trial) {
    Setting setting = random_setting(random, Element::float32);
    Volume const z(setting.z, random.normal(volume(setting.z)));
    for (std::string const& name : kernel_names(setting, false)) {
      setting.options.kernel_name = name;
      TiledDecode<float> single(alone, setting.z, setting.options);
      Volume const want(single.video_shape(), decoded_part(single, 0, z, setting.options.output_type));
      for (Comm const& comm : {world(), half}) {
        TiledDecode<float> plan(comm, setting.z, setting.options);
        for (Given const given : {Given::all, Given::part}) {
          EXPECT_EQ(decoded_part(plan, comm.rank(), z, setting.options.output_type, given),
                    part_of(want, plan.part(comm.rank())));
        }
      }
    }
  }
}

TEST(Trilinear, AVideoLargerThanTheCachesHasTheValuesOfItsFrames) {
  TiledDecodeOptions options{{1, 8, 16}, 0.25, 0, 4, 1};
  Random random(5);
  Volume const frame({1, 1, 1, 13, 91}, random.normal(13 * 91));
  Comm const alone = world().split(world().rank(), 0);
  for (Element const output_type : {Element::bfloat16, Element::float32}) {
    options.output_type = output_type;
    Index const frames = 160 / size_of(output_type);
    Volume z({1, 1, frames, 13, 91}, {});
    for (Index t = 0; t < frames; ++t) z.values.insert(z.values.end(), frame.values.begin(), frame.values.end());
    TiledDecode<float> small(alone, frame.shape, options);
    TiledDecode<float> large(alone, z.shape, options);
    std::vector<double> const want = decoded_part(small, 0, frame, output_type);
    std::vector<double> const got = decoded_part(large, 0, z, output_type);
    std::size_t const size = want.size() / 3;
    for (std::size_t i = 0; i < got.size(); i += size) EXPECT_TRUE(std::equal(&got[i], &got[i] + size, want.data()));
  }
}

TEST(Trilinear, ADeepSeamlessOverlapMatchesPlainLoops) {
  for (Index const stride : {1, 2, 7}) {
    TiledDecodeOptions options{{1, 30, 30}, 1 - (static_cast<double>(stride) + 0.5) / 30, 0, 5, 1};
    options.blend = TileBlend::seamless;
    options.output_type = Element::float64;
    Volume const z({1, 1, 1, 1, 83}, Random(7).normal(83));
    Volume const want = plain_video(z, options, plain_trilinear(options));
    TiledDecode<double> plan(world(), z.shape, options);
    EXPECT_TRUE(close(decoded_part(plan, world().rank(), z, Element::float64), part_of(want, plan.part(world().rank())),
                      1e-13));
  }
}

/// To visit every tile at every sample would take 2.5e11 steps.
TEST(Trilinear, HalfAMillionTilesMeetAtOneSample) {
  Index const tile = 500'000;
  TiledDecodeOptions options{{1, tile, tile}, 1 - 1.5 / tile, 0, 1, 1};
  options.blend = TileBlend::seamless;
  options.output_type = Element::float32;
  Volume const z({1, 1, 1, 1, 2 * tile}, rounded_to<float>(Random(8).normal(2 * tile)));
  TiledDecode<float> plan(world(), z.shape, options);
  Volume want({1, 3, 1, 1, 2 * tile});
  for_each_index(want.shape, [&](At const& at) { want[at] = z.values[at[4]]; });
  EXPECT_TRUE(decoded_part(plan, world().rank(), z, Element::float32) == part_of(want, plan.part(world().rank())));
}

TEST(Trilinear, NineMillionTilesNeedNoMoreThanTheirRows) {
  Shape const shape{1, 1, 1, 3000, 3000};
  Index const live = buffer_usage().live_bytes;
  TiledDecode<float> const plan(world(), shape, {{1, 1, 1}});
  EXPECT_EQ(plan.video_shape(), (Shape{1, 3, 1, 3000, 3000}));
  EXPECT_LT(buffer_usage().live_bytes - live, 200 * 3000 * host_workers());
}

TEST(Trilinear, ANanStaysOneAndStaysNear) {
  TiledDecodeOptions options{{1, 4, 8}, 0.5, 0, 2, 1};
  options.replicate = true;
  Volume z({1, 1, 1, 4, 40}, std::vector<double>(160, 1.0));
  // With all its bits set, a NaN would carry over into 0 when rounded as a number.
  std::uint64_t const bits = ~std::uint64_t{0};
  std::memcpy(&z[{0, 0, 0, 1, 21}], &bits, sizeof bits);
  for (TileBlend const blend : {TileBlend::reference, TileBlend::seamless}) {
    for (std::string const& name : kernel_names({z.shape, options}, false)) {
      options.blend = blend;
      options.kernel_name = name;
      TiledDecode<float> plan(world(), z.shape, options);
      Volume const video(plan.video_shape(), decoded_part(plan, 0, z, Element::bfloat16));
      for (Index w = 0; w < 80; ++w) EXPECT_EQ(std::isnan(video[{0, 0, 0, 2, w}]), w >= 41 && w <= 44) << w;
    }
  }
}

TEST(Trilinear, WorkspaceHardlyGrowsWithTheLatent) {
  auto const workspace = [](Index frames) {
    Index const live = buffer_usage().live_bytes;
    TiledDecode<float> const plan(world(), {1, 16, frames, 90, 90}, {{3, 32, 32}, 0.25, 0, 8, 4});
    return buffer_usage().live_bytes - live;
  };
  EXPECT_LT(workspace(60) - workspace(6), 16 << 10);
}

TEST(TiledDecode, EveryListedKernelRunsWhereItAppliesAndIsRefusedElsewhere) {
  Setting setting{{1, 3, 2, 7, 9}, {{2, 4, 4}, 0.25, 0, 2, 2}};
  setting.options.output_type = Element::float32;
  Volume const z(setting.z, rounded_to<float>(Random(6).normal(volume(setting.z))));
  PlainDecoder const plain = plain_trilinear(setting.options);
  Volume const want = plain_video(z, setting.options, plain);
  std::set<std::string> not_run;
  for (std::string const& name : tiled::kernels().names()) {
    not_run.insert(name);
    setting.options.kernel_name = name;
    for (bool const has_decoder : {false, true}) {
      auto const decoder = has_decoder ? std::make_shared<HostDecoder<float>>(3, plain) : nullptr;
      std::string const outcome = refusal([&] {
        TiledDecode<float> plan(Space(), world(), z.shape, setting.options, decoder);
        EXPECT_TRUE(ran(plan.algorithm(), name));
        EXPECT_TRUE(same_video(decoded_part(plan, world().rank(), z, Element::float32),
                               part_of(want, plan.part(world().rank())), Element::float32));
        not_run.erase(name);
      });
      auto const names = kernel_names(setting, has_decoder);
      EXPECT_THAT(outcome, HasSubstr(std::count(names.begin(), names.end(), name) > 0 ? "no error" : "does not apply"));
    }
  }
  EXPECT_THAT(not_run, testing::IsEmpty());
}

TEST(TiledDecode, BytesAreRoundedAndClampedAndANanIsBlack) {
  double const infinity = std::numeric_limits<double>::infinity();
  double const values[] = {-1, 1, 0, -0.999, -0.99, 0.997, 0.995, -3, 1e30, std::nan(""), infinity, -infinity};
  double const levels[] = {0, 255, 128, 0, 1, 255, 254, 0, 255, 0, 255, 0};
  Setting setting{{1, 3, 1, 3, 331}, {{1, 3, 331}}};
  setting.options.output_type = Element::uint8;
  for (bool const has_decoder : {false, true}) {
    Volume z(setting.z);
    Volume want(setting.z);
    // An interpolation makes a NaN of an infinity. Each value meets every lane of a vector, and its ends.
    std::size_t const count = has_decoder ? 12 : 10;
    for (std::size_t i = 0; i < z.values.size(); ++i) {
      z.values[i] = values[i % 13 % count];
      want.values[i] = levels[i % 13 % count];
    }
    auto const itself = [](Volume const& tile) { return tile; };
    for (std::string const& name : kernel_names(setting, has_decoder)) {
      setting.options.kernel_name = name;
      auto const decoder = has_decoder ? std::make_shared<HostDecoder<float>>(3, itself) : nullptr;
      TiledDecode<float> plan(world(), z.shape, setting.options, decoder);
      EXPECT_EQ(decoded_part(plan, world().rank(), z, Element::uint8), part_of(want, plan.part(world().rank())))
          << name;
    }
  }
}

TEST(TiledDecode, WarnsWhereTheReferenceBlendHasTheWrongSize) {
  TiledDecodeOptions options{{1, 10, 10}, 0.25, 0, 8, 1};
  TiledDecode<float> const wrong(world(), {1, 3, 1, 20, 20}, options);
  EXPECT_EQ(wrong.video_shape(), (Shape{1, 3, 1, 168, 168}));
  EXPECT_THAT(wrong.warnings(),
              testing::ElementsAre(testing::AllOf(HasSubstr("168"), HasSubstr("160"), HasSubstr("seamless"))));
  options.tile = {1, 8, 8};
  EXPECT_THAT(TiledDecode<float>(world(), {1, 3, 1, 20, 20}, options).warnings(), testing::IsEmpty());
}

TEST(TiledDecode, RefusesBadOptionsOnEveryRank) {
  auto const refused = [](Shape const& z, FunctionRef<void(TiledDecodeOptions&)> spoil) {
    TiledDecodeOptions options{{2, 4, 4}, 0.25, 0, 2, 2};
    if (world().rank() == world().size() - 1) spoil(options);
    return refusal([&] { TiledDecode<float>(world(), z, options); });
  };
  Shape const z{1, 3, 4, 8, 8};
  Index const huge = std::numeric_limits<Index>::max();
  EXPECT_THAT(refused(z, [](auto& o) { o.spatial_overlap = 1; }), HasSubstr("spatial_overlap = 1 "));
  EXPECT_THAT(refused(z, [](auto& o) { o.spatial_overlap = std::nan(""); }), HasSubstr("spatial_overlap = nan"));
  EXPECT_THAT(refused(z, [](auto& o) { o.temporal_overlap = -0.5; }), HasSubstr("temporal_overlap = -0.5"));
  EXPECT_THAT(refused(z, [](auto& o) { o.temporal_overlap = 0.6; }), HasSubstr("no stride along T"));
  EXPECT_THAT(refused(z, [](auto& o) { o.tile[1] = 0; }), HasSubstr("tile = 0"));
  EXPECT_THAT(refused(z, [&](auto& o) { o.tile[0] = huge; }), HasSubstr("tile = 9223372036854775807"));
  EXPECT_THAT(refused(z, [](auto& o) { o.sr_ratio = 0; }), HasSubstr("sr_ratio = 0"));
  EXPECT_THAT(refused(z, [](auto& o) { o.sr_ratio = o.spatial_upsample = 1 << 30; }), HasSubstr("too large"));
  EXPECT_THAT(refused(z, [](auto& o) { o.output_type = Element::float64; }), HasSubstr("output_type = float64"));
  EXPECT_THAT(refused({1, 3, 0, 8, 8}, [](auto&) {}), HasSubstr("[1, 3, 0, 8, 8]"));
  EXPECT_THAT(refused({3, 4, 8, 8}, [](auto&) {}), HasSubstr("five sides"));
  EXPECT_THAT(refused({huge, 3, 4, 8, 8}, [](auto&) {}), HasSubstr("64"));
  if (world().size() > 1) {
    EXPECT_THAT(refused(z, [](auto& o) { o.blend = TileBlend::seamless; }), HasSubstr("blend"));
  }
}

TEST(TiledDecode, RefusesViewsThatDoNotFit) {
  TiledDecodeOptions options{{2, 4, 4}, 0.25, 0, 2, 2};
  options.replicate = true;
  TiledDecode<float> plan(world(), {1, 3, 2, 4, 4}, options);
  Tensor<float, 5> const z({1, 3, 2, 4, 4});
  Tensor<float, 5> const other({1, 3, 2, 4, world().rank() == 0 ? 5 : 4});
  Tensor<bfloat16, 5> const video({1, 3, 4, 8, 8});
  auto const refused = [&](In<float, 5> latent, VideoOut const& out) {
    return refusal([&] { plan.run(Space(), latent, out); });
  };
  EXPECT_EQ(refused(z.view(), video.view()), "no error");
  EXPECT_THAT(refused(other.view(), video.view()), HasSubstr("z has the shape [1, 3, 2, 4, 5]"));
  EXPECT_THAT(refusal([&] { plan.run_on_part(Space(), Tensor<float, 1>({95}).view(), video.view()); }),
              HasSubstr("z_part has the shape [95] on a rank where [96] is needed"));
  EXPECT_THAT(refused(z.view(), Tensor<float, 5>({1, 3, 4, 8, 8}).view()), HasSubstr("video holds float32"));
  EXPECT_THAT(refused(z.view(), Tensor<bfloat16, 5>({1, 3, 8, 8, 4}).view()), HasSubstr("[1, 3, 4, 8, 8] is needed"));
}

}  // namespace
}  // namespace shardops::test
