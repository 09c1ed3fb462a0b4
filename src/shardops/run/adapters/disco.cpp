#include <fmt/format.h>

#include <exception>
#include <memory>

#include "shardops/comm/rank_sum.hpp"
#include "shardops/core/error.hpp"
#include "shardops/ops/disco/disco_conv.hpp"
#include "shardops/ops/disco/plan/grid.hpp"
#include "shardops/ops/disco/plan/sample_split.hpp"
#include "shardops/run/adapter.hpp"
#include "shardops/run/adapters/activation_key.hpp"
#include "shardops/run/adapters/disco_coordinates.hpp"
#include "shardops/run/adapters/gradient_ports.hpp"

namespace shardops::run {
namespace {

using deck::Key;
using deck::Keys;
using deck::Type;

deck::Schema schema() {
  std::vector<std::string> const grids{"equiangular", "legendre_gauss", "lobatto", "equiangular_trapezoidal",
                                       "cell_centred"};
  return {"disco_conv",
          "Discrete-continuous convolution of fields on the sphere. Output: y [B, O, H', W'].",
          {Key("x", Type::tensor, "the fields [B, C, H, W], north first"),
           Key("weight", Type::tensor, "[O, C / groups, K]"), Key("bias", Type::tensor, "[O]").optional(),
           Key("groups", Type::integer, "how many groups the channels fall into").at_least(1).defaults_to("1"),
           Key("out_shape", Type::integers, "[H', W']; W' divides W, or with transpose W divides W'")
               .of_length(2)
               .at_least(1)
               .optional("[H, W]"),
           Key("transpose", Type::flag, "the transposed layer, from a coarse grid to a fine one").defaults_to("false"),
           Key("kernel_shape", Type::integers, "the size of the basis from which psi is built: one integer or two")
               .or_single()
               .at_least(1)
               .optional("psi is given"),
           Key("basis", Type::choice, "the functions that a filter is a sum of")
               .one_of({"piecewise_linear", "harmonic", "morlet", "zernike", "fourier_bessel"})
               .defaults_to("\"piecewise_linear\""),
           Key("norm", Type::choice, "what each of them is divided by")
               .one_of({"nodal", "mean", "support", "geometric", "modal", "none"})
               .defaults_to("\"nodal\""),
           Key("grid_in", Type::choice, "the latitudes of x").one_of(grids).defaults_to("\"equiangular\""),
           Key("grid_out", Type::choice, "the latitudes of y").one_of(grids).defaults_to("\"equiangular\""),
           Key("theta_cutoff", Type::real, "the filters' radius, in radians")
               .above(0)
               .optional("the largest gap between the latitudes of y, or with transpose of x"),
           Key("psi_indices", Type::tensor,
               "a given psi [3, nnz]: rows k, t and h * W + w, or with transpose k, h and t * W' + w")
               .optional("psi is built"),
           Key("psi_values", Type::tensor, "its values [nnz]; repeats add").optional("psi is built"),
           Key("ranks", Type::integers,
               "the grid of ranks, [polar, azimuth], that shares a sample; further such grids take other samples")
               .of_length(2)
               .at_least(1)
               .optional("samples are split first, and the ranks left over for the least work and traffic"),
           Key("algorithm", Type::choice, "which of the two sums comes first")
               .one_of({"auto", "filters_first", "weights_first"})
               .defaults_to("\"auto\""),
           activation_key(), grad_y_key()}};
}

/// The filter to build, or nothing if psi is given.
std::optional<DiscoFilter> filter_of(Keys const& keys) {
  if (keys.has("psi_indices") != keys.has("psi_values")) {
    char const* const present = keys.has("psi_indices") ? "psi_indices" : "psi_values";
    throw InputError(present, fmt::format("{} is not enough: psi_indices and psi_values go together", present));
  }
  if (keys.has("psi_indices")) {
    for (char const* const key : {"kernel_shape", "theta_cutoff"}) {
      if (keys.has(key)) throw InputError(key, fmt::format("{} is for building psi, but psi_indices gives it", key));
    }
    return std::nullopt;
  }
  if (!keys.has("kernel_shape")) {
    throw InputError("kernel_shape", "give kernel_shape to have psi built, or else psi_indices and psi_values");
  }
  DiscoFilter filter{keys.integers("kernel_shape"),      keys.choice<DiscoBasis>("basis"),
                     keys.choice<DiscoNorm>("norm"),     keys.choice<DiscoGrid>("grid_in"),
                     keys.choice<DiscoGrid>("grid_out"), std::nullopt};
  if (keys.has("theta_cutoff")) filter.theta_cutoff = keys.real("theta_cutoff");
  return filter;
}

Index count_entries(Keys const& keys, StepContext& context) {
  Shape const indices = context.shape(keys, "psi_indices", {"3", "nnz"});
  Index const entries = context.shape(keys, "psi_values", {"nnz"})[0];
  if (indices == Shape{3, entries}) return entries;
  throw InputError("psi_indices", fmt::format("psi_indices has the shape {}, but {} psi_values need [3, {}]",
                                              to_string(indices), entries, entries));
}

using Split = std::shared_ptr<disco::SampleSplit const>;

Layout patches(Split const& split, Shape const& shape) {
  return [split, shape](int rank) {
    auto const own = split->share(rank);
    return std::vector<Box>{{own.samples,
                             {0, shape[1]},
                             even_part(shape[2], own.polar_ranks, own.polar),
                             even_part(shape[3], own.azimuth_ranks, own.azimuth)}};
  };
}

/// The last axis is split among the polar ranks of each mesh.
Layout psi_parts(Split const& split, Shape const& shape) {
  return [split, shape](int rank) {
    auto const own = split->share(rank);
    return split_along(shape, static_cast<int>(shape.size()) - 1, own.polar_ranks)(own.polar);
  };
}

struct Settings {
  std::optional<DiscoFilter> filter;
  DiscoConvOptions options;
  Split split;
};

/// All the job's ranks sum the parameters' gradients at once, whatever their meshes.
template <class T>
auto both_passes(std::shared_ptr<DiscoConv<T>> const& layer, Comm const& comm, Shards const& inputs,
                 Shards const& outputs) {
  using R = Real<T>;
  In<T, 4> const x = inputs["x"].view<T, 4>(), grad_y = inputs["grad_y"].view<T, 4>();
  Shape const weight = extents(inputs["weight"].boxes[0]);
  GradientShards const shards(inputs, outputs);
  DiscoGradients<T> const gradients{shards.view<R, 4>("x", shape_of(x)), shards.view<R, 3>("weight", weight),
                                    shards.view<R, 1>("bias", {weight[0]}), false, outputs["y"].view<R, 4>()};
  return [=, sum = RankSum<R>(volume(weight), comm.size())](Space const& space) {
    layer->backward(space, x, grad_y, gradients);
    if (gradients.weight) sum.run(space, comm, Range{0, comm.size()}, reshaped(*gradients.weight, volume(weight)));
    if (gradients.bias) sum.run(space, comm, Range{0, comm.size()}, *gradients.bias);
    shards.deliver(space);
  };
}

void add_gradients(Blueprint& blueprint, Keys const& keys, StepContext& context, Shape const& x, Shape const& weight,
                   Index biases) {
  add_gradient_ports(blueprint, keys, context, {"B", "O", "H'", "W'"}, [=](std::string const& name, int rank) {
    Box box = whole(name == "x" ? x : name == "weight" ? weight : Shape{biases});
    if (name != "x" && rank != 0) box[0] = {};
    return box;
  });
  blueprint.cost = [=, passes = blueprint.cost, inputs = blueprint.inputs, outputs = blueprint.outputs,
                    ranks = context.ranks(), real = real_of(context.precision())](int rank) {
    Cost cost = passes(rank);
    Cost const sum = rank_sum_cost(volume(weight), ranks, rank, real);
    cost.workspace_bytes += sum.workspace_bytes + gradient_shards_bytes(inputs, outputs, rank);
    cost.sent_bytes += sum.sent_bytes + rank_sum_cost(biases, ranks, rank, real).sent_bytes;
    return cost;
  };
}

template <class T>
Plan build(Settings const& settings, Comm const& comm, Shards const& inputs, Shards const& outputs) {
  Out<T, 4> const x = inputs["x"].view<T, 4>();
  Out<Real<T>, 4> const y = outputs["y"].view<Real<T>, 4>();
  DiscoShards shards;
  for (int axis = 0; axis < 4; ++axis) {
    shards.x[axis] = static_cast<Index>(x.extent(axis));
    shards.y[axis] = static_cast<Index>(y.extent(axis));
  }
  using Psi = typename DiscoConv<T>::Psi;
  Psi const psi =
      settings.filter
          ? Psi(*settings.filter)
          : Psi(DiscoPsi<T>{inputs["psi_indices"].view<Index, 2>(), inputs["psi_values"].view<Real<T>, 1>()});
  auto const own = settings.split->share(comm.rank());
  int const first_of_mesh = comm.rank() - own.polar * own.azimuth_ranks - own.azimuth;
  Comm const polar = comm.split(first_of_mesh + own.azimuth, own.polar);
  Comm const azimuth = comm.split(comm.rank() - own.azimuth, own.azimuth);
  std::shared_ptr<DiscoConv<T>> layer;
  // A mesh agrees on a refusal, but the others may have none, or another.
  std::exception_ptr refusal;
  try {
    layer = std::make_shared<DiscoConv<T>>(polar, azimuth, shards, psi, inputs["weight"].view<T, 3>(),
                                           inputs["bias"].view<Real<T>, 1>(), settings.options);
  } catch (InputError const&) {
    refusal = std::current_exception();
  }
  comm.agree([&] {
    if (refusal) std::rethrow_exception(refusal);
  });
  if (settings.options.gradients) return {both_passes(layer, comm, inputs, outputs), layer->algorithm(), {}};
  return {[layer, x, y](Space const& space) { layer->run(space, x, y); }, layer->algorithm(), {}};
}

/// Filtering every input channel, and then mixing.
double nominal_flops(disco::Sparsity const& sparsity) {
  disco::Geometry const& p = sparsity.geometry();
  double const filtering = sparsity.summary().entries * static_cast<double>(p.period());
  double const mixing =
      static_cast<double>(p.group_outputs()) * static_cast<double>(p.filters * p.out_height * p.out_width);
  return 2 * static_cast<double>(p.batch * p.channels) * (filtering + mixing);
}

std::vector<std::string> unused_keys(Keys const& keys) {
  DiscoFilter const plain;
  bool const all_plain =
      keys.choice<DiscoBasis>("basis") == plain.basis && keys.choice<DiscoNorm>("norm") == plain.norm &&
      keys.choice<DiscoGrid>("grid_in") == plain.grid_in && keys.choice<DiscoGrid>("grid_out") == plain.grid_out;
  if (all_plain) return {};
  return {"basis, norm, grid_in and grid_out have no effect, as psi_indices gives psi"};
}

Blueprint draft(Keys const& keys, StepContext& context) {
  Shape const x = context.shape(keys, "x", {"B", "C", "H", "W"}, true);
  Shape const weight = context.shape(keys, "weight", {"O", "C/groups", "K"});
  Shape const bias = keys.has("bias") ? context.shape(keys, "bias", {"O"}) : Shape();
  Settings settings{filter_of(keys), {}, {}};
  io::Coordinates const coordinates = context.coordinates(keys, "x", 4);
  require_north_first_and_eastward(coordinates, settings.filter.has_value());
  settings.options.groups = keys.integer("groups");
  settings.options.transpose = keys.flag("transpose");
  settings.options.algorithm = keys.choice<DiscoAlgorithm>("algorithm");
  settings.options.activation = keys.choice<Activation>("activation");
  settings.options.gradients = keys.has("grad_y");
  settings.options.kernel = context.kernel();
  settings.options.tf32 = context.tf32();
  settings.options.workspace_bytes = context.workspace_bytes(settings.options.workspace_bytes);
  settings.options.kernel_name = kernel_name_of(keys);
  auto const out = keys.has("out_shape") ? keys.sides<2>("out_shape") : std::array{x[2], x[3]};
  disco::Geometry const geometry = disco::make_geometry(x, weight, bias, out[0], out[1], settings.options);
  Index const entries = settings.filter ? 0 : count_entries(keys, context);
  auto const sparsity =
      settings.filter ? disco::Sparsity(geometry, *settings.filter) : disco::Sparsity(geometry, entries);
  Element const operand = context.precision();
  auto const mesh = keys.has("ranks") ? std::optional(keys.sides<2>("ranks")) : std::nullopt;
  Split const split = settings.split =
      std::make_shared<disco::SampleSplit>(sparsity, context.ranks(), mesh, operand, settings.options);

  Element const real = real_of(operand);
  Shape const y{geometry.batch, geometry.outputs, out[0], out[1]};
  Blueprint blueprint;
  blueprint.inputs = {{"x", x, operand, patches(split, x)}, {"weight", weight, operand, replicated(weight)}};
  if (!bias.empty()) blueprint.inputs.push_back({"bias", bias, real, replicated(bias)});
  if (!settings.filter) {
    blueprint.inputs.push_back({"psi_indices", {3, entries}, Element::int64, psi_parts(split, {3, entries})});
    blueprint.inputs.push_back({"psi_values", {entries}, real, psi_parts(split, {entries})});
    blueprint.warnings = unused_keys(keys);
  } else {
    bool const is_from_step = std::holds_alternative<StepTensor>(keys.tensor("x").origin);
    blueprint.warnings =
        check_grid(coordinates, settings.filter->grid_in, schema().find("grid_in")->choices, is_from_step);
    warn_of_default_cutoff(*settings.filter, settings.options.transpose, x[2], out[0], blueprint.warnings);
  }
  if (settings.filter && settings.filter->basis == DiscoBasis::zernike && settings.filter->kernel_shape.size() > 1) {
    blueprint.warnings.emplace_back("the zernike basis uses only the first number of kernel_shape");
  }
  blueprint.outputs = {{"y", y, real, patches(split, y)}};
  auto const& discs = sparsity.discs();
  label_output(blueprint.outputs[0], coordinates,
               settings.filter && discs ? disco::latitudes(settings.filter->grid_out, discs->theta_out())
                                        : std::vector<double>());
  blueprint.inputs[0].sample_axis = blueprint.outputs[0].sample_axis = 0;
  blueprint.decomposition = split->describe();
  blueprint.flops = nominal_flops(sparsity);
  blueprint.cost = [split](int rank) { return split->cost(rank); };
  if (settings.options.gradients) add_gradients(blueprint, keys, context, x, weight, bias.empty() ? 0 : bias[0]);
  blueprint.build = [settings, operand](Comm const& comm, Shards const& inputs, Shards const& outputs) {
    return visit_real(operand, [&](auto value) { return build<decltype(value)>(settings, comm, inputs, outputs); });
  };
  return blueprint;
}

}  // namespace

Adapter disco_adapter() { return {schema(), draft, disco::kernels().names()}; }

}  // namespace shardops::run
