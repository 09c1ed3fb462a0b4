#include "disco/layer.hpp"

#include <cmath>

#include "shardops/ops/disco/kernel.hpp"
#include "shardops/ops/disco/plan/built_psi.hpp"

namespace shardops::test {
namespace {

using disco::Geometry;

PsiEntry entry_of(Geometry const& p, Index k, Index t, Index h, Index w, double value) {
  Index const width = p.fine_width();
  return {k, p.transpose ? h : t, (p.transpose ? t : h) * width + disco::floor_mod(w, width), value};
}

void add_patch(Random& random, Geometry const& p, Index t, Index h, std::vector<PsiEntry>& psi) {
  Index const half = random.integer(0, lesser<Index>(p.fine_width() / 2, 9));
  for (Index k = 0; k < p.filters; ++k) {
    for (Index w = 0; w <= half; ++w) {
      double const value = random.real(-1, 1);
      psi.push_back(entry_of(p, k, t, h, w, value));
      psi.push_back(entry_of(p, k, t, h, -w, k % 3 == 0 ? value : k % 3 == 1 ? -value : random.real(-1, 1)));
    }
  }
}

int random_divisor(Random& random, int number) {
  auto divisor = static_cast<int>(random.integer(1, number));
  while (number % divisor != 0) --divisor;
  return divisor;
}

template <class T>
std::pair<Tensor<Index, 2>, Tensor<Real<T>, 1>> own_psi(Layer const& layer, Placement const& placement) {
  Geometry const& p = layer.geometry;
  Range const rows = placement.split.rows[placement.polar.rank()];
  std::vector<double> indices[3];
  std::vector<double> values;
  for (std::size_t i = 0; i < layer.psi.size(); ++i) {
    PsiEntry entry = layer.psi[i];
    if (placement.local_psi) {
      if (!rows.contains(p.transpose ? entry.centre : entry.point / p.width)) continue;
      (p.transpose ? entry.centre : entry.point) -= rows.begin * (p.transpose ? 1 : p.width);
    } else if (static_cast<int>(i) % placement.polar.size() != placement.polar.rank()) {
      continue;
    }
    indices[0].push_back(static_cast<double>(entry.k));
    indices[1].push_back(static_cast<double>(entry.centre));
    indices[2].push_back(static_cast<double>(entry.point));
    values.push_back(entry.value);
  }
  for (int row = 1; row < 3; ++row) indices[0].insert(indices[0].end(), indices[row].begin(), indices[row].end());
  auto const count = static_cast<Index>(values.size());
  return {{{3, count}, indices[0]}, {{count}, values}};
}

/// Notes the plan's algorithm and memory in `outcome`.
template <class T>
DiscoConv<T> plan_of(Layer const& layer, Placement const& placement, DiscoConvOptions options, Outcome& outcome) {
  Geometry const& p = layer.geometry;
  options.groups = p.groups;
  options.transpose = p.transpose;
  Tensor<T, 3> const weight({p.outputs, p.group_channels(), p.filters}, layer.weight);
  Tensor<Real<T>, 1> const bias({static_cast<Index>(layer.bias.size())}, layer.bias);
  auto const [indices, values] = own_psi<T>(layer, placement);
  typename DiscoConv<T>::Psi psi = DiscoPsi<T>{indices.view(), values.view(), placement.local_psi};
  if (layer.filter) psi = *layer.filter;
  DiscoShards shards;
  for (int axis = 0; axis < 4; ++axis) {
    shards.x[axis] = placement.x_box()[axis].size();
    shards.y[axis] = placement.y_box()[axis].size();
  }
  Index const bytes_before = buffer_usage().live_bytes;
  reset_buffer_peak();
  DiscoConv<T> plan(Space(), placement.polar, placement.azimuth, shards, psi, weight.view(), bias.view(), options);
  outcome.algorithm = plan.algorithm();
  outcome.workspace_bytes = buffer_usage().peak_bytes - bytes_before;
  return plan;
}

/// Calls `visit(index in u, index in x, value)` for every term of u [B, C, K, H', W'].
template <class Visit>
void for_each_term(Layer const& layer, Visit const& visit) {
  Geometry const& p = layer.geometry;
  Index const width = p.fine_width(), step = width / p.period(), plane = p.out_height * p.out_width;
  for (PsiEntry const& entry : layer.psi) {
    for (Index bc = 0; bc < p.batch * p.channels; ++bc) {
      for (Index position = 0; position < p.period(); ++position) {
        Index const fine = entry.point / width * width + (entry.point + position * step) % width;
        Index const coarse = entry.centre * p.period() + position;
        visit((bc * p.filters + entry.k) * plane + (p.transpose ? fine : coarse),
              bc * p.height * p.width + (p.transpose ? coarse : fine), entry.value);
      }
    }
  }
}

std::vector<double> filtered(Layer const& layer) {
  Geometry const& p = layer.geometry;
  std::vector<double> u(p.batch * p.channels * p.filters * p.out_height * p.out_width);
  for_each_term(layer, [&](Index in_u, Index in_x, double value) { u[in_u] += value * layer.x[in_x]; });
  return u;
}

}  // namespace

Geometry random_geometry(Random& random) {
  bool const thick = random.chance(0.15);
  Geometry p;
  p.batch = thick ? 1 : random.integer(1, 4);
  p.groups = random.integer(1, thick ? 2 : 3);
  p.channels = p.groups * (thick ? random.integer(16, 19) : random.integer(1, 3));
  p.outputs = p.groups * (thick ? random.integer(16, 19) : random.integer(1, 7));
  p.filters = random.integer(1, 11);
  p.height = random.integer(2, thick ? 4 : 9);
  p.out_height = random.integer(2, thick ? 4 : 9);
  p.transpose = random.chance(0.4);
  bool const wide = p.batch * p.channels < 4;
  p.width = p.out_width = random.integer(1, wide ? 150 : 12);
  (p.transpose ? p.out_width : p.width) *= random.chance() ? 1 : random.integer(2, 3);
  return p;
}

DiscoFilter random_filter(Random& random) {
  DiscoFilter filter{{random.integer(1, 3), random.integer(1, 3)}, static_cast<DiscoBasis>(random.integer(0, 4)),
                     static_cast<DiscoNorm>(random.integer(0, 5)), static_cast<DiscoGrid>(random.integer(0, 3)),
                     static_cast<DiscoGrid>(random.integer(0, 3)), std::nullopt};
  if (random.chance(0.8)) filter.theta_cutoff = random.real(0.1, random.chance(0.2) ? 3.3 : 1);
  return filter;
}

Layer random_layer(Random& random, Geometry const& geometry) {
  Layer layer{geometry, std::nullopt, {}, {}, {}, {}};
  layer.x = rounded_to<bfloat16>(random.normal(volume(layer.x_shape())));
  layer.weight = rounded_to<bfloat16>(random.normal(geometry.outputs * geometry.group_channels() * geometry.filters));
  if (random.chance(0.7)) layer.bias = rounded_to<bfloat16>(random.normal(geometry.outputs));
  return layer;
}

Layer random_layer(Random& random, Geometry geometry, DiscoFilter const& filter) {
  geometry.filters = filter_count(filter);
  Layer layer = random_layer(random, geometry);
  layer.filter = filter;
  disco::PsiBuilder const builder(geometry, filter, disco::Discs(geometry, filter), {0, geometry.out_height});
  std::vector<double> const means = builder.mean_shares();
  for (Index t = 0; t < geometry.out_height; ++t) {
    for (auto const& tap : builder.taps(t, means))
      layer.psi.push_back(entry_of(geometry, tap.k, t, tap.h, tap.w, tap.value));
  }
  return layer;
}

std::vector<PsiEntry> random_psi(Random& random, Geometry const& p) {
  std::vector<PsiEntry> psi;
  if (random.chance()) {
    for (Index t = 0; t < p.out_height; ++t) {
      for (Index i = random.integer(0, 3); i > 0; --i) add_patch(random, p, t, random.integer(0, p.height - 1), psi);
    }
    return psi;
  }
  for (Index i = random.chance(0.1) ? 0 : random.integer(1, 4 * p.filters * p.out_height); i > 0; --i) {
    psi.push_back(entry_of(p, random.integer(0, p.filters - 1), random.integer(0, p.out_height - 1),
                           random.integer(0, p.height - 1), random.integer(0, p.fine_width() - 1), random.real(-1, 1)));
    if (random.chance(0.1)) psi.push_back(psi[random.integer(0, static_cast<Index>(psi.size()) - 1)]);
  }
  return psi;
}

std::vector<double> plain_result(Layer const& layer) {
  Geometry const& p = layer.geometry;
  Index const plane = p.out_height * p.out_width;
  std::vector<double> const u = filtered(layer);
  Index const terms = p.group_channels() * p.filters;
  std::vector<double> y(volume(layer.y_shape()));
  for (Index i = 0; i < static_cast<Index>(y.size()); ++i) {
    Index const o = i / plane % p.outputs;
    Index const slab = i / plane / p.group_outputs();
    y[i] = layer.bias.empty() ? 0 : layer.bias[o];
    for (Index j = 0; j < terms; ++j) y[i] += layer.weight[o * terms + j] * u[(slab * terms + j) * plane + i % plane];
  }
  return y;
}

PlainGradients plain_gradients(Layer const& layer, std::vector<double> const& grad_y, Activation activation) {
  Geometry const& p = layer.geometry;
  std::vector<double> const gradient = before_activation(grad_y, plain_result(layer), activation);
  Index const plane = p.out_height * p.out_width, terms = p.group_channels() * p.filters;
  std::vector<double> const u = filtered(layer);
  std::vector<double> grad_u(u.size());
  PlainGradients sums{std::vector<double>(layer.x.size()), std::vector<double>(layer.weight.size()),
                      std::vector<double>(p.outputs)};
  for (Index i = 0; i < static_cast<Index>(gradient.size()); ++i) {
    Index const o = i / plane % p.outputs, slab = i / plane / p.group_outputs();
    sums.bias[o] += gradient[i];
    for (Index j = 0; j < terms; ++j) {
      sums.weight[o * terms + j] += gradient[i] * u[(slab * terms + j) * plane + i % plane];
      grad_u[(slab * terms + j) * plane + i % plane] += gradient[i] * layer.weight[o * terms + j];
    }
  }
  for_each_term(layer, [&](Index in_u, Index in_x, double value) { sums.x[in_x] += value * grad_u[in_u]; });
  return sums;
}

Placement::Placement(Geometry const& whole, int azimuth_ranks)
    : geometry(whole),
      polar(world().split(world().rank() % azimuth_ranks, world().rank())),
      azimuth(world().split(world().rank() / azimuth_ranks, world().rank())),
      split(disco::even_split(geometry, polar.size(), azimuth.size())) {}

Placement::Placement(Geometry const& whole, Random& random) : Placement(whole, random_divisor(random, world().size())) {
  split = {random.parts(geometry.height, polar.size()), random.parts(geometry.out_height, polar.size()),
           random.parts(geometry.width, azimuth.size()), random.parts(geometry.out_width, azimuth.size())};
  local_psi = random.chance();
}

Box Placement::x_box() const {
  return {{0, geometry.batch}, {0, geometry.channels}, split.rows[polar.rank()], split.columns[azimuth.rank()]};
}

Box Placement::y_box() const {
  return {{0, geometry.batch}, {0, geometry.outputs}, split.out_rows[polar.rank()], split.out_columns[azimuth.rank()]};
}

template <class T>
Outcome run_layer(Layer const& layer, Placement const& placement, DiscoConvOptions options, Layer const* first) {
  Geometry const& p = layer.geometry;
  Shape const x_shape = extents(placement.x_box());
  Shape const y_shape = extents(placement.y_box());
  Tensor<T, 4> const x(x_shape, slice(layer.x, layer.x_shape(), placement.x_box()));
  Tensor<Real<T>, 4> const y(y_shape);
  Tensor<T, 3> const weight({p.outputs, p.group_channels(), p.filters}, layer.weight);
  Tensor<Real<T>, 1> const bias({static_cast<Index>(layer.bias.size())}, layer.bias);
  Outcome outcome;
  Layer initial = layer;
  if (first != nullptr) std::tie(initial.weight, initial.bias) = std::tie(first->weight, first->bias);
  DiscoConv<T> plan = plan_of<T>(initial, placement, options, outcome);
  // A run on other data first: nothing of it may be left over.
  plan.run(Space(), Tensor<T, 4>(x_shape, std::vector<double>(volume(x_shape), NAN)).view(), y.view());
  Index const allocations = buffer_usage().allocations;
  Index const sent_before = world().sent_bytes();
  if (first != nullptr) plan.set_weights(Space(), weight.view(), bias.view());
  plan.run(Space(), x.view(), y.view());
  EXPECT_EQ(buffer_usage().allocations, allocations);
  if (!options.kernel_name.empty()) {
    EXPECT_TRUE(ran(plan.algorithm(), options.kernel_name));
  }
  outcome.y = y.values();
  outcome.sent_bytes = world().sent_bytes() - sent_before;
  return outcome;
}

template Outcome run_layer<float>(Layer const&, Placement const&, DiscoConvOptions, Layer const*);
template Outcome run_layer<double>(Layer const&, Placement const&, DiscoConvOptions, Layer const*);
template Outcome run_layer<bfloat16>(Layer const&, Placement const&, DiscoConvOptions, Layer const*);

template <class T>
Outcome run_backward(Layer const& layer, Placement const& placement, DiscoConvOptions options, Wanted const& wanted) {
  using R = Real<T>;
  Geometry const& p = layer.geometry;
  options.gradients = true;
  Shape const x_shape = extents(placement.x_box()), y_shape = extents(placement.y_box()),
              weight_shape{p.outputs, p.group_channels(), p.filters};
  Tensor<T, 4> const x(x_shape, slice(layer.x, layer.x_shape(), placement.x_box()));
  Tensor<T, 4> const grad_y(y_shape, slice(wanted.grad_y, layer.y_shape(), placement.y_box()));
  Tensor<T, 3> const weight(weight_shape, layer.weight);
  Tensor<R, 1> const bias({static_cast<Index>(layer.bias.size())}, layer.bias);
  auto const grad_x = unwritten<R, 4>(x_shape), y = unwritten<R, 4>(y_shape);
  auto const grad_weight = unwritten<R, 3>(weight_shape);
  auto const grad_bias = unwritten<R, 1>({p.outputs});
  auto const view_if = [](bool is_wanted, auto const& tensor) {
    return is_wanted ? std::optional(tensor.view()) : std::nullopt;
  };
  DiscoGradients<T> const gradients{view_if(wanted.x, grad_x), view_if(wanted.weight, grad_weight),
                                    view_if(wanted.bias, grad_bias), wanted.sum_over_ranks, view_if(wanted.y, y)};
  // Other weights and other data first: nothing of them may be left over.
  Layer first = layer;
  for (double& value : first.weight) value += 1;
  Outcome outcome;
  DiscoConv<T> plan = plan_of<T>(first, placement, options, outcome);
  plan.backward(Space(), unwritten<T, 4>(x_shape).view(), unwritten<T, 4>(y_shape).view(), gradients);
  plan.set_weights(Space(), weight.view(), bias.view());
  Index const allocations = buffer_usage().allocations, sent_before = world().sent_bytes();
  plan.backward(Space(), x.view(), grad_y.view(), gradients);
  EXPECT_EQ(buffer_usage().allocations, allocations);
  outcome.sent_bytes = world().sent_bytes() - sent_before;
  if (!wanted.y) plan.run(Space(), x.view(), y.view());
  outcome.y = y.values();
  if (wanted.x) outcome.gradients.x = grad_x.values();
  if (wanted.weight) outcome.gradients.weight = grad_weight.values();
  if (wanted.bias) outcome.gradients.bias = grad_bias.values();
  return outcome;
}

template Outcome run_backward<float>(Layer const&, Placement const&, DiscoConvOptions, Wanted const&);
template Outcome run_backward<double>(Layer const&, Placement const&, DiscoConvOptions, Wanted const&);
template Outcome run_backward<bfloat16>(Layer const&, Placement const&, DiscoConvOptions, Wanted const&);

std::vector<DiscoConvOptions> every_kernel(Placement const& placement) {
  disco::Problem const problem{placement.geometry, {}, placement.polar.size(), placement.azimuth.size(),
                               Element::float32,   {}};
  std::vector<DiscoConvOptions> paths;
  for (std::string const& name : disco::kernels().names(problem)) paths.emplace_back().kernel_name = name;
  return paths;
}

Wanted all_gradients(Layer const& layer, Random& random) {
  return {rounded_to<bfloat16>(random.normal(volume(layer.y_shape())))};
}

template <class T>
std::string expect_plain_gradients(Layer const& layer, Placement const& placement, DiscoConvOptions const& options,
                                   Wanted const& wanted) {
  PlainGradients const want = plain_gradients(layer, wanted.grad_y, options.activation);
  Outcome const got = run_backward<T>(layer, placement, options, wanted);
  SCOPED_TRACE(got.algorithm);
  // Filtered values, and the gradient before an activation, are rounded to bfloat16 again.
  double const bound = sizeof(T) == 2 ? 2e-2 : tolerance<T>;
  EXPECT_TRUE(part_is_close(got.y, plainly_activated(plain_result(layer), options.activation), layer.y_shape(),
                            placement.y_box(), bound));
  EXPECT_TRUE(!wanted.x || part_is_close(got.gradients.x, want.x, layer.x_shape(), placement.x_box(), bound));
  EXPECT_TRUE(!wanted.weight || close(got.gradients.weight, want.weight, bound));
  EXPECT_TRUE(!wanted.bias || close(got.gradients.bias, want.bias, bound));
  return got.algorithm;
}

DiscoFilter wide_harmonic(double cutoff) {
  DiscoFilter filter;
  filter.kernel_shape = {3, 3};
  filter.basis = DiscoBasis::harmonic;
  filter.theta_cutoff = cutoff;
  return filter;
}

template std::string expect_plain_gradients<float>(Layer const&, Placement const&, DiscoConvOptions const&,
                                                   Wanted const&);
template std::string expect_plain_gradients<double>(Layer const&, Placement const&, DiscoConvOptions const&,
                                                    Wanted const&);
template std::string expect_plain_gradients<bfloat16>(Layer const&, Placement const&, DiscoConvOptions const&,
                                                      Wanted const&);

}  // namespace shardops::test
