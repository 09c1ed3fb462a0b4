#include "shardops/nn/vae/models/model.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"

namespace shardops::vae {
namespace {

std::map<std::string, void (*)(Model&, Config&)> families() {
  return {{"AutoencoderKL", describe_image},
          {"AutoencoderKLHunyuanVideo", describe_hunyuan},
          {"AutoencoderKLWan", describe_wan},
          {"ViTVAE", describe_vit}};
}

Form enlarged(Form form, Index channels, Enlargement const& by) {
  form.channels = channels;
  form.lag = form.lag * by.time + by.lag();
  form.time *= by.time;
  form.space *= by.space;
  if (greater(form.time, form.space) > 1024) throw InputError("the model enlarges a side by over the limit of 1024");
  return form;
}

}  // namespace

Model::Model(std::string const& folder) : checkpoint(folder) {
  Config config = checkpoint.config();
  family = config.text("_class_name", "");
  auto const known = families();
  if (known.count(family) == 0) {
    std::vector<std::string> names;
    names.reserve(known.size());
    for (auto const& each : known) names.push_back(each.first);
    config.refuse("_class_name", fmt::format("is none of the known classes: {}", fmt::join(names, ", ")));
  }
  known.at(family)(*this, config);

  for (std::string const& key : config.unknown())
    warnings.push_back(fmt::format("{} has no setting {}, so that is ignored", family, printable(key)));
  std::vector<std::string> unused = checkpoint.names();
  auto const is_expected = [&](std::string const& name) {
    return name.rfind("decoder.", 0) != 0 || used_.count(name) > 0;
  };
  unused.erase(std::remove_if(unused.begin(), unused.end(), is_expected), unused.end());
  if (!unused.empty()) {
    warnings.push_back(fmt::format("config.json has no use for {} of the decoder's weights, such as {}", unused.size(),
                                   printable(unused[0])));
  }
}

void Model::require(std::string const& name, Shape const& shape) {
  checkpoint.require(name, shape);
  used_.insert(name);
}

void Model::require(Norm const& norm, Index channels) {
  for (std::string const& name : {norm.weight, norm.bias}) {
    if (!name.empty()) require(name, {channels});
  }
  if (channels % norm.groups != 0)
    throw InputError(fmt::format("config.json splits {} channels into {} unequal groups", channels, norm.groups));
}

Value Model::add(Operation operation, Form const& form) {
  operations.push_back(std::move(operation));
  forms.push_back(form);
  return operations.size();
}

Value Model::latent(Index channels) {
  forms.assign(1, Form{channels});
  return 0;
}

Value Model::convolve(Value x, Index channels, Convolve const& conv, std::optional<Value> residual) {
  require(conv.norm, forms[x].channels);
  Index const share = channels / static_cast<Index>(conv.layers.size());
  for (std::string const& layer : conv.layers) {
    require(layer + ".weight", {share, forms[x].channels, conv.stencil.taps, conv.stencil.side, conv.stencil.side});
    if (conv.has_bias) require(layer + ".bias", {share});
  }
  std::vector<Value> inputs{x};
  if (residual) inputs.push_back(*residual);
  return add({conv, inputs}, enlarged(forms[x], channels, conv.upsample));
}

Value Model::normalize(Value x, Norm const& norm) {
  require(norm, channels(x));
  return add({Normalize{norm}, {x}}, Form(forms[x]));
}

Value Model::attend(Value qkv, Attend const& attention) {
  return add({attention, {qkv}}, enlarged(forms[qkv], channels(qkv) / 3, {}));
}

Value Model::rearrange(Value x, Index channels, Enlargement const& block, Source const& source, Rearrange::Other use,
                       Value other) {
  Form form = enlarged(forms[x], channels, block);
  form.has_class_token = false;
  std::vector<int> sources;
  for (Index t = 0; t < block.time; ++t) {
    for (Index h = 0; h < block.space; ++h) {
      for (Index w = 0; w < block.space; ++w) {
        for (Index c = 0; c < channels; ++c) sources.push_back(static_cast<int>(source(t, h, w, c)));
      }
    }
  }
  std::vector<Value> inputs{x};
  if (use != Rearrange::Other::nothing) inputs.push_back(other);
  return add({Rearrange{block, sources, use}, inputs}, form);
}

Value Model::embed(Value x, Embed const& embedding) {
  require(embedding.class_token, {channels(x)});
  require(embedding.table, {1 + embedding.sides[0] * embedding.sides[1] * embedding.sides[2], channels(x)});
  Form form = forms[x];
  form.has_class_token = true;
  return add({embedding, {x}}, form);
}

Shape Model::video_shape(Shape const& z) const {
  Form const& last = forms.back();
  return {z[0], last.channels, makes_stills && z[2] == 1 ? 1 : last.frames_before(z[2]), z[3] * last.space,
          z[4] * last.space};
}

}  // namespace shardops::vae
