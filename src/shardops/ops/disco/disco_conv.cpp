#include "shardops/ops/disco/disco_conv.hpp"

#include <fmt/format.h>

#include <cstring>
#include <optional>

#include "shardops/exec/activation/wanted.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/exec/require.hpp"
#include "shardops/ops/disco/backward_pass.hpp"
#include "shardops/ops/disco/dist/halo.hpp"
#include "shardops/ops/disco/plan/built_psi.hpp"
#include "shardops/ops/disco/plan/model.hpp"
#include "shardops/ops/disco/plan/passes.hpp"
#include "shardops/ops/disco/plan/spectra.hpp"

namespace shardops {
namespace disco {

struct PreparedPsi {
  PsiRows rows;
  PsiSummary summary;
};

namespace {

Shape as_shape(std::array<Index, 4> const& sides) { return {sides.begin(), sides.end()}; }

template <class T>
Geometry checked_geometry(Mesh const& mesh, Split const& split, DiscoShards const& shards, In<T, 3> weight,
                          In<Real<T>, 1> bias, DiscoConvOptions const& options) {
  mesh.require_same("the batch and channels of x and y", {shards.x[0], shards.x[1], shards.y[0], shards.y[1]});
  mesh.require_same("the shape of weight", shape_of(weight));
  mesh.require_same("the shape of bias", shape_of(bias));
  mesh.require_same("the options", {options.groups, options.transpose, static_cast<Index>(options.algorithm),
                                    static_cast<Index>(options.kernel), options.workspace_bytes,
                                    static_cast<Index>(options.activation), options.gradients,
                                    static_cast<Index>(std::hash<std::string>()(options.kernel_name))});
  Geometry geometry;
  mesh.agree([&] {
    geometry = make_geometry({shards.x[0], shards.x[1], split.rows.back().end, split.columns.back().end},
                             shape_of(weight), bias.size() == 0 ? Shape() : shape_of(bias), split.out_rows.back().end,
                             split.out_columns.back().end, options);
    if (shards.y[0] != geometry.batch || shards.y[1] != geometry.outputs) {
      throw InputError("y", fmt::format("y has the shape {}, but x and weight give [{}, {}, H, W]",
                                        to_string(as_shape(shards.y)), geometry.batch, geometry.outputs));
    }
  });
  return geometry;
}

PreparedPsi prepare(Space const& /*space*/, Mesh const& mesh, Geometry const& geometry, Split const& split,
                    DiscoFilter const& filter) {
  Index cutoff_bits = -1;
  if (filter.theta_cutoff) std::memcpy(&cutoff_bits, &*filter.theta_cutoff, sizeof cutoff_bits);
  mesh.require_same("kernel_shape", filter.kernel_shape);
  mesh.require_same("the filter's basis, norm, grids and theta_cutoff",
                    {static_cast<Index>(filter.basis), static_cast<Index>(filter.norm),
                     static_cast<Index>(filter.grid_in), static_cast<Index>(filter.grid_out), cutoff_bits});
  Range const out_rows = split.out_rows[mesh.polar.rank()];
  PreparedPsi psi;
  std::shared_ptr<PsiBuilder> builder;
  std::vector<double> means;
  mesh.agree([&] {
    Sparsity const sparsity(geometry, filter);
    sparsity.require_feasible(split.patch(mesh.polar.rank(), mesh.azimuth.rank()));
    builder = std::make_shared<PsiBuilder>(geometry, filter, *sparsity.discs(), out_rows);
    means = builder->mean_shares();
    psi = {{sparsity.reach(out_rows), sparsity.summary().traits.cover, {}}, sparsity.summary()};
  });
  mesh.polar.sum(means.data(), geometry.filters);
  psi.rows.taps = [builder, means](Index t) { return builder->taps(t, means); };
  return psi;
}

template <class T>
PreparedPsi prepare(Space const& space, Mesh const& mesh, Geometry const& geometry, Split const& split,
                    DiscoPsi<T> const& given) {
  Patch const patch = split.patch(mesh.polar.rank(), mesh.azimuth.rank());
  auto count = static_cast<Index>(given.values.size());
  std::vector<Nonzero> entries;
  mesh.agree([&] {
    if (count > 0 || given.indices.size() > 0) require_shape("psi_indices", given.indices, {3, count});
    auto const values = to_host(space, given.values.data(), count);
    entries = read_entries(geometry, given.local_latitudes ? patch.rows : Range{0, geometry.height},
                           to_host(space, given.indices.data(), 3 * count), {values.begin(), values.end()});
  });
  mesh.polar.sum(&count, 1);
  mesh.require_same("in each polar communicator, the number of psi_values", {count});
  entries = mesh.route(space, split, std::move(entries));
  PreparedPsi psi;
  // Whole numbers, whose sums are the same on all ranks.
  std::array<Index, 4> gains{};
  mesh.agree([&] {
    require_feasible(geometry, patch, static_cast<double>(entries.size()), false);
    psi.rows = gather_rows(geometry, patch.out_rows, std::move(entries));
    for (Index t = patch.out_rows.begin; t < patch.out_rows.end; ++t) {
      std::vector<Tap> const taps = psi.rows.taps(t);
      auto const arcs = static_cast<Index>(rows_read_by(taps).size());
      auto const [device, host] = wide_row(geometry, {1, false, false}, real(taps.size()), arcs);
      Index* gain = gains.data();
      for (double const more : {device.saving, device.arcs, host.saving, host.arcs})
        *gain++ += static_cast<Index>(more);
    }
  });
  mesh.polar.sum(gains.data(), 4);
  // The azimuth ranks have the same psi, or else it is refused.
  ReachSummary const reach(psi.rows.reach);
  psi.summary = {real(count),
                 {mesh.polar.max(psi.rows.cover), false, false},
                 mesh.polar.max(reach.depth),
                 mesh.polar.max(reach.padding),
                 {{real(gains[0]), real(gains[1])}, {real(gains[2]), real(gains[3])}}};
  return psi;
}

}  // namespace
}  // namespace disco

template <class T>
struct DiscoConv<T>::Plan : disco::ForwardPass<T> {
  Plan(disco::Mesh ranks, DiscoShards const& own) : disco::ForwardPass<T>{std::move(ranks)}, shards(own) {}

  DiscoShards shards;
  std::string algorithm;
  std::optional<disco::BackwardPass<T>> backward;
};

template <class T>
DiscoConv<T>::DiscoConv(Space const& space, Comm const& polar, Comm const& azimuth, DiscoShards const& shards,
                        Psi const& psi, In<T, 3> weight, In<Real<T>, 1> bias, DiscoConvOptions const& options)
    : plan_(std::make_unique<Plan>(disco::Mesh{polar, azimuth}, shards)) {
  using namespace disco;
  Region const region("shardops::disco::plan");
  Mesh const& mesh = plan_->mesh;
  Split const split = mesh.split(shards);
  Geometry const geometry = checked_geometry<T>(mesh, split, shards, weight, bias, options);
  mesh.require_same("whether psi is given", {static_cast<Index>(psi.index())});
  PreparedPsi const prepared =
      std::visit([&](auto const& form) { return prepare(space, mesh, geometry, split, form); }, psi);
  Reach const& reach = prepared.rows.reach;
  auto const readers = mesh.readers(space, split, reach);

  Problem& problem = plan_->problem;
  problem = {geometry, prepared.summary, polar.size(), azimuth.size(), element_of<T>(), options};
  HaloPlan halo;
  mesh.agree([&] {
    plan_->entry = &kernels().choose(problem);
    halo = plan_halo(geometry, split, polar.rank(), azimuth.rank(), reach, readers);
  });
  problem.patch = split.patch(polar.rank(), azimuth.rank());
  problem.reach = ReachSummary(reach);
  problem.pass = largest_pass(problem, mesh.min(most_planes(problem, halo.sizes)));

  mesh.agree([&] {
    Entry const& entry = *plan_->entry;
    plan_->halo.emplace(space, halo, problem.pass.planes(), entry.form);
    std::unique_ptr<DiscoKernel<T>> kernel = entry.make<T>(space, kernel_problem(problem));
    plan_->algorithm = entry.describe(*kernel);
    if (options.gradients)
      plan_->algorithm += "; " + plan_->backward.emplace(space, *plan_, prepared.rows, halo).algorithm();
    if (problem.idle()) return;
    Index const backward_bytes = plan_->backward ? plan_->backward->workspace_bytes() : 0;
    plan_->bias = Buffer<Real<T>>("shardops::disco::bias", geometry.outputs);
    plan_->workspace =
        Buffer<char>("shardops::disco::workspace", greater(entry.memory(problem).workspace_bytes, backward_bytes));
    // Vector kernels overrun their lines, and leftover denormals would slow them.
    zero_bytes(space, plan_->workspace.data(), plan_->workspace.size());
    kernel->set_psi(space, prepared.rows, halo.arcs);
    plan_->kernel = std::move(kernel);
  });
  set_weights(space, weight, bias);
  space.fence();
}

template <class T>
DiscoConv<T>::DiscoConv(DiscoConv&& other) noexcept = default;
template <class T>
DiscoConv<T>& DiscoConv<T>::operator=(DiscoConv&& other) noexcept = default;
template <class T>
DiscoConv<T>::~DiscoConv() = default;

template <class T>
void DiscoConv<T>::set_weights(Space const& space, In<T, 3> weight, In<Real<T>, 1> bias) {
  Region const region("shardops::disco::set_weights");
  Plan& plan = *plan_;
  disco::Geometry const& geometry = plan.problem.geometry;
  plan.mesh.require_same("the shape of bias", shape_of(bias));
  plan.mesh.agree([&] {
    require_shape("weight", weight, {geometry.outputs, geometry.group_channels(), geometry.filters});
    if (bias.size() > 0) require_shape("bias", bias, {geometry.outputs});
  });
  if (!plan.kernel) return;
  plan.kernel->set_weights(space, weight);
  if (plan.backward) plan.backward->set_weights(space, weight);
  Index const bytes = geometry.outputs * Index{sizeof(Real<T>)};
  bias.size() == 0 ? zero_bytes(space, plan.bias.data(), bytes)
                   : copy_bytes(space, plan.bias.data(), bias.data(), bytes);
}

template <class T>
void DiscoConv<T>::run(Space const& space, In<T, 4> x, Out<Real<T>, 4> y) {
  Region const region("shardops::disco::run");
  Plan& plan = *plan_;
  plan.mesh.agree([&] {
    require_shape("x", x, disco::as_shape(plan.shards.x));
    require_shape("y", y, disco::as_shape(plan.shards.y));
  });
  disco::Geometry const& geometry = plan.problem.geometry;
  Index const channels = geometry.group_channels();
  Index const points = side(x, 2) * side(x, 3);

  Progress progress(geometry.batch * geometry.channels * side(y, 2));
  if (plan.entry->form == Kernel::simd) space.fence();
  disco::for_each_pass({{0, geometry.slabs()}, {0, channels}}, plan.problem.pass, [&](disco::Pass const& pass) {
    auto const own = view_of(x.data() + pass.first_plane(channels) * points, pass.planes(), points);
    disco::Planes<T> const planes = plan.halo->exchange(space, plan.mesh, own);
    if (plan.kernel) plan.kernel->run(space, plan.operands(pass, planes, y), Workspace(plan.workspace), progress);
  });
  if (plan.backward)
    activate_values<Real<T>>(space, plan.entry->form, plan.problem.options.activation, reshaped(y, y.size()));
}

template <class T>
void DiscoConv<T>::backward(Space const& space, In<T, 4> x, In<T, 4> grad_y, DiscoGradients<T> const& gradients) {
  Region const region("shardops::disco::backward");
  Plan const& plan = *plan_;
  if (!plan.backward) throw InputError("gradients", "backward needs a plan that was made with the option gradients");
  plan.mesh.require_same("which gradients are wanted", wanted_gradients(gradients));
  plan.mesh.agree([&] {
    disco::Geometry const& g = plan.problem.geometry;
    require_shape("x", x, disco::as_shape(plan.shards.x));
    require_shape("grad_y", grad_y, disco::as_shape(plan.shards.y));
    require_gradient_shapes(gradients, shape_of(x), {g.outputs, g.group_channels(), g.filters}, shape_of(grad_y));
  });
  if (plan.entry->form == Kernel::simd) space.fence();
  plan.backward->run(space, x, grad_y, gradients);
}

template <class T>
std::string DiscoConv<T>::algorithm() const {
  return plan_->algorithm;
}

template class DiscoConv<float>;
template class DiscoConv<double>;
template class DiscoConv<bfloat16>;

}  // namespace shardops
