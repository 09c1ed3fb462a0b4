#include <gmock/gmock.h>

#include <cmath>

#include "disco/layer.hpp"

namespace shardops::test {
namespace {

using testing::HasSubstr;

/// A valid call, for a test to spoil. Every rank has 2 of the latitudes.
struct Call {
  DiscoShards shards{{1, 4, 2, 8}, {1, 6, 2, 4}};
  Shape weight{6, 4, 2};
  Shape bias{6};
  DiscoConvOptions options;
  std::optional<DiscoFilter> filter;
  std::vector<double> entry{1, 0, 15};
  double value = 1;
  bool local_latitudes = true;

  DiscoConv<float> plan() const {
    Tensor<Index, 2> const indices({static_cast<Index>(entry.size()), 1}, entry);
    Tensor<float, 1> const values({1}, {value});
    DiscoConv<float>::Psi psi = DiscoPsi<float>{indices.view(), values.view(), local_latitudes};
    if (filter) psi = *filter;
    return {world(), shards, psi, Tensor<float, 3>(weight).view(), Tensor<float, 1>(bias).view(), options};
  }
};

template <class Spoil>
std::string refusal_of(Spoil const& spoil) {
  Call call;
  spoil(call);
  return refusal([&] { call.plan(); });
}

bool is_last() { return world().rank() == world().size() - 1; }

DiscoFilter hats(Shape const& kernel_shape, double cutoff) {
  DiscoFilter filter;
  filter.kernel_shape = kernel_shape;
  filter.theta_cutoff = cutoff;
  return filter;
}

TEST(DiscoRefuses, SizesThatDoNotFit) {
  EXPECT_EQ(refusal_of([](Call&) {}), "no error");
  EXPECT_THAT(refusal_of([](Call& c) { c.options.groups = 4; }), HasSubstr("groups = 4 must divide"));
  EXPECT_THAT(refusal_of([](Call& c) { c.options.groups = 0; }), HasSubstr("groups = 0"));
  EXPECT_THAT(refusal_of([](Call& c) { c.options.groups = 2; }), HasSubstr("need [O, 2, K]"));
  EXPECT_THAT(refusal_of([](Call& c) { c.bias = {5}; }), HasSubstr("bias has 5 values for 6"));
  EXPECT_THAT(refusal_of([](Call& c) { c.shards.y[1] = 7; }), HasSubstr("y has the shape"));
  EXPECT_THAT(refusal_of([](Call& c) { c.shards.y[3] = 3; }), HasSubstr("3 longitudes, which must divide the 8"));
  EXPECT_THAT(refusal_of([](Call& c) { c.shards.y[3] = 16; }), HasSubstr("set transpose"));
  EXPECT_THAT(refusal_of([](Call& c) { c.options.transpose = true; }), HasSubstr("a multiple of the 8"));
  EXPECT_THAT(refusal_of([](Call& c) { c.shards.x[2] = 0; }), HasSubstr("x has 0 latitudes"));
  EXPECT_THAT(refusal_of([](Call& c) { c.shards.x[2] = is_last() ? -1 : 2; }), HasSubstr("-1"));
  EXPECT_THAT(refusal_of([](Call& c) { c.options.workspace_bytes = 0; }), HasSubstr("workspace_bytes = 0"));
}

TEST(DiscoRefuses, ABadEntryOnOneRank) {
  auto const with = [](int axis, double index) {
    return refusal_of([&](Call& c) { c.entry[axis] = is_last() ? index : c.entry[axis]; });
  };
  EXPECT_THAT(with(0, 2), HasSubstr("psi_indices has 2 in row 0"));
  EXPECT_THAT(with(1, -1), HasSubstr("psi_indices has -1 in row 1"));
  EXPECT_THAT(with(1, 2 * world().size()), HasSubstr("in row 1"));
  EXPECT_THAT(with(2, 16), HasSubstr("below 16"));
  EXPECT_THAT(refusal_of([](Call& c) { c.value = is_last() ? NAN : 1; }), HasSubstr("psi_values has nan"));
  EXPECT_THAT(refusal_of([](Call& c) { c.entry = {0, 0}; }), HasSubstr("psi_indices has the shape [2, 1]"));
}

TEST(DiscoRefuses, AFilterThatDoesNotFit) {
  EXPECT_EQ(refusal_of([](Call& c) { c.filter = hats({3}, 1); }), "no error");
  EXPECT_THAT(refusal_of([](Call& c) { c.filter = hats({5}, 1); }), HasSubstr("gives 3 filters"));
  EXPECT_THAT(refusal_of([](Call& c) { c.filter = hats({}, 1); }), HasSubstr("one or two integers"));
  EXPECT_THAT(refusal_of([](Call& c) { c.filter = hats({65}, 1); }), HasSubstr("from 1 to 64"));
  for (double const cutoff : {0.0, 30.0, std::nan("")}) {
    EXPECT_THAT(refusal_of([&](Call& c) { c.filter = hats({3}, cutoff); }), HasSubstr("theta_cutoff = "));
  }
  EXPECT_THAT(refusal_of([](Call& c) {
                c.filter = hats({3}, 1);
                c.shards.y[2] = is_last() ? 1 : 0;
              }),
              HasSubstr("grid_out has both poles"));
}

TEST(DiscoRefuses, FiltersThatWouldTakeHours) {
  auto const with = [](Index rows, Index columns, double cutoff) {
    return refusal_of([&](Call& c) {
      c.shards.x[2] = c.shards.y[2] = is_last() ? rows : 0;
      c.shards.x[3] = c.shards.y[3] = columns;
      c.filter = hats({3}, cutoff);
    });
  };
  EXPECT_THAT(with(3, 1'048'576, 1.6), HasSubstr("Use a smaller theta_cutoff"));
  // Here it is the building of psi that takes long.
  EXPECT_THAT(with(32'768, 8, 3), HasSubstr("Use a smaller theta_cutoff"));
  EXPECT_EQ(with(3, 4'096, 1.6), "no error");

  if (!runs_on_host()) return;
  Layer layer{{0, 1, 1, 1, 1, 1, 1'048'576, 1, 1'048'576, false}, std::nullopt, {}, {}, {1}, {}};
  for (Index w = 0; w < 300'000; ++w) layer.psi.push_back({0, 0, w, 1});
  EXPECT_THAT(refusal([&] { run_layer<float>(layer, Placement(layer.geometry, 1)); }), HasSubstr("fewer psi_indices"));
}

TEST(DiscoRefuses, RanksThatDisagree) {
  if (world().size() == 1) return;
  EXPECT_THAT(refusal_of([](Call& c) { c.shards.x[3] = is_last() ? 4 : 8; }), HasSubstr("number of longitudes"));
  EXPECT_THAT(refusal_of([](Call& c) { c.weight[2] = is_last() ? 3 : 2; }), HasSubstr("the shape of weight"));
  EXPECT_THAT(refusal_of([](Call& c) { c.filter = hats({3}, is_last() ? 1 : 2); }), HasSubstr("theta_cutoff"));
  EXPECT_THAT(refusal_of([](Call& c) {
                if (is_last()) c.filter = hats({3}, 1);
              }),
              HasSubstr("whether psi is given"));
}

TEST(DiscoRefuses, AKernelThatIsUnknownOrDoesNotApply) {
  EXPECT_THAT(refusal_of([](Call& c) { c.options.kernel_name = "fast"; }), HasSubstr("is not a kernel"));
  EXPECT_THAT(refusal_of([](Call& c) { c.options.kernel_name = "host_circular"; }), HasSubstr("does not apply"));
  EXPECT_THAT(refusal_of([](Call& c) {
                c.options.kernel_name = "device_weights_first";
                c.options.algorithm = DiscoAlgorithm::filters_first;
              }),
              HasSubstr("does not apply"));
  if (world().size() == 1) return;
  EXPECT_THAT(refusal_of([](Call& c) { c.options.kernel_name = is_last() ? "device_weights_first" : ""; }),
              HasSubstr("the options"));
}

TEST(DiscoRefuses, NewWeightsOfAnotherShapeAndKeepsTheOld) {
  DiscoConv<float> plan = Call().plan();
  auto const result = [&] {
    Tensor<float, 4> const y({1, 6, 2, 4});
    plan.run(Space(), Tensor<float, 4>({1, 4, 2, 8}, Random(0).normal(64)).view(), y.view());
    return y.values();
  };
  auto const set = [&](Shape const& weight, Index bias) {
    Tensor<float, 3> const weights(weight, std::vector<double>(volume(weight), 1));
    return refusal([&] { plan.set_weights(Space(), weights.view(), Tensor<float, 1>({bias}).view()); });
  };
  std::vector<double> const before = result();
  EXPECT_THAT(set({6, 4, is_last() ? 3 : 2}, 6), HasSubstr("weight has the shape [6, 4, 3]"));
  EXPECT_THAT(set({6, 4, 2}, 5), HasSubstr("bias has the shape [5]"));
  if (world().size() > 1) {
    EXPECT_THAT(set({6, 4, 2}, is_last() ? 0 : 6), HasSubstr("the shape of bias"));
  }
  EXPECT_EQ(result(), before);
  EXPECT_EQ(set({6, 4, 2}, 0), "no error");
}

TEST(DiscoRefuses, AnotherPsiAlongTheAzimuth) {
  if (world().size() == 1) return;
  Random random(0);
  Layer layer = random_layer(random, {1, 1, 1, 1, 1, 4, 8, 4, 8, false});
  layer.psi = {{0, 0, is_last() ? 8 : 0, 1}};
  EXPECT_THAT(refusal([&] { run_layer<float>(layer, Placement(layer.geometry, world().size())); }),
              HasSubstr("psi_indices"));
}

TEST(DiscoRefuses, ViewsOfAnotherShapeAndThenStillRuns) {
  DiscoConv<float> plan = Call().plan();
  Tensor<float, 4> const y({1, 6, 2, 4});
  auto const run = [&](Index width) { plan.run(Space(), Tensor<float, 4>({1, 4, 2, width}).view(), y.view()); };
  EXPECT_THAT(refusal([&] { run(is_last() ? 9 : 8); }), HasSubstr("x has the shape [1, 4, 2, 9]"));
  EXPECT_EQ(refusal([&] { run(8); }), "no error");
}

}  // namespace
}  // namespace shardops::test
