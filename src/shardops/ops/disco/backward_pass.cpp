#include "shardops/ops/disco/backward_pass.hpp"

#include "shardops/exec/copy.hpp"
#include "shardops/ops/disco/device/copies.hpp"
#include "shardops/ops/disco/plan/passes.hpp"

namespace shardops::disco {

/// Converts weights, and if `swaps` exchanges the inputs and outputs of each group. `to` is [groups, rows, columns, K].
template <class From, class To>
void convert_weights(Space const& space, From const* from, Out<To, 4> to, bool swaps) {
  auto const source = view_of(from, side(to, 0), side(to, swaps ? 2 : 1), side(to, swaps ? 1 : 2), side(to, 3));
  for_each(
      space, "shardops::disco::convert_weights", grid_of(to), KOKKOS_LAMBDA(Index group, Index i, Index j, Index k) {
        to(group, i, j, k) = static_cast<To>(swaps ? source(group, j, i, k) : source(group, i, j, k));
      });
}

template <class T>
BackwardPass<T>::BackwardPass(Space const& space, ForwardPass<T> const& forward, PsiRows const& psi,
                              HaloPlan const& halo)
    : forward_(forward),
      geometry_(forward.problem.geometry),
      no_bias_("shardops::disco::no_bias", geometry_.channels),
      zeros_("shardops::disco::zeros", geometry_.out_width),
      halo_gradients_("shardops::disco::halo_gradients", forward.problem.pass.planes() * halo.sizes.received),
      block_gradient_("shardops::disco::block_gradient", halo_gradients_.size()),
      block_x_("shardops::disco::block", halo_gradients_.size()),
      polar_(space, halo.polar, forward.problem.pass.planes()),
      azimuth_(space, halo.azimuth, forward.problem.pass.planes()),
      before_("shardops::disco::before",
              forward.problem.pass.slabs.size() / geometry_.groups * activated_values(forward.problem)),
      rounded_("shardops::disco::rounded", std::is_same_v<T, R> ? 0 : before_.size()),
      weight_totals_("shardops::disco::weight_totals", geometry_.weights()),
      bias_totals_(geometry_.outputs),
      polar_sum_(geometry_.weights(), forward.mesh.polar.size()),
      azimuth_sum_(geometry_.weights(), forward.mesh.azimuth.size()) {
  zero_bytes(space, no_bias_.data(), no_bias_.size() * Index{sizeof(R)});
  zero_bytes(space, zeros_.data(), zeros_.size() * Index{sizeof(T)});
  Problem const adjoint = adjoint_problem(forward.problem, forward.entry->form);
  blocks_find_weights_ = adjoint.weight_gradient;
  algorithm_ = std::string("x's gradient ") + kernels().choose(adjoint).name;
  Problem const for_weights = weight_gradient_problem(forward.problem, forward.entry->form);
  Entry const& entry = kernels().choose(for_weights);
  algorithm_ += blocks_find_weights_ ? ", with the weight's" : std::string("; weight's gradient ") + entry.name;
  if (forward.problem.idle()) return;
  make_blocks(space, adjoint, psi, halo);
  if (blocks_find_weights_) return;
  weight_kernel_ = entry.make<T>(space, for_weights);
  weight_kernel_->set_psi(space, psi, halo.arcs);
  workspace_bytes_ = greater(workspace_bytes_, entry.memory(for_weights).workspace_bytes);
}

template <class T>
void BackwardPass<T>::make_blocks(Space const& space, Problem const& adjoint, PsiRows const& psi,
                                  HaloPlan const& halo) {
  Entry const& entry = kernels().choose(adjoint);
  AdjointPsi const by_input(forward_.problem, psi);
  std::vector<AdjointBlock> const blocks = adjoint_blocks(forward_.problem.patch, halo);
  workspace_bytes_ = geometry_.weights() * Index{sizeof(T)};
  for (AdjointBlock const& block : blocks) {
    auto const rows = static_cast<Index>(block.rows.size());
    Problem problem =
        block_problem(adjoint, forward_.problem, rows, block.columns, block.kind == AdjointBlock::Kind::own);
    problem.shares_weights = !blocks_.empty();
    PsiRows const taps = by_input.rows_of(block, problem.geometry);
    problem.reach = ReachSummary(taps.reach);
    std::unique_ptr<DiscoKernel<T>> kernel = entry.make<T>(space, problem);
    kernel->set_psi(space, taps, by_input.arcs_of(block, problem.geometry, taps.reach));
    if (problem.shares_weights) kernel->share_weights(*blocks_[0].kernel);
    blocks_.push_back({block.kind, rows, block.columns.size(),
                       to_device(space, "shardops::disco::block_runs", block.runs), std::move(kernel)});
    workspace_bytes_ = greater(workspace_bytes_, entry.memory(problem).workspace_bytes);
  }
}

template <class T>
void BackwardPass<T>::set_weights(Space const& space, In<T, 3> weight) {
  if (blocks_.empty()) return;
  Geometry const& g = geometry_;
  auto const swapped =
      Workspace(forward_.workspace).take<T>(g.groups, g.group_channels(), g.group_outputs(), g.filters);
  convert_weights<T, T>(space, weight.data(), swapped, true);
  blocks_[0].kernel->set_weights(space, reshaped(swapped, g.channels, g.group_outputs(), g.filters));
}

template <class T>
void BackwardPass<T>::run(Space const& space, In<T, 4> x, In<T, 4> grad_y, DiscoGradients<T> const& wanted) const {
  Geometry const& g = geometry_;
  Index const points = side(x, 2) * side(x, 3), outputs = g.outputs * side(grad_y, 2) * side(grad_y, 3);
  bool const runs_forward = wanted.y || forward_.problem.options.activation != Activation::none;
  Index work = g.channels * side(grad_y, 2) * ((runs_forward ? 1 : 0) + (weight_kernel_ && wanted.weight ? 1 : 0));
  for (Block const& block : blocks_)
    work += wanted.x || (wanted.weight && blocks_find_weights_) ? g.outputs * block.rows : 0;
  Progress progress(g.batch * work);
  zero_bytes(space, weight_totals_.data(), weight_totals_.size() * Index{sizeof(double)});
  bias_totals_.clear(space);
  for_each_piece({0, g.batch}, forward_.problem.pass.slabs.size() / g.groups, [&](Range some) {
    Index const first = some.begin * g.channels * points, planes = some.size() * g.channels;
    Samples samples{
        space,
        some.size(),
        {view_of(x.data() + first, planes, points), {}},
        view_of(grad_y.data() + some.begin * outputs, some.size(), g.outputs, side(grad_y, 2), side(grad_y, 3)),
        view_of(wanted.x ? wanted.x->data() + first : nullptr, planes, points),
        wanted,
        progress};
    if (runs_forward || wanted.weight) samples.x = forward_.halo->exchange(space, forward_.mesh, samples.x.own);
    if (forward_.kernel) run_forward(samples, wanted.y ? wanted.y->data() + some.begin * outputs : nullptr);
    add_gradients(samples);
  });
  store_parameters(space, wanted);
}

template <class T>
Pass BackwardPass<T>::pass_of(Samples const& samples, Index channels) const {
  return {{0, samples.count * geometry_.groups}, {0, channels}};
}

template <class T>
void BackwardPass<T>::run_forward(Samples& samples, R* y) const {
  Activation const activation = forward_.problem.options.activation;
  Kernel const form = forward_.entry->form;
  In<T, 4> const grad_y = samples.grad_y;
  Shape const shape = shape_of(grad_y), frames{shape[0], shape[1], 1, shape[2], shape[3]};
  R* const before = y != nullptr ? y : before_.data();
  if (y != nullptr || activation != Activation::none) {
    forward_.kernel->run(
        samples.space,
        forward_.operands(pass_of(samples, geometry_.group_channels()), samples.x, shaped_view<4>(before, shape)),
        Workspace(forward_.workspace), samples.progress);
  }
  if (samples.wanted.bias) {
    bias_totals_.add(samples.space, form, activation, shaped_view<5>(before, frames),
                     shaped_view<5>(grad_y.data(), frames));
  }
  if (activation == Activation::none) return;
  T* undone = rounded_.data();
  if constexpr (std::is_same_v<T, R>) undone = before_.data();
  undo_activation<T>(samples.space, form, activation, shaped_view<5>(before, frames),
                     shaped_view<5>(grad_y.data(), frames), shaped_view<5>(undone, frames));
  samples.grad_y = shaped_view<4>(undone, shape);
  if (y != nullptr) activate_values<R>(samples.space, form, activation, view_of(y, grad_y.size()));
}

/// The halos of the azimuth ranks come first, as part of what they get is for rows that they return in turn.
template <class T>
void BackwardPass<T>::add_gradients(Samples const& samples) const {
  using Kind = AdjointBlock::Kind;
  Space const& space = samples.space;
  Index const planes = side(samples.grad_x, 0);
  bool const returns = samples.wanted.x.has_value();
  if (returns && !forward_.kernel) {
    zero_bytes(space, samples.grad_x.data(), static_cast<Index>(samples.grad_x.size() * sizeof(R)));
    zero_bytes(space, halo_gradients_.data(), halo_gradients_.size() * Index{sizeof(R)});
  }
  run_blocks(samples, Kind::arcs);
  Transfer transfer;
  if (returns) transfer = azimuth_.start(space, forward_.mesh.azimuth, view_of(halo_gradients_), planes);
  run_blocks(samples, Kind::rows);
  if (weight_kernel_ && samples.wanted.weight) {
    Operands<T> operands = forward_.operands(pass_of(samples, geometry_.group_channels()), samples.x,
                                             shaped_view<4>(static_cast<R*>(nullptr), shape_of(samples.grad_y)));
    operands.cotangent = shaped_view<4>(samples.grad_y.data(), shape_of(operands.y));
    operands.weight_totals = view_of(weight_totals_, geometry_.outputs, geometry_.group_channels() * geometry_.filters);
    weight_kernel_->run(space, operands, Workspace(forward_.workspace), samples.progress);
  }
  if (returns) {
    transfer.wait();
    azimuth_.add_to_halos(space, view_of(halo_gradients_), planes);
    transfer = polar_.start(space, forward_.mesh.polar, view_of(halo_gradients_), planes);
  }
  run_blocks(samples, Kind::own);
  if (!returns) return;
  transfer.wait();
  azimuth_.add_to_own(space, samples.grad_x);
  polar_.add_to_own(space, samples.grad_x);
}

template <class T>
void BackwardPass<T>::run_blocks(Samples const& samples, AdjointBlock::Kind kind) const {
  Geometry const& g = geometry_;
  bool const finds_x = samples.wanted.x.has_value(), finds_weights = blocks_find_weights_ && samples.wanted.weight;
  bool const is_own = kind == AdjointBlock::Kind::own;
  Index const planes = side(samples.grad_x, 0);
  Planes<T> const grad_y{
      reshaped(samples.grad_y, samples.count * g.outputs, side(samples.grad_y, 2) * side(samples.grad_y, 3)),
      view_of(zeros_)};
  for (Block const& block : blocks_) {
    if (block.kind != kind || !(finds_x || finds_weights)) continue;
    Shape const shape{samples.count * g.groups, g.group_channels(), block.rows, block.columns};
    R* const result = is_own ? samples.grad_x.data() : block_gradient_.data();
    Operands<T> operands{pass_of(samples, g.group_outputs()), grad_y, view_of(no_bias_, g.groups, g.group_channels()),
                         shaped_view<4>(finds_x ? result : nullptr, shape)};
    if (finds_weights) {
      if (!is_own) copy_runs<T>(samples.space, view_of(block.runs), samples.x, {0, planes}, view_of(block_x_));
      operands.cotangent = shaped_view<4>(is_own ? samples.x.own.data() : block_x_.data(), shape);
      operands.weight_totals = view_of(weight_totals_, g.channels, g.group_outputs() * g.filters);
    }
    block.kernel->run(samples.space, operands, Workspace(forward_.workspace), samples.progress);
    if (finds_x && !is_own) {
      return_runs<R>(samples.space, view_of(block.runs), view_of(block_gradient_), planes, view_of(halo_gradients_),
                     false);
    }
  }
}

template <class T>
void BackwardPass<T>::store_parameters(Space const& space, DiscoGradients<T> const& wanted) const {
  Geometry const& g = geometry_;
  Mesh const& mesh = forward_.mesh;
  auto const sum = [&](Out<R, 1> values) {
    if (!wanted.sum_over_ranks) return;
    polar_sum_.run(space, mesh.polar, Range{0, mesh.polar.size()}, values, [&](Out<R, 1> share) {
      azimuth_sum_.run(space, mesh.azimuth, Range{0, mesh.azimuth.size()}, share);
    });
  };
  if (wanted.weight) {
    convert_weights<double, R>(space, weight_totals_.data(),
                               reshaped(*wanted.weight, g.groups, g.group_outputs(), g.group_channels(), g.filters),
                               blocks_find_weights_);
    sum(reshaped(*wanted.weight, g.weights()));
  }
  if (wanted.bias) {
    bias_totals_.store(space, *wanted.bias);
    sum(*wanted.bias);
  }
}

template class BackwardPass<float>;
template class BackwardPass<double>;
template class BackwardPass<bfloat16>;

}  // namespace shardops::disco
