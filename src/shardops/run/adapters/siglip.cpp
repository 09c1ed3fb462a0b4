#include <fmt/core.h>

#include <memory>

#include "shardops/core/error.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/ops/siglip/plan/sizing.hpp"
#include "shardops/ops/siglip/siglip_loss.hpp"
#include "shardops/run/adapter.hpp"

namespace shardops::run {
namespace {

using deck::Key;
using deck::Type;

deck::Schema schema() {
  return {
      "siglip_loss",
      "The sigmoid loss of SigLIP over all pairs of N images and N texts, with its gradients.",
      {Key("image", Type::tensor, "image features [N, D]"),
       Key("text", Type::tensor, "text features [N, D]; row i matches image i"),
       Key("logit_scale", Type::real, "multiplies each dot product (the scale itself, not its logarithm)"),
       Key("logit_bias", Type::real, "is added to each scaled dot product").defaults_to("0.0"),
       Key("normalize", Type::flag, "scale every row to unit length first").defaults_to("false"),
       Key("gradients", Type::flag, "also give grad_image, grad_text, grad_scale and grad_bias").defaults_to("false")}};
}

struct Settings {
  siglip::Job job;
  double scale = 0;
  double bias = 0;
};

/// On the ranks that hold it.
template <class R>
void store(Space const& space, Shard const& shard, double value) {
  auto const rounded = static_cast<R>(value);
  if (shard.size() > 0) copy_to_device(space, shard.data<R>(), &rounded, sizeof rounded);
}

template <class T>
Plan build(Settings const& settings, Comm const& comm, Shards const& inputs, Shards const& outputs) {
  using R = Real<T>;
  auto const image = inputs["image"].view<T const, 2>();
  auto const text = inputs["text"].view<T const, 2>();
  auto const plan = std::make_shared<SiglipLoss<T>>(comm, image.extent(0), settings.job.features, settings.job.options);
  auto const result = std::make_shared<SiglipLossResult>();
  auto const run = [=](Space const& space) {
    *result = plan->run(space, image, text, settings.scale, settings.bias, outputs["grad_image"].view<R, 2>(),
                        outputs["grad_text"].view<R, 2>());
    store<R>(space, outputs["loss"], result->loss);
    store<R>(space, outputs["rank_loss"], result->rank_loss);
    store<R>(space, outputs["grad_scale"], result->grad_scale);
    store<R>(space, outputs["grad_bias"], result->grad_bias);
  };
  return {run, plan->algorithm(), [result] { return fmt::format("loss {:.6g}", result->loss); }};
}

std::vector<Port> outputs_of(siglip::Job const& job, Shape const& shape) {
  Element const real = real_of(job.element);
  Shape const ranks{job.ranks};
  std::vector<Port> ports{{"loss", {}, real, on_first_rank({})},
                          {"rank_loss", ranks, real, split_along(ranks, 0, job.ranks)}};
  if (!job.options.gradients) return ports;
  for (char const* name : {"grad_image", "grad_text"})
    ports.push_back({name, shape, real, split_along(shape, 0, job.ranks)});
  for (char const* name : {"grad_scale", "grad_bias"}) ports.push_back({name, {}, real, on_first_rank({})});
  return ports;
}

Blueprint draft(deck::Keys const& keys, StepContext& context) {
  Shape const shape = context.shape(keys, "image", {"N", "D"});
  if (Shape const text = context.shape(keys, "text", {"N", "D"}); text != shape) {
    throw InputError("text", fmt::format("text has the shape {}, and must have that of image, {}", to_string(text),
                                         to_string(shape)));
  }
  Settings settings{{}, keys.real("logit_scale"), keys.real("logit_bias")};
  siglip::Job& job = settings.job;
  job.options.normalize = keys.flag("normalize");
  job.options.gradients = keys.flag("gradients");
  job.options.kernel = context.kernel();
  job.element = context.precision();
  job.features = shape[1];
  job.ranks = context.ranks();
  job.most_rows = ceil_div(shape[0], job.ranks);
  siglip::require_valid(job);
  siglip::require_representable("logit_scale", settings.scale, job.element);
  siglip::require_representable("logit_bias", settings.bias, job.element);

  Blueprint blueprint;
  for (char const* name : {"image", "text"}) {
    blueprint.inputs.push_back({name, shape, job.element, split_along(shape, 0, job.ranks)});
  }
  blueprint.outputs = outputs_of(job, shape);
  blueprint.decomposition = fmt::format("rows, up to {} a rank; text goes round a two-way ring", job.most_rows);
  auto const rows = static_cast<double>(shape[0]);
  blueprint.flops = (job.options.gradients ? 6 : 2) * rows * rows * static_cast<double>(shape[1]);
  blueprint.cost = [job, shape](int rank) { return siglip::cost_of(job, shape[0], rank); };
  blueprint.build = [settings](Comm const& comm, Shards const& inputs, Shards const& outputs) {
    return visit_real(settings.job.element,
                      [&](auto operand) { return build<decltype(operand)>(settings, comm, inputs, outputs); });
  };
  return blueprint;
}

}  // namespace

Adapter siglip_adapter() { return {schema(), draft}; }

}  // namespace shardops::run
