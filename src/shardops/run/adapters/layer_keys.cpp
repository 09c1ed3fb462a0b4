#include "shardops/run/adapters/layer_keys.hpp"

#include <fmt/format.h>

#include "shardops/core/error.hpp"
#include "shardops/nn/layers.hpp"
#include "shardops/run/adapters/conv3d_keys.hpp"

namespace shardops::run {
namespace {

using deck::Key;
using deck::Keys;
using deck::Type;

/// A layer's table, with what is around it.
struct LayerTable {
  /// Makes the tensor at `key` an input of the step.
  void add_input(std::string const& key, Shape const& shape) {
    Element const element = key == "bias" ? real_of(context.precision()) : context.precision();
    inputs.push_back({keys.path(key), shape, element, replicated(shape)});
    shapes_only.add(keys.path(key), {element, {whole(shape)}, {}});
  }

  Keys const& keys;
  StepContext& context;
  Shape x_shape;
  std::vector<Port>& inputs;
  Shards shapes_only;
};

template <class T>
using MakeLayer = std::function<std::unique_ptr<nn::Layer<T>>(Shards const& tensors)>;

template <class T>
MakeLayer<T> read_conv3d(LayerTable& table) {
  Conv3dSettings const settings = conv3d_settings(table.keys, table.context, table.x_shape);
  table.add_input("weight", settings.weight_shape);
  if (settings.has_bias) table.add_input("bias", {settings.weight_shape[0]});
  return [keys = table.keys, options = settings.options](Shards const& tensors) {
    return std::make_unique<nn::Conv3d<T>>(tensors[keys.path("weight")].view<T, 5>(),
                                           tensors[keys.path("bias")].view<Real<T>, 1>(), options);
  };
}

template <class T>
MakeLayer<T> read_group_norm(LayerTable& table) {
  for (char const* const key : {"weight", "bias"}) {
    if (!table.keys.has(key)) continue;
    Shape const shape = table.context.shape(table.keys, key, {"C"});
    // The layer checks other sizes, but would take an empty tensor for none.
    if (shape[0] == 0) {
      throw InputError(table.keys.path(key), fmt::format("{} has 0 values, but the layer has {} channels",
                                                         table.keys.path(key), table.x_shape[1]));
    }
    table.add_input(key, shape);
  }
  return [keys = table.keys, kernel = table.context.kernel()](Shards const& tensors) {
    return std::make_unique<nn::GroupNorm<T>>(keys.integer("groups"), keys.real("eps"),
                                              tensors[keys.path("weight")].view<T, 1>(),
                                              tensors[keys.path("bias")].view<Real<T>, 1>(), kernel);
  };
}

template <class T>
MakeLayer<T> read_upsample(LayerTable& table) {
  return [factor = table.keys.sides<3>("factor"), kernel = table.context.kernel()](Shards const& /*tensors*/) {
    return std::make_unique<nn::Upsample<T>>(factor, kernel);
  };
}

template <class T, template <class> class Class>
MakeLayer<T> read_keyless(LayerTable& table) {
  return [kernel = table.context.kernel()](Shards const& /*tensors*/) { return std::make_unique<Class<T>>(kernel); };
}

template <class T>
struct LayerType {
  /// Its name is the table's `type`. It has a key for each of the layer's input_keys but "input".
  deck::Schema schema;
  MakeLayer<T> (*read)(LayerTable& table);
};

template <class T>
std::vector<LayerType<T>> layer_types() {
  return {
      {{"conv3d", "a 3-D convolution", conv3d_keys()}, read_conv3d<T>},
      {{"group_norm",
        "zero mean and unit variance in each group of channels, over the tile",
        {Key("groups", Type::integer, "how many groups; it divides C").at_least(1),
         Key("weight", Type::tensor, "multiplies each channel afterwards, [C]").optional(),
         Key("bias", Type::tensor, "added to each channel last, [C]").optional(),
         Key("eps", Type::real, "added to the variance").at_least(0).defaults_to("1e-6")}},
       read_group_norm<T>},
      {{"silu", "x / (1 + exp(-x))", {}}, read_keyless<T, nn::Silu>},
      {{"upsample",
        "enlargement by the nearest neighbour",
        {Key("factor", Type::integers, "along T, H and W").of_length(3).at_least(1)}},
       read_upsample<T>},
      {{"add", "the sum with an earlier layer", {Key("other", Type::text, "that layer's name, or \"z\" for the tile")}},
       read_keyless<T, nn::Add>},
  };
}

nn::Names names_at(Keys const& keys, std::vector<std::string> const& input_keys) {
  nn::Names names;
  for (std::string const& key : input_keys) {
    if (keys.has(key)) names[key] = keys.text(key);
  }
  return names;
}

template <class T>
void add_layer(nn::Network<T>& network, Keys const& keys, std::unique_ptr<nn::Layer<T>> layer) {
  auto const inputs = names_at(keys, layer->input_keys());
  network.add(std::move(layer), inputs);
  if (keys.has("name")) network.name(keys.text("name"));
}

}  // namespace

std::vector<deck::Schema> layer_schemas() {
  std::vector<deck::Schema> schemas;
  for (LayerType<float> const& type : layer_types<float>()) {
    auto& keys = schemas.emplace_back(type.schema).keys;
    keys.push_back(Key("name", Type::text, "what later layers call this one").optional());
    keys.push_back(
        Key("input", Type::text, "the name of the layer to read, or \"z\" for the tile").optional("the layer before"));
  }
  return schemas;
}

template <class T>
MakeNetwork<T> read_layers(Keys const& step, StepContext& context, nn::Network<T>& draft, std::vector<Port>& inputs) {
  std::vector<Keys> const& tables = step.tables("layer");
  Shape const tile = draft.shape_at({});
  auto const types = layer_types<T>();
  std::vector<MakeLayer<T>> makers;
  for (Keys const& keys : tables) {
    LayerTable table{keys, context, draft.shape_at(names_at(keys, {"input"})), inputs, {}};
    for (LayerType<T> const& type : types) {
      if (type.schema.name == keys.text("type")) makers.push_back(type.read(table));
    }
    add_layer(draft, keys, makers.back()(table.shapes_only));
  }
  return [tile, tables, makers](Shards const& tensors) {
    auto network = std::make_shared<nn::Network<T>>(tile);
    for (std::size_t i = 0; i < tables.size(); ++i) add_layer(*network, tables[i], makers[i](tensors));
    return network;
  };
}

template MakeNetwork<float> read_layers(Keys const&, StepContext&, nn::Network<float>&, std::vector<Port>&);
template MakeNetwork<double> read_layers(Keys const&, StepContext&, nn::Network<double>&, std::vector<Port>&);
template MakeNetwork<bfloat16> read_layers(Keys const&, StepContext&, nn::Network<bfloat16>&, std::vector<Port>&);

}  // namespace shardops::run
