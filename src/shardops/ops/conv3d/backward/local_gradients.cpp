#include "shardops/ops/conv3d/backward/local_gradients.hpp"

namespace shardops::conv3d {
namespace {

Index values_made(Problem const& problem) {
  if (problem.options.activation == Activation::none) return 0;
  return problem.geometry.groups * problem.geometry.outputs * patch_of(problem.extent).size();
}

Problem weight_problem(Problem const& forward) {
  Problem problem = forward;
  if (forward.options.activation != Activation::none) problem.options.workspace_bytes -= forward.workspace_limit();
  problem.extent = shrink(forward.extent, [&](Extent const& piece) {
    problem.extent = piece;
    return values_made(problem) <= forward.workspace_limit() / 2 / size_of(forward.operand);
  });
  return with_usable_kernel(weight_gradient::kernels(), problem, forward);
}

}  // namespace

KernelMemory local_gradients_memory(Problem const& forward, bool adds) {
  Problem const problem = weight_problem(forward);
  KernelMemory const of_weight = weight_gradient::kernels().choose(problem).memory(problem);
  KernelMemory const of_input = InputGradientLayout(forward, adds).memory();
  Index const workspace_bytes = Workspace::bytes_for([&](Workspace& workspace) {
    workspace.take<char>(values_made(problem), size_of(problem.operand));
    workspace.take_part(of_weight.workspace_bytes);
  });
  return {of_input.held_bytes + of_weight.held_bytes, greater(of_input.workspace_bytes, workspace_bytes)};
}

template <class T>
LocalGradients<T>::LocalGradients(Space const& space, Problem const& forward, bool adds)
    : input(space, forward, adds),
      problem_(weight_problem(forward)),
      entry_(&weight_gradient::kernels().choose(problem_)),
      kernel_(entry_->make<T>(space, problem_)) {}

template <class T>
void LocalGradients<T>::add_weight_terms(Space const& space, Operands<T> operands, OutputGradient<T> const& gradient,
                                         Out<double, 2> totals, Workspace workspace) const {
  T* const room = workspace.take<T>(values_made(problem_)).data();
  Tiling const pieces(operands.patch, problem_.extent);
  for (Index i = 0; i < pieces.count(); ++i) {
    operands.patch = pieces[i];
    kernel_->add(space, {operands, gradient.on(space, operands.patch, room)}, totals, workspace);
  }
}

template class LocalGradients<float>;
template class LocalGradients<double>;
template class LocalGradients<bfloat16>;

}  // namespace shardops::conv3d
