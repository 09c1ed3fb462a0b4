#include <fmt/format.h>

#include <memory>

#include "shardops/core/error.hpp"
#include "shardops/ops/disco/disco_conv.hpp"
#include "shardops/ops/disco/plan/model.hpp"
#include "shardops/run/adapter.hpp"
#include "shardops/run/adapters/disco_coordinates.hpp"

namespace shardops::run {
namespace {

using deck::Key;
using deck::Keys;
using deck::Type;

deck::Schema schema() {
  std::vector<std::string> const grids{"equiangular", "legendre_gauss", "lobatto", "equiangular_trapezoidal"};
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
           Key("ranks", Type::integers, "the grid of ranks, [polar, azimuth]")
               .of_length(2)
               .at_least(1)
               .optional("chosen for the least work and traffic"),
           Key("algorithm", Type::choice, "which of the two sums comes first")
               .one_of({"auto", "filters_first", "weights_first"})
               .defaults_to("\"auto\"")}};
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

/// Rank r has the polar place r / azimuth and the azimuth place r % azimuth.
struct RankGrid {
  int polar;
  int azimuth;

  Layout patches(Shape const& shape) const {
    return [shape, grid = *this](int rank) {
      return std::vector<Box>{{{0, shape[0]},
                               {0, shape[1]},
                               even_part(shape[2], grid.polar, rank / grid.azimuth),
                               even_part(shape[3], grid.azimuth, rank % grid.azimuth)}};
    };
  }

  /// The last axis is split among the polar ranks.
  Layout entries(Shape const& shape) const {
    return [parts = split_along(shape, static_cast<int>(shape.size()) - 1, polar), grid = *this](int rank) {
      return parts(rank / grid.azimuth);
    };
  }
};

RankGrid rank_grid(Keys const& keys, disco::Sparsity const& sparsity, int ranks, Element operand,
                   DiscoConvOptions const& options) {
  if (!keys.has("ranks")) {
    int const polar = disco::choose_polar_ranks(sparsity, ranks, operand, options);
    return {polar, ranks / polar};
  }
  auto const [polar, azimuth] = keys.sides<2>("ranks");
  if (ranks % polar != 0 || ranks / polar != azimuth) {
    throw InputError("ranks",
                     fmt::format("ranks = [{}, {}] must multiply to the job's {} ranks", polar, azimuth, ranks));
  }
  return {static_cast<int>(polar), static_cast<int>(azimuth)};
}

struct Settings {
  std::optional<DiscoFilter> filter;
  DiscoConvOptions options;
  RankGrid grid;
};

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
  int const polar_place = comm.rank() / settings.grid.azimuth;
  int const azimuth_place = comm.rank() % settings.grid.azimuth;
  Comm const polar = comm.split(azimuth_place, polar_place);
  Comm const azimuth = comm.split(polar_place, azimuth_place);
  auto const layer = std::make_shared<DiscoConv<T>>(polar, azimuth, shards, psi, inputs["weight"].view<T, 3>(),
                                                    inputs["bias"].view<Real<T>, 1>(), settings.options);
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
  RankGrid const grid = settings.grid = rank_grid(keys, sparsity, context.ranks(), operand, settings.options);

  Element const real = real_of(operand);
  Shape const y{geometry.batch, geometry.outputs, out[0], out[1]};
  Blueprint blueprint;
  blueprint.inputs = {{"x", x, operand, grid.patches(x)}, {"weight", weight, operand, replicated(weight)}};
  if (!bias.empty()) blueprint.inputs.push_back({"bias", bias, real, replicated(bias)});
  if (!settings.filter) {
    blueprint.inputs.push_back({"psi_indices", {3, entries}, Element::int64, grid.entries({3, entries})});
    blueprint.inputs.push_back({"psi_values", {entries}, real, grid.entries({entries})});
    blueprint.warnings = unused_keys(keys);
  } else {
    blueprint.warnings = check_grid(coordinates, settings.filter->grid_in, schema().find("grid_in")->choices);
    warn_of_default_cutoff(*settings.filter, settings.options.transpose, x[2], out[0], blueprint.warnings);
  }
  if (settings.filter && settings.filter->basis == DiscoBasis::zernike && settings.filter->kernel_shape.size() > 1) {
    blueprint.warnings.emplace_back("the zernike basis uses only the first number of kernel_shape");
  }
  blueprint.outputs = {{"y", y, real, grid.patches(y)}};
  blueprint.inputs[0].sample_axis = blueprint.outputs[0].sample_axis = 0;
  blueprint.decomposition = fmt::format("{} polar x {} azimuth", grid.polar, grid.azimuth);
  blueprint.flops = nominal_flops(sparsity);
  auto const prediction =
      std::make_shared<disco::Prediction>(sparsity, grid.polar, grid.azimuth, operand, settings.options);
  blueprint.cost = [prediction, grid](int rank) { return prediction->cost(rank / grid.azimuth, rank % grid.azimuth); };
  blueprint.build = [settings, operand](Comm const& comm, Shards const& inputs, Shards const& outputs) {
    return visit_real(operand, [&](auto value) { return build<decltype(value)>(settings, comm, inputs, outputs); });
  };
  return blueprint;
}

}  // namespace

Adapter disco_adapter() { return {schema(), draft, disco::kernels().names()}; }

}  // namespace shardops::run
