#include "shardops/ops/tiled/trilinear.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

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
    Job job = random_job(random, element_of<T>());
    Volume const z(job.z, rounded_to<T>(random.normal(volume(job.z))));
    Volume const want = plain_video(z, job.options, plain_trilinear(job.options));
    for (Kernel const kernel : kernels()) {
      job.options.kernel = kernel;
      Index const live = buffer_usage().live_bytes;
      Index const sent = world().sent_bytes();
      TiledDecode<T> plan(world(), job.z, job.options);
      EXPECT_EQ(buffer_usage().live_bytes - live,
                tiled::trilinear_cost({job.z, job.options, 3, element_of<T>()}).workspace_bytes);
      EXPECT_EQ(plan.video_shape(), want.shape);
      EXPECT_TRUE(same_video(decoded_part(plan, world().rank(), z, job.options.output_type),
                             part_of(want, plan.part(world().rank())), job.options.output_type));
      EXPECT_EQ(world().sent_bytes(), sent);
    }
  }
}

TEST(Trilinear, GivesTheSameBitsAtAnyRankCount) {
  Comm const alone = world().split(world().rank(), 0);
  Comm const half = world().split(world().rank() % 2, -world().rank());
  Random random(4);
  for (int trial = 0; trial < 20; ++trial) {
    Job job = random_job(random, Element::float32);
    Volume const z(job.z, random.normal(volume(job.z)));
    for (Kernel const kernel : kernels()) {
      job.options.kernel = kernel;
      TiledDecode<float> single(alone, job.z, job.options);
      Volume const want(single.video_shape(), decoded_part(single, 0, z, job.options.output_type));
      for (Comm const& comm : {world(), half}) {
        TiledDecode<float> plan(comm, job.z, job.options);
        EXPECT_EQ(decoded_part(plan, comm.rank(), z, job.options.output_type), part_of(want, plan.part(comm.rank())));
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

TEST(Trilinear, ANanStaysOneAndStaysNear) {
  TiledDecodeOptions options{{1, 4, 8}, 0.5, 0, 2, 1};
  options.replicate = true;
  Volume z({1, 1, 1, 4, 40}, std::vector<double>(160, 1.0));
  // With all its bits set, a NaN would carry over into 0 when rounded as a number.
  std::uint64_t const bits = ~std::uint64_t{0};
  std::memcpy(&z[{0, 0, 0, 1, 21}], &bits, sizeof bits);
  for (TileBlend const blend : {TileBlend::reference, TileBlend::seamless}) {
    for (Kernel const kernel : kernels()) {
      options.blend = blend;
      options.kernel = kernel;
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
  EXPECT_THAT(refused(z.view(), Tensor<float, 5>({1, 3, 4, 8, 8}).view()), HasSubstr("video holds float32"));
  EXPECT_THAT(refused(z.view(), Tensor<bfloat16, 5>({1, 3, 8, 8, 4}).view()), HasSubstr("[1, 3, 4, 8, 8] is needed"));
}

}  // namespace
}  // namespace shardops::test
