#include <fmt/format.h>

#include <memory>

#include "shardops/core/error.hpp"
#include "shardops/exec/team.hpp"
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
  siglip::Problem problem;
  double scale = 0;
  double bias = 0;
};

template <class R>
struct Scalar {
  R* place;
  R value;
};

template <class R>
struct Scalars {
  Scalar<R> all[4];
  KOKKOS_FUNCTION void operator()(Index k) const {
    if (all[k].place != nullptr) *all[k].place = all[k].value;
  }
};

/// Each on the ranks that hold it. One launch costs less than four copies, which would each wait.
template <class R>
void store_scalars(Space const& space, Shards const& outputs, SiglipLossResult const& result) {
  auto const scalar = [&](char const* name, double value) {
    Shard const& shard = outputs[name];
    return Scalar<R>{shard.size() > 0 ? shard.data<R>() : nullptr, static_cast<R>(value)};
  };
  Scalars<R> const scalars{{scalar("loss", result.loss), scalar("rank_loss", result.rank_loss),
                            scalar("grad_scale", result.grad_scale), scalar("grad_bias", result.grad_bias)}};
  for_each(space, "shardops::siglip::scalars", 4, scalars);
}

template <class T>
Plan build(Settings const& settings, Comm const& comm, Shards const& inputs, Shards const& outputs) {
  using R = Real<T>;
  auto const image = inputs["image"].view<T const, 2>();
  auto const text = inputs["text"].view<T const, 2>();
  auto const plan =
      std::make_shared<SiglipLoss<T>>(comm, image.extent(0), settings.problem.features, settings.problem.options);
  auto const result = std::make_shared<SiglipLossResult>();
  auto const run = [=](Space const& space) {
    *result = plan->run(space, image, text, settings.scale, settings.bias, outputs["grad_image"].view<R, 2>(),
                        outputs["grad_text"].view<R, 2>());
    store_scalars<R>(space, outputs, *result);
  };
  return {run, plan->algorithm(), [result] { return fmt::format("loss {:.6g}", result->loss); }};
}

std::vector<Port> outputs_of(siglip::Problem const& problem, Shape const& shape) {
  Element const real = real_of(problem.operand);
  Shape const ranks{problem.ranks};
  std::vector<Port> ports{{"loss", {}, real, on_first_rank({})},
                          {"rank_loss", ranks, real, split_along(ranks, 0, problem.ranks)}};
  if (!problem.options.gradients) return ports;
  for (char const* name : {"grad_image", "grad_text"})
    ports.push_back({name, shape, real, split_along(shape, 0, problem.ranks)});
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
  siglip::Problem& problem = settings.problem;
  problem.options.normalize = keys.flag("normalize");
  problem.options.gradients = keys.flag("gradients");
  problem.options.kernel = context.kernel();
  problem.options.workspace_bytes = context.workspace_bytes(problem.options.workspace_bytes);
  problem.options.kernel_name = kernel_name_of(keys);
  problem.operand = context.precision();
  problem.features = shape[1];
  problem.ranks = context.ranks();
  problem.most_rows = ceil_div(shape[0], problem.ranks);
  siglip::require_valid(problem);
  siglip::require_representable("logit_scale", settings.scale, problem.operand);
  siglip::require_representable("logit_bias", settings.bias, problem.operand);

  Blueprint blueprint;
  for (char const* name : {"image", "text"}) {
    blueprint.inputs.push_back({name, shape, problem.operand, split_along(shape, 0, problem.ranks)});
  }
  blueprint.outputs = outputs_of(problem, shape);
  blueprint.decomposition = fmt::format("rows, up to {} a rank; text goes round a two-way ring", problem.most_rows);
  auto const rows = static_cast<double>(shape[0]);
  blueprint.flops = (problem.options.gradients ? 6 : 2) * rows * rows * static_cast<double>(shape[1]);
  blueprint.cost = [problem, shape](int rank) { return siglip::cost_of(problem, shape[0], rank); };
  blueprint.is_idle = [shape](int rank) { return rank >= shape[0]; };
  blueprint.build = [settings](Comm const& comm, Shards const& inputs, Shards const& outputs) {
    return visit_real(settings.problem.operand,
                      [&](auto operand) { return build<decltype(operand)>(settings, comm, inputs, outputs); });
  };
  return blueprint;
}

}  // namespace

Adapter siglip_adapter() { return {schema(), draft, siglip::kernels().names()}; }

}  // namespace shardops::run
