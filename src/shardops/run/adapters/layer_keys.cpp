#include "shardops/run/adapters/layer_keys.hpp"

#include <fmt/core.h>

#include <map>
#include <utility>

#include "shardops/core/error.hpp"
#include "shardops/run/adapters/conv3d_keys.hpp"

namespace shardops::run::layers {
namespace {

using deck::Key;
using deck::Keys;
using deck::Type;

class Reader {
 public:
  Reader(StepContext& context, Shape const& tile, std::vector<Port>& inputs)
      : context_(context), inputs_(inputs), values_{tile} {}

  Layer read(Keys const& keys) {
    Layer layer;
    layer.prefix = keys.path("");
    layer.input = keys.has("input") ? value_named(keys, "input") : values_.size() - 1;
    std::string const& type = keys.text("type");
    if (type == "conv3d") {
      read_conv3d(keys, layer);
    } else if (type == "group_norm") {
      read_group_norm(keys, layer);
    } else if (type == "upsample") {
      layer.type = LayerType::upsample;
      layer.factor = keys.sides<3>("factor");
    } else if (type == "add") {
      layer.type = LayerType::add;
      layer.other = value_named(keys, "other");
    } else {
      layer.type = LayerType::silu;
    }
    if (keys.has("name") && !names_.emplace(keys.text("name"), values_.size()).second) {
      throw InputError(keys.path("name"), fmt::format("{} = \"{}\" is taken, by the tile or an earlier layer",
                                                      keys.path("name"), keys.text("name")));
    }
    values_.push_back(output_shape(layer, values_));
    return layer;
  }

 private:
  std::size_t value_named(Keys const& keys, std::string const& key) const {
    if (auto const found = names_.find(keys.text(key)); found != names_.end()) return found->second;
    std::string known;
    for (auto const& entry : names_) known += fmt::format("{}\"{}\"", known.empty() ? "" : ", ", entry.first);
    throw InputError(keys.path(key), fmt::format("{} = \"{}\" names no earlier layer; there are {}", keys.path(key),
                                                 keys.text(key), known));
  }

  void add_input(Keys const& keys, std::string const& key, Shape const& shape) {
    Element const element = key == "bias" ? real_of(context_.precision()) : context_.precision();
    inputs_.push_back({keys.path(key), shape, element, replicated(shape)});
  }

  void read_conv3d(Keys const& keys, Layer& layer) {
    Conv3dSettings const settings = conv3d_settings(keys, context_, values_[layer.input]);
    layer.type = LayerType::conv3d;
    layer.conv = settings.options;
    layer.weight_shape = settings.weight_shape;
    add_input(keys, "weight", settings.weight_shape);
    if (settings.has_bias) add_input(keys, "bias", {settings.weight_shape[0]});
  }

  void read_group_norm(Keys const& keys, Layer& layer) {
    layer.type = LayerType::group_norm;
    layer.groups = keys.integer("groups");
    layer.eps = keys.real("eps");
    Index const channels = values_[layer.input][1];
    for (char const* const key : {"weight", "bias"}) {
      if (!keys.has(key)) continue;
      if (Index const size = context_.shape(keys, key, {"C"})[0]; size != channels) {
        throw InputError(keys.path(key), fmt::format("{} has {} values, but the layer has {} channels", keys.path(key),
                                                     size, channels));
      }
      add_input(keys, key, {channels});
    }
  }

  StepContext& context_;
  std::vector<Port>& inputs_;
  std::vector<Shape> values_;
  std::map<std::string, std::size_t> names_{{"z", 0}};
};

}  // namespace

std::vector<deck::Schema> layer_schemas() {
  std::vector<deck::Schema> schemas{
      {"conv3d", "a 3-D convolution", conv3d_keys()},
      {"group_norm",
       "zero mean and unit variance in each group of channels, over the tile",
       {Key("groups", Type::integer, "how many groups; it divides C").at_least(1),
        Key("weight", Type::tensor, "multiplies each channel afterwards, [C]").optional(),
        Key("bias", Type::tensor, "added to each channel last, [C]").optional(),
        Key("eps", Type::real, "added to the variance").at_least(0).defaults_to("1e-6")}},
      {"silu", "x / (1 + exp(-x))", {}},
      {"upsample",
       "enlargement by the nearest neighbour",
       {Key("factor", Type::integers, "along T, H and W").of_length(3).at_least(1)}},
      {"add", "the sum with an earlier layer", {Key("other", Type::text, "that layer's name, or \"z\" for the tile")}},
  };
  for (deck::Schema& schema : schemas) {
    schema.keys.push_back(Key("name", Type::text, "what later layers call this one").optional());
    schema.keys.push_back(
        Key("input", Type::text, "the name of the layer to read, or \"z\" for the tile").optional("the layer before"));
  }
  return schemas;
}

Network read_network(std::vector<Keys> const& tables, StepContext& context, Shape const& tile,
                     std::vector<Port>& inputs) {
  Reader reader(context, tile, inputs);
  Network network;
  for (Keys const& keys : tables) network.push_back(reader.read(keys));
  return network;
}

}  // namespace shardops::run::layers
