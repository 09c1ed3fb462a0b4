#include "shardops/run/adapters/conv3d_keys.hpp"

#include <fmt/format.h>

#include "shardops/core/error.hpp"
#include "shardops/run/adapters/activation_key.hpp"

namespace shardops::run {

std::vector<deck::Key> conv3d_keys() {
  using deck::Key;
  using deck::Type;
  auto const triple = [](char const* name, char const* meaning, int least) {
    return Key(name, Type::integers, meaning)
        .of_length(3)
        .or_single()
        .at_least(least)
        .defaults_to(std::to_string(least));
  };
  return {
      Key("weight", Type::tensor, "the filters, [O, C/groups, kt, kh, kw]"),
      Key("bias", Type::tensor, "added to each output channel, [O]").optional(),
      triple("stride", "the step between outputs along T, H and W", 1),
      triple("padding", "samples added at both ends of T, H and W", 0),
      triple("dilation", "the step between a filter's taps along T, H and W", 1),
      Key("groups", Type::integer, "independent groups of channels; C for a depthwise convolution")
          .at_least(1)
          .defaults_to("1"),
      Key("padding_mode", Type::choice, "what the padding holds: zeros, or the nearest sample")
          .one_of({"zeros", "replicate"})
          .defaults_to("\"zeros\""),
      Key("causal", Type::flag, "pad time in front only, by dilation * (kt - 1), in place of its padding")
          .defaults_to("false"),
      Key("algorithm", Type::choice, "winograd needs a 3 x 3 x 3 kernel with stride and dilation 1")
          .one_of({"auto", "direct", "winograd"})
          .defaults_to("\"auto\""),
      activation_key(),
  };
}

Conv3dSettings conv3d_settings(deck::Keys const& keys, StepContext& context, Shape const& x_shape) {
  Conv3dSettings settings;
  Conv3dOptions& options = settings.options;
  options.stride = keys.sides<3>("stride");
  options.padding = keys.sides<3>("padding");
  options.dilation = keys.sides<3>("dilation");
  options.groups = keys.integer("groups");
  options.padding_mode = keys.choice<Conv3dPadding>("padding_mode");
  options.causal = keys.flag("causal");
  options.algorithm = keys.choice<Conv3dAlgorithm>("algorithm");
  options.activation = keys.choice<Activation>("activation");
  options.kernel = context.kernel();
  options.tf32 = context.tf32();
  options.workspace_bytes = context.workspace_bytes(options.workspace_bytes);

  settings.weight_shape = context.shape(keys, "weight", {"O", "C/groups", "kt", "kh", "kw"});
  settings.has_bias = keys.has("bias");
  if (settings.has_bias) {
    Index const values = context.shape(keys, "bias", {"O"})[0];
    if (values != settings.weight_shape[0]) {
      throw InputError(keys.path("bias"), fmt::format("bias has {} values, but weight has {} output channels", values,
                                                      settings.weight_shape[0]));
    }
  }
  try {
    settings.output_shape = conv3d_output_shape(x_shape, settings.weight_shape, options);
  } catch (InputError const& error) {
    throw InputError(keys.path(error.key()), error.what());
  }
  return settings;
}

}  // namespace shardops::run
