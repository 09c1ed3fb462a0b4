#include "shardops/ops/disco/disco_conv.hpp"

#include <fmt/core.h>

#include <cstring>
#include <optional>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/require.hpp"
#include "shardops/ops/disco/device/stage.hpp"
#include "shardops/ops/disco/dist/halo.hpp"
#include "shardops/ops/disco/host/stage.hpp"
#include "shardops/ops/disco/plan/built_psi.hpp"
#include "shardops/ops/disco/plan/model.hpp"

namespace shardops {
namespace disco {

struct PreparedPsi {
  PsiRows rows;
  Workload workload;
};

namespace {

Shape as_shape(std::array<Index, 4> const& sides) { return {sides.begin(), sides.end()}; }

template <class T>
Problem checked_problem(Mesh const& mesh, Split const& split, DiscoShards const& shards, In<T, 3> weight,
                        In<Real<T>, 1> bias, DiscoConvOptions const& options) {
  mesh.require_same("the batch and channels of x and y", {shards.x[0], shards.x[1], shards.y[0], shards.y[1]});
  mesh.require_same("the shape of weight", shape_of(weight));
  mesh.require_same("the shape of bias", shape_of(bias));
  mesh.require_same("the options", {options.groups, options.transpose, static_cast<Index>(options.algorithm),
                                    static_cast<Index>(options.kernel), options.workspace_bytes});
  Problem problem;
  mesh.agree([&] {
    require_contiguous("weight", weight);
    require_contiguous("bias", bias);
    resolve(options.kernel);
    problem = make_problem({shards.x[0], shards.x[1], split.rows.back().end, split.columns.back().end},
                           shape_of(weight), bias.size() == 0 ? Shape() : shape_of(bias), split.out_rows.back().end,
                           split.out_columns.back().end, options);
    if (shards.y[0] != problem.batch || shards.y[1] != problem.outputs) {
      throw InputError("y", fmt::format("y has the shape {}, but x and weight give [{}, {}, H, W]",
                                        to_string(as_shape(shards.y)), problem.batch, problem.outputs));
    }
  });
  return problem;
}

PreparedPsi prepare(Mesh const& mesh, Problem const& problem, Split const& split, DiscoFilter const& filter) {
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
    Outline const outline(problem, filter);
    builder = std::make_shared<PsiBuilder>(problem, filter, *outline.discs(), out_rows);
    means = builder->mean_shares();
    psi = {{outline.discs()->reach(out_rows), outline.traits().cover, {}}, outline.workload()};
  });
  mesh.polar.sum(means.data(), problem.filters);
  psi.rows.taps = [builder, means](Index t) { return builder->taps(t, means); };
  return psi;
}

template <class T>
PreparedPsi prepare(Mesh const& mesh, Problem const& problem, Split const& split, DiscoPsi<T> const& given) {
  Patch const patch = split.patch(mesh.polar.rank(), mesh.azimuth.rank());
  auto count = static_cast<Index>(given.values.size());
  std::vector<Entry> entries;
  mesh.agree([&] {
    if (count > 0 || given.indices.size() > 0) require_shape("psi_indices", given.indices, {3, count});
    auto const values = to_host(Space(), given.values.data(), count);
    entries = read_entries(problem, given.local_latitudes ? patch.rows : Range{0, problem.height},
                           to_host(Space(), given.indices.data(), 3 * count), {values.begin(), values.end()});
  });
  mesh.polar.sum(&count, 1);
  mesh.require_same("in each polar communicator, the number of psi_values", {count});
  entries = mesh.route(split, std::move(entries));
  PreparedPsi psi;
  mesh.agree([&] { psi.rows = gather_rows(problem, patch.out_rows, std::move(entries)); });
  psi.workload = {static_cast<double>(count), false, mesh.azimuth.max(mesh.polar.max(psi.rows.reach.depth)), true};
  return psi;
}

/// In the order that Ingredients gives.
template <class T>
std::vector<T> arranged(Problem const& problem, Schedule const& schedule, In<T, 3> weight) {
  std::vector<T> given = to_host(Space(), weight.data(), static_cast<Index>(weight.size()));
  if (!schedule.weights_first()) return given;
  std::vector<T> swapped;
  swapped.reserve(given.size());
  Index const channels = problem.group_channels();
  for (Index o = 0; o < problem.outputs; ++o) {
    for (Index k = 0; k < problem.filters; ++k) {
      for (Index c = 0; c < channels; ++c) swapped.push_back(given[(o * channels + c) * problem.filters + k]);
    }
  }
  return swapped;
}

}  // namespace
}  // namespace disco

template <class T>
struct DiscoConv<T>::Plan {
  Plan(disco::Mesh ranks, DiscoShards const& own) : mesh(std::move(ranks)), shards(own) {}

  disco::Mesh mesh;
  DiscoShards shards;
  disco::Job job;
  std::optional<disco::Halo<T>> halo;
  /// A rank without output has neither.
  std::optional<disco::HostStage<T>> host;
  std::optional<disco::TeamStage<T>> team;
};

template <class T>
DiscoConv<T>::DiscoConv(Comm const& polar, Comm const& azimuth, DiscoShards const& shards, Psi const& psi,
                        In<T, 3> weight, In<Real<T>, 1> bias, DiscoConvOptions const& options)
    : plan_(std::make_unique<Plan>(disco::Mesh{polar, azimuth}, shards)) {
  using namespace disco;
  Region const region("shardops::disco::plan");
  Mesh const& mesh = plan_->mesh;
  Split const split = mesh.split(shards);
  Problem const problem = checked_problem<T>(mesh, split, shards, weight, bias, options);
  mesh.require_same("whether psi is given", {static_cast<Index>(psi.index())});
  PreparedPsi const prepared = std::visit([&](auto const& form) { return prepare(mesh, problem, split, form); }, psi);
  Reach const& reach = prepared.rows.reach;
  auto const readers = mesh.readers(split, reach);

  Job& job = plan_->job;
  job = {problem, split.patch(polar.rank(), azimuth.rank()), ReachSummary(reach),
         choose_schedule(problem, prepared.workload, polar.size(), azimuth.size(), element_of<T>(), options)};
  HaloPlan halo;
  mesh.agree([&] { halo = plan_halo(problem, split, polar.rank(), azimuth.rank(), reach, readers); });
  job.schedule.pass = largest_pass(problem.slabs(), problem.group_channels(), mesh.min(most_planes(job, halo.sizes)));

  mesh.agree([&] {
    plan_->halo.emplace(halo, job.schedule);
    if (job.idle()) return;
    std::vector<T> const weights = arranged<T>(problem, job.schedule, weight);
    std::vector<Real<T>> biases = to_host(Space(), bias.data(), static_cast<Index>(bias.size()));
    biases.resize(problem.outputs);
    Ingredients<T> const ingredients{job, prepared.rows, halo.arcs, weights, biases};
    if (job.schedule.kernel == Kernel::simd) {
      plan_->host.emplace(ingredients);
    } else {
      plan_->team.emplace(ingredients);
    }
  });
}

template <class T>
DiscoConv<T>::DiscoConv(Comm const& polar, DiscoShards const& shards, Psi const& psi, In<T, 3> weight,
                        In<Real<T>, 1> bias, DiscoConvOptions const& options)
    : DiscoConv(polar, polar.split(polar.rank(), 0), shards, psi, weight, bias, options) {}

template <class T>
DiscoConv<T>::DiscoConv(DiscoConv&& other) noexcept = default;
template <class T>
DiscoConv<T>& DiscoConv<T>::operator=(DiscoConv&& other) noexcept = default;
template <class T>
DiscoConv<T>::~DiscoConv() = default;

template <class T>
void DiscoConv<T>::run(Space const& space, In<T, 4> x, Out<Real<T>, 4> y) {
  Region const region("shardops::disco::run");
  Plan& plan = *plan_;
  plan.mesh.agree([&] {
    require_shape("x", x, disco::as_shape(plan.shards.x));
    require_shape("y", y, disco::as_shape(plan.shards.y));
  });
  disco::Problem const& problem = plan.job.problem;
  Index const channels = problem.group_channels();
  Index const plane_points = plan.shards.x[2] * plan.shards.x[3];
  Progress progress(problem.batch * problem.channels * plan.shards.y[2]);
  if (plan.job.schedule.kernel == Kernel::simd) space.fence();
  disco::for_each_pass({0, problem.slabs()}, channels, plan.job.schedule.pass, [&](disco::Pass const& pass) {
    T const* const first = x.data() + pass.first_plane(channels) * plane_points;
    disco::Planes<T> const planes = plan.halo->exchange(space, plan.mesh, first, pass.planes());
    if (plan.host) plan.host->run(pass, planes, y.data(), progress);
    if (plan.team) plan.team->run(space, pass, planes, y.data(), progress);
  });
}

template <class T>
std::string DiscoConv<T>::algorithm() const {
  disco::Schedule const& schedule = plan_->job.schedule;
  bool const on_host = schedule.kernel == Kernel::simd;
  return fmt::format("{} {} {}", schedule.weights_first() ? "weights_first" : "filters_first",
                     on_host ? "simd" : "team",
                     on_host && disco::is_thin(plan_->job.problem, schedule) ? "thin" : "gemm");
}

template class DiscoConv<float>;
template class DiscoConv<double>;
template class DiscoConv<bfloat16>;

}  // namespace shardops
