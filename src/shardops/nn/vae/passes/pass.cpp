#include "shardops/nn/vae/passes/pass.hpp"

#include "shardops/exec/copy.hpp"

namespace shardops::vae {

std::vector<float> Site::read(std::string const& name, bool is_factor) const {
  std::vector<float> values = checkpoint.read(name);
  if (is_factor && kernels.settings.operand == Element::bfloat16) {
    for (float& value : values) value = bfloat16(value);
  }
  return values;
}

Buffer<float> Site::upload(Space const& space, std::vector<float> channels) const {
  channels.resize(kernels.padded(static_cast<Index>(channels.size())));
  return to_device(space, "shardops::vae::parameters", channels);
}

}  // namespace shardops::vae
