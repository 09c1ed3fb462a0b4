#include "shardops/ops/conv3d/local_conv3d.hpp"

#include <fmt/format.h>

#include "shardops/exec/require.hpp"
#include "shardops/ops/conv3d/local_kernel.hpp"

namespace shardops {

template <class T>
struct LocalConv3d<T>::Impl {
  Shape weight_shape;
  Conv3dOptions options;
  conv3d::LocalKernel<T> local;
};

template <class T>
LocalConv3d<T>::LocalConv3d(Space const& space, Shape const& usual_x_shape, In<T, 5> weight, In<Real<T>, 1> bias,
                            Conv3dOptions const& options) {
  auto const geometry = conv3d::geometry_of(usual_x_shape, shape_of(weight), options);
  conv3d::Problem const problem{geometry, geometry.extent(), element_of<T>(), options};
  impl_ = std::make_unique<Impl>(Impl{shape_of(weight), options, {space, problem}});
  set_weights(space, weight, bias);
  space.fence();
}

template <class T>
void LocalConv3d<T>::set_weights(Space const& space, In<T, 5> weight, In<Real<T>, 1> bias) {
  require_shape("weight", weight, impl_->weight_shape);
  conv3d::require_bias(side(bias, 0), side(weight, 0));
  impl_->local.set_weights(space, weight, bias);
}

template <class T>
LocalConv3d<T>::LocalConv3d(LocalConv3d&& other) noexcept = default;
template <class T>
LocalConv3d<T>& LocalConv3d<T>::operator=(LocalConv3d&& other) noexcept = default;
template <class T>
LocalConv3d<T>::~LocalConv3d() = default;

template <class T>
Index LocalConv3d<T>::scratch_bytes() const {
  return impl_->local.workspace_bytes;
}

template <class T>
void LocalConv3d<T>::run(Space const& space, In<T, 5> x, Out<Real<T>, 5> y, Buffer<char> const& scratch) const {
  if (scratch.size() < scratch_bytes()) {
    throw InputError("scratch",
                     fmt::format("scratch has {} bytes, but {} are needed", scratch.size(), scratch_bytes()));
  }
  run(space, x, y, Workspace(scratch));
}

template <class T>
void LocalConv3d<T>::run(Space const& space, In<T, 5> x, Out<Real<T>, 5> y, Workspace workspace) const {
  auto const geometry = conv3d::geometry_of(shape_of(x), impl_->weight_shape, impl_->options);
  require_contiguous("x", x);
  require_shape("y", y, geometry.output_shape());
  auto const patch = conv3d::patch_of(geometry.extent());
  conv3d::HaloedInput<T> const input{conv3d::subtensor(x.data(), side(x, 1), geometry.input_patch())};
  conv3d::Operands<T> const operands{geometry,
                                     input,
                                     impl_->local.bias.view(),
                                     conv3d::subtensor(y.data(), side(y, 1), patch),
                                     patch,
                                     impl_->local.activation};
  Progress progress(static_cast<Index>(y.size()));
  impl_->local.kernel->run(space, operands, workspace.take_part(scratch_bytes()), progress);
}

template <class T>
std::string LocalConv3d<T>::algorithm() const {
  return impl_->local.algorithm();
}

LocalConv3dMemory local_conv3d_memory(Shape const& usual_x_shape, Shape const& weight_shape, Element operand,
                                      Conv3dOptions const& options) {
  auto const geometry = conv3d::geometry_of(usual_x_shape, weight_shape, options);
  conv3d::Problem const problem{geometry, geometry.extent(), operand, options};
  KernelMemory const memory = conv3d::kernels().choose(problem).memory(problem);
  return {memory.held_bytes + conv3d::real(weight_shape[0] * size_of(real_of(operand))), memory.workspace_bytes};
}

template class LocalConv3d<float>;
template class LocalConv3d<double>;
template class LocalConv3d<bfloat16>;

}  // namespace shardops
