#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <cmath>
#include <map>

#include "shardops/run/job.hpp"
#include "tiled/plain.hpp"

namespace shardops::test {
namespace {

using testing::HasSubstr;
using Tensors = std::map<std::string, Volume>;

Volume plain_conv(Volume const& x, Volume const& weight, Volume const& bias) {
  Shape shape = x.shape;
  shape[1] = weight.shape[0];
  Volume y(shape);
  Shape taps = weight.shape;
  taps[0] = 1;
  for_each_index(shape, [&](At const& at) {
    double sum = bias.values[at[1]];
    for_each_index(taps, [&](At tap) {
      At from{at[0], tap[1]};
      for (int axis = 2; axis < 5; ++axis) {
        from[axis] = at[axis] + tap[axis] - taps[axis] / 2;
        if (from[axis] < 0 || from[axis] >= shape[axis]) return;
      }
      tap[0] = at[1];
      sum += x[from] * weight[tap];
    });
    y[at] = sum;
  });
  return y;
}

/// Without weight and bias.
Volume plain_group_norm(Volume x, Index groups, double eps) {
  Index const size = x.shape[1] / groups * x.shape[2] * x.shape[3] * x.shape[4];
  for (auto group = x.values.begin(); group != x.values.end(); group += size) {
    double mean = 0;
    double variance = 0;
    for (Index i = 0; i < size; ++i) mean += group[i] / size;
    for (Index i = 0; i < size; ++i) variance += (group[i] - mean) * (group[i] - mean) / size;
    for (Index i = 0; i < size; ++i) group[i] = (group[i] - mean) / std::sqrt(variance + eps);
  }
  return x;
}

Volume plain_upsample(Volume const& x, std::array<Index, 3> const& by) {
  Volume y({x.shape[0], x.shape[1], x.shape[2] * by[0], x.shape[3] * by[1], x.shape[4] * by[2]});
  for_each_index(y.shape, [&](At const& at) {
    y[at] = x[{at[0], at[1], at[2] / by[0], at[3] / by[1], at[4] / by[2]}];
  });
  return y;
}

/// Builds a deck's layers, their tensors and the same network of plain loops, side by side. Layer i is named i + 1.
template <class T>
class NetworkMaker {
 public:
  NetworkMaker(Random& random, Index channels) : random_(random), channels_{channels}, levels_{0} {}

  std::size_t last() const { return layers_.size(); }

  void conv(std::size_t input, Index outputs) {
    Index const side = random_.chance() ? 3 : 1;
    begin("conv3d", input, outputs, 0);
    text += fmt::format("padding = {}\n", side / 2);
    Volume const weight = tensor("weight", {outputs, channels_[input], side, side, side}, side == 3 ? 0.1 : 0.5);
    Volume const bias = random_.chance() ? tensor("bias", {outputs}, 1) : Volume({outputs});
    layers_.emplace_back([=](Values const& values) { return plain_conv(values[input], weight, bias); });
  }

  void group_norm(std::size_t input) {
    Index const channels = channels_[input];
    Index const groups = channels % 2 == 0 && random_.chance() ? 2 : 1;
    begin("group_norm", input, channels, 0);
    text += fmt::format("groups = {}\neps = 0.25\n", groups);
    Volume const weight =
        random_.chance() ? tensor("weight", {channels}, 1) : Volume({channels}, std::vector(channels, 1.0));
    Volume const bias = random_.chance() ? tensor("bias", {channels}, 1) : Volume({channels});
    layers_.emplace_back([=](Values const& values) {
      Volume y = plain_group_norm(values[input], groups, 0.25);
      for_each_index(y.shape, [&](At const& at) { y[at] = y[at] * weight.values[at[1]] + bias.values[at[1]]; });
      return y;
    });
  }

  void silu(std::size_t input) {
    begin("silu", input, channels_[input], 0);
    layers_.emplace_back([=](Values const& values) {
      Volume y = values[input];
      for (double& value : y.values) value /= 1 + std::exp(-value);
      return y;
    });
  }

  void upsample(std::array<Index, 3> const& by) {
    std::size_t const input = last();
    begin("upsample", input, channels_[input], 1);
    text += fmt::format("factor = [{}]\n", fmt::join(by, ", "));
    layers_.emplace_back([=](Values const& values) { return plain_upsample(values[input], by); });
  }

  void add(std::size_t input, std::size_t other) {
    begin("add", input, channels_[input], 0);
    text += fmt::format("other = \"{}\"\n", name(other));
    layers_.emplace_back([=](Values const& values) {
      Volume y = values[input];
      for (std::size_t i = 0; i < y.values.size(); ++i) y.values[i] += values[other].values[i];
      return y;
    });
  }

  /// Any layer that keeps the size, reading any earlier ones of that size.
  void any() {
    auto const earlier = [&](Index channels) {
      for (;;) {
        auto const i = static_cast<std::size_t>(random_.integer(0, last()));
        if (levels_[i] == levels_.back() && (channels == 0 || channels_[i] == channels)) return i;
      }
    };
    std::size_t const input = random_.chance(0.75) ? last() : earlier(0);
    Index const kind = random_.integer(0, 4);
    if (kind == 0) conv(input, random_.integer(2, 4));
    if (kind == 1 || kind == 2) group_norm(input);
    if (kind == 2 || kind == 3) silu(kind == 2 ? last() : input);
    if (kind == 4) add(input, earlier(channels_[input]));
  }

  Volume operator()(Volume const& tile) const {
    Values values{tile};
    for (auto const& layer : layers_) values.push_back(layer(values));
    return values.back();
  }

  std::string text;
  Tensors tensors;

 private:
  using Values = std::vector<Volume>;

  static std::string name(std::size_t value) { return value == 0 ? "z" : std::to_string(value); }

  void begin(char const* type, std::size_t input, Index channels, int growth) {
    text += fmt::format("[[step.layer]]\ntype = \"{}\"\nname = \"{}\"\n", type, name(last() + 1));
    if (input != last()) text += fmt::format("input = \"{}\"\n", name(input));
    channels_.push_back(channels);
    levels_.push_back(levels_[input] + growth);
  }

  Volume tensor(std::string const& key, Shape const& shape, double scale) {
    Volume made(shape, random_.normal(volume(shape)));
    for (double& value : made.values) value *= scale;
    made.values = key == "bias" ? rounded_to<Real<T>>(made.values) : rounded_to<T>(made.values);
    text += fmt::format("{} = {{ random = \"normal\", shape = {} }}\n", key, to_string(shape));
    tensors.emplace(fmt::format("layer[{}].{}", last(), key), made);
    return made;
  }

  Random& random_;
  std::vector<Index> channels_;
  std::vector<int> levels_;
  std::vector<std::function<Volume(Values const&)>> layers_;
};

std::string step_text(Setting const& setting) {
  TiledDecodeOptions const& o = setting.options;
  return fmt::format(
      "[[step]]\nop = \"tiled_decode\"\ndecoder = \"layers\"\nz = {{ random = \"normal\", shape = {} }}\ntile = [{}]\n"
      "spatial_overlap = {}\ntemporal_overlap = {}\nspatial_upsample = {}\ntemporal_upsample = {}\nsr_ratio = {}\n"
      "first_frame_as_image = {}\nblend = \"{}\"\noutput_type = \"{}\"\n",
      to_string(setting.z), fmt::join(o.tile, ", "), o.spatial_overlap, o.temporal_overlap, o.spatial_upsample,
      o.temporal_upsample, o.sr_ratio, o.first_frame_as_image,
      o.blend == TileBlend::seamless ? "seamless" : "reference", name_of(o.output_type));
}

run::Blueprint drafted(std::string const& deck, std::vector<std::string> const& overrides = {}) {
  return run::draft_job(deck, "layers.toml", overrides, world().size()).steps[0].blueprint;
}

run::Shard shard_of(run::Port const& port, std::vector<double> const& values) {
  run::Shard shard{port.element, port.layout(world().rank()), {"test", Index(values.size()) * size_of(port.element)}};
  visit_real(port.element, [&](auto value) {
    std::vector<decltype(value)> const typed(values.begin(), values.end());
    copy_to_device(Space(), shard.memory.data(), typed.data(), shard.memory.size());
  });
  return shard;
}

/// Runs the layers through the deck's adapter, and holds the video and the predicted cost against plain loops.
template <class T>
void expect_plain_result(Setting setting, NetworkMaker<T> const& network, Volume const& z) {
  setting.options.output_type = element_of<Real<T>>();
  Volume const want = plain_video(z, setting.options, network);
  for (Kernel const kernel : kernels()) {
    run::Blueprint const blueprint =
        drafted(step_text(setting) + network.text, {std::string("run.precision=") + name_of(element_of<T>()),
                                                    kernel == Kernel::simd ? "run.kernel=simd" : "run.kernel=team"});
    run::Shards inputs;
    run::Shards outputs;
    for (run::Port const& port : blueprint.inputs) {
      inputs.add(port.name, shard_of(port, port.name == "z" ? part_of(z, port.layout(world().rank()))
                                                            : network.tensors.at(port.name).values));
    }
    std::vector<Box> const part = blueprint.outputs[0].layout(world().rank());
    run::Shard const video = shard_of(blueprint.outputs[0], std::vector<double>(volume(part)));
    outputs.add("video", video);

    Cost const cost = blueprint.cost(world().rank());
    Index const live = buffer_usage().live_bytes;
    Index const sent = world().sent_bytes();
    run::Plan const plan = blueprint.build(world(), inputs, outputs);
    BufferUsage const built = buffer_usage();
    plan.run(Space());
    EXPECT_NEAR(built.live_bytes - live, cost.workspace_bytes, 0.1 * cost.workspace_bytes);
    EXPECT_EQ(buffer_usage().allocations, built.allocations);
    EXPECT_EQ(world().sent_bytes() - sent, cost.sent_bytes);
    auto const got = to_host(Space(), video.data<Real<T>>(), video.size());
    EXPECT_TRUE(
        close({got.begin(), got.end()}, part_of(want, part), std::is_same_v<T, bfloat16> ? 1e-2 : tolerance<T>));
  }
}

template <class T>
class LayersTest : public testing::Test {};
using Operands = testing::Types<float, double, bfloat16>;
TYPED_TEST_SUITE(LayersTest, Operands, );

TYPED_TEST(LayersTest, RandomNetworksMatchPlainLoops) {
  Random random(40 + sizeof(TypeParam));
  for (int trial = 0; trial < 8; ++trial) {
    Setting setting = random_setting(random, Element::float32);
    // Few tiles, as the plain convolution is slow.
    for (int axis = 0; axis < 3; ++axis)
      setting.z[2 + axis] = lesser(setting.z[2 + axis], setting.options.tile[axis] + 2);
    NetworkMaker<TypeParam> network(random, setting.z[1]);
    network.conv(0, 4);
    for (Index left = random.integer(1, 6); left > 0; --left) network.any();
    network.upsample(upsampling(setting.options));
    for (Index left = random.integer(0, 2); left > 0; --left) network.any();
    SCOPED_TRACE(step_text(setting) + network.text);
    expect_plain_result(setting, network, {setting.z, rounded_to<TypeParam>(random.normal(volume(setting.z)))});
  }
}

TEST(Layers, GroupNormOfALongGroupFarFromZero) {
  Random random(41);
  Setting const setting{{1, 2, 3, 37, 41}, {{3, 37, 41}}};
  NetworkMaker<float> network(random, 2);
  network.group_norm(0);
  Volume z(setting.z, random.normal(volume(setting.z)));
  for (std::size_t i = 0; i < z.values.size(); ++i) z.values[i] = static_cast<float>(z.values[i] + 200 + 1e-3 * i);
  expect_plain_result(setting, network, z);
}

TEST(Layers, AnEmptyBatchGivesAnEmptyVideo) {
  Random random(43);
  Setting const setting{{0, 2, 3, 7, 9}, {{2, 4, 4}, 0.25, 0, 2, 1}};
  NetworkMaker<float> network(random, 2);
  network.conv(0, 4);
  network.group_norm(1);
  network.upsample({1, 2, 2});
  expect_plain_result(setting, network, Volume(setting.z));
  EXPECT_EQ(drafted(step_text(setting) + network.text).outputs[0].shape, (Shape{0, 4, 3, 14, 18}));
  EXPECT_EQ(drafted(step_text(setting), {"tiled_decode.decoder=trilinear"}).outputs[0].shape, (Shape{0, 3, 3, 14, 18}));
}

TEST(Layers, SiluOfExtremeValues) {
  Random random(42);
  Setting const setting{{1, 1, 1, 1, 6}, {{1, 1, 6}}};
  for (double const large : {90.0, 800.0, 1e30}) {
    NetworkMaker<float> network(random, 1);
    network.silu(0);
    expect_plain_result(setting, network, {setting.z, rounded_to<float>({-large, large, 0, -1, std::nan(""), 1e-30})});
  }
}

TEST(Layers, KernelNameIsTheBlendsAndNotTheConvolutions) {
  Setting const setting{{1, 4, 2, 5, 5}, {{2, 4, 4}}};
  std::string const deck =
      step_text(setting) + "layer = [{type = 'conv3d', weight = {random = 'normal', shape = [4, 4, 1, 1, 1]}}]";
  auto const refused = [&](std::string const& name) {
    return refusal([&] { drafted(deck, {"tiled_decode.kernel_name=" + name}); });
  };
  for (std::string const& name : kernel_names(setting, true)) EXPECT_EQ(refused(name), "no error");
  for (std::string const& name : kernel_names(setting, false)) EXPECT_THAT(refused(name), HasSubstr("does not apply"));
  EXPECT_THAT(refusal([&] { drafted(deck + "\nkernel_name = 'device_im2col'"); }),
              testing::AllOf(HasSubstr("layers.toml:15"), HasSubstr("device_im2col")));
}

TEST(Layers, RefusalsNameTheKeyAndItsLine) {
  std::string const step = step_text({{1, 4, 2, 5, 5}, {{2, 4, 4}}});
  auto const refused = [&](std::string const& layers) {
    return refusal([&] { drafted(step + "layer = [" + layers + "]"); });
  };
  EXPECT_EQ(refused("{type = 'silu'}"), "no error");
  EXPECT_THAT(refused(""), HasSubstr("at least one [[step.layer]]"));
  EXPECT_THAT(refused("{type = 'silu'},\n{type = 'add', other = 'stem'}"),
              testing::AllOf(HasSubstr("layers.toml:15"), HasSubstr("layer[1].other = \"stem\" names no earlier")));
  EXPECT_THAT(refused("{type = 'silu', name = 'a', input = 'a'}"), HasSubstr("names no earlier layer"));
  EXPECT_THAT(refused("{type = 'silu', name = 'z'}"), HasSubstr("is taken"));
  EXPECT_THAT(refused("{type = 'group_norm', groups = 3}"), HasSubstr("groups = 3 does not divide the layer's 4"));
  EXPECT_THAT(refused("{type = 'group_norm', groups = 2, bias = {random = 'normal', shape = [3]}}"),
              HasSubstr("layer[0].bias has 3 values"));
  EXPECT_THAT(refused("{type = 'upsample', factor = [1, 2, 2]}"), HasSubstr("into [1, 4, 2, 8, 8]"));
  EXPECT_THAT(refused("{type = 'upsample', factor = [1, 2, 2]}, {type = 'add', other = 'z'}"),
              HasSubstr("other has the shape [1, 4, 2, 4, 4]"));
  EXPECT_THAT(refused("{type = 'upsample', factor = [1, 4000000000, 4000000000]}"), HasSubstr("64"));
  EXPECT_THAT(refusal([&] {
                drafted(step_text({{1, 4, 1, 3000, 3000}, {{1, 1, 1}}}) + "layer = [{type = 'silu'}]");
              }),
              testing::AllOf(HasSubstr("layers.toml:5"), HasSubstr("makes 9000000 tiles")));
  // Right for whole tiles, but not for the short ones at the edge.
  EXPECT_THAT(refused("{type = 'conv3d', stride = [1, 2, 2], weight = {random = 'normal', shape = [4, 4, 1, 1, 1]}},"
                      "{type = 'upsample', factor = [1, 2, 2]}"),
              HasSubstr("a tile of [1, 4, 2, 4, 1]"));
  EXPECT_THAT(refusal([&] { drafted(step + "layer = [{type = 'silu'}]", {"tiled_decode.decoder=trilinear"}); }),
              HasSubstr("would ignore"));
}

}  // namespace
}  // namespace shardops::test
