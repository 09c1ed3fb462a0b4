#include "shardops/ops/conv3d/plan/decomposition.hpp"

#include <gmock/gmock.h>

#include <limits>

#include "shardops/exec/gemm/gemm.hpp"
#include "support/testing.hpp"

namespace shardops::conv3d {
namespace {

using testing::HasSubstr;
using Partition = Conv3dPartition;

Decomposition even_decomposition(Shape const& x, Shape const& weight, Partition partition, int ranks,
                                 Conv3dOptions const& options = {}) {
  Geometry const geometry = geometry_of(x, weight, options);
  return {geometry, even_split(geometry, {ranks, x[0], partition}), Element::float32, options};
}

std::string refusal_of(Shape const& x, Shape const& weight, FunctionRef<void(Conv3dOptions&)> change) {
  Conv3dOptions options;
  change(options);
  return test::refusal([&] { conv3d_output_shape(x, weight, options); });
}

TEST(Geometry, TheOutputHasPyTorchsShape) {
  Conv3dOptions options;
  options.stride = {1, 2, 3};
  options.padding = {1, 0, 2};
  options.dilation = {2, 1, 1};
  options.groups = 2;
  EXPECT_EQ(conv3d_output_shape({2, 4, 9, 10, 11}, {6, 2, 3, 2, 4}, options), Shape({2, 6, 7, 5, 4}));
  options.causal = true;
  EXPECT_EQ(conv3d_output_shape({2, 4, 9, 10, 11}, {6, 2, 3, 2, 4}, options), Shape({2, 6, 9, 5, 4}));
}

TEST(Geometry, RefusalsNameTheKeyAndTheValue) {
  Shape const x{1, 4, 5, 5, 5};
  Shape const weight{6, 4, 3, 3, 3};
  constexpr Index huge = std::numeric_limits<Index>::max();
  auto const same = [](Conv3dOptions& /*options*/) {};
  EXPECT_THAT(refusal_of({1, 4, 0, 5, 5}, weight, same), HasSubstr("x has the shape [1, 4, 0, 5, 5]"));
  EXPECT_THAT(refusal_of(x, {6, 4, 0, 3, 3}, same), HasSubstr("weight has the shape [6, 4, 0, 3, 3]"));
  EXPECT_THAT(refusal_of(x, {6, 3, 3, 3, 3}, same), HasSubstr("takes 3 channels a group, but x has 4"));
  EXPECT_THAT(refusal_of({huge, 4, huge, 5, 5}, weight, same), HasSubstr("no memory could hold it"));
  EXPECT_THAT(refusal_of(x, weight, [](auto& o) { o.groups = 4; }), HasSubstr("groups = 4 must divide"));
  EXPECT_THAT(refusal_of(x, weight, [](auto& o) { o.groups = 0; }), HasSubstr("groups = 0"));
  EXPECT_THAT(refusal_of(x, weight, [](auto& o) { o.stride[1] = 0; }), HasSubstr("stride = [1, 0, 1]"));
  EXPECT_THAT(refusal_of(x, weight, [](auto& o) { o.padding[2] = -1; }), HasSubstr("padding = [0, 0, -1]"));
  EXPECT_THAT(refusal_of(x, weight, [](auto& o) { o.padding[2] = huge; }), HasSubstr("along W is not below"));
  EXPECT_THAT(refusal_of(x, weight, [](auto& o) { o.dilation[1] = 3; }), HasSubstr("spans 7 samples along H"));
  EXPECT_THAT(refusal_of(x, weight, [](auto& o) { o.dilation[0] = huge; }), HasSubstr("spreads the kernel"));
  EXPECT_THAT(refusal_of(x, weight, [](auto& o) { o.workspace_bytes = 0; }), HasSubstr("workspace_bytes = 0"));
  EXPECT_THAT(refusal_of(x, {6, 4, 3, 3, 1}, [](auto& o) { o.algorithm = Conv3dAlgorithm::winograd; }),
              HasSubstr("not 3 x 3 x 1"));
}

TEST(Tiling, ItsKindsCountItsPieces) {
  Tiling const tiling({{1, 4}, {{0, 7}, {2, 10}, {5, 6}}}, {2, 3, 4, 9});
  std::map<Extent, Index> counted;
  for (Index i = 0; i < tiling.count(); ++i) ++counted[tiling[i].extent()];
  std::map<Extent, Index> listed;
  for (auto const& [extent, count] : tiling.kinds()) listed[extent] += count;
  EXPECT_EQ(tiling.count(), 12);
  EXPECT_EQ(listed, counted);
}

TEST(Decomposition, HalosAreAFractionOfTheSumsTraffic) {
  Shape const x{1, 256, 19, 66, 66};
  Shape const weight{256, 256, 3, 3, 3};
  double const y_bytes = 4.0 * 256 * 17 * 64 * 64;
  EXPECT_EQ(even_decomposition(x, weight, Partition::input_channels, 4).cost(1).sent_bytes, 1.5 * y_bytes);
  EXPECT_EQ(even_decomposition(x, weight, Partition::input_channels_scattered, 4).cost(1).sent_bytes, 0.75 * y_bytes);
  EXPECT_GT(even_decomposition(x, weight, Partition::input_channels, 4).slabs().count(), 4);
  EXPECT_EQ(cheapest_conv3d_partition(x, weight, {}, 4), Partition::rows);
  for (int rank = 0; rank < 4; ++rank) {
    EXPECT_LT(even_decomposition(x, weight, Partition::rows, 4).cost(rank).sent_bytes, 0.15 * y_bytes);
  }
}

TEST(Decomposition, TheCheapestPartitionSplitsWhatThereIsPlentyOf) {
  EXPECT_EQ(cheapest_conv3d_partition({1, 8, 400, 8, 8}, {8, 8, 3, 3, 3}, {}, 8), Partition::frames);
  EXPECT_EQ(cheapest_conv3d_partition({1, 8, 3, 3, 4000}, {8, 8, 3, 3, 3}, {}, 8), Partition::columns);
  EXPECT_EQ(cheapest_conv3d_partition({1, 8, 3, 3, 3}, {4096, 8, 3, 3, 3}, {}, 8), Partition::output_channels);
  EXPECT_EQ(cheapest_conv3d_partition({1, 4096, 3, 3, 3}, {8, 4096, 3, 3, 3}, {}, 8),
            Partition::input_channels_scattered);
}

TEST(Decomposition, TheWorkspaceIsBoundedWhateverTheVolume) {
  if (test::world().size() > 1) GTEST_SKIP();
  Conv3dOptions options;
  for (Kernel const kernel : test::kernels()) {
    options.kernel = kernel;
    for (Index const side : {130, 2050, 40'000}) {
      for (Partition const partition :
           {Partition::input_channels, Partition::input_channels_scattered, Partition::output_channels,
            Partition::frames, Partition::rows, Partition::columns}) {
        for (int const ranks : {1, 4, 4096}) {
          Decomposition const decomposition =
              even_decomposition({2, 512, side, side, side}, {512, 512, 3, 3, 3}, partition, ranks, options);
          for (int const rank : {0, ranks / 2}) {
            double workspace = decomposition.cost(rank).workspace_bytes;
            for (Piece const& piece : decomposition.pieces(rank))
              workspace -= decomposition.memory(piece, rank).held_bytes;
            EXPECT_LE(workspace, 512e6) << side << ' ' << static_cast<int>(partition) << ' ' << ranks;
          }
        }
      }
    }
  }
}

TEST(KernelList, WinogradIsChosenWhereChannelsAreMany) {
  Conv3dOptions options;
  auto const name = [&](Index channels, Index groups) {
    options.groups = groups;
    Geometry const geometry = geometry_of({1, channels, 19, 66, 66}, {channels, channels / groups, 3, 3, 3}, options);
    return std::string(kernels().choose(Problem{geometry, geometry.extent(), Element::float32, options}).name);
  };
  for (Kernel const kernel : test::kernels()) {
    options.kernel = kernel;
    EXPECT_EQ(name(256, 1), kernel == Kernel::simd ? "host_winograd"
                            : has_tensor_cores()   ? "device_winograd_float16"
                                                   : "device_winograd");
    EXPECT_EQ(name(256, 256), kernel == Kernel::simd ? "host_depthwise" : "device_stencil_blocks");
  }
}

}  // namespace
}  // namespace shardops::conv3d
