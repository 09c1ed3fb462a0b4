#include "shardops/ops/conv3d/local_conv3d.hpp"

#include <fmt/core.h>

#include "shardops/exec/require.hpp"
#include "shardops/ops/conv3d/engine.hpp"

namespace shardops {

template <class T>
struct LocalConv3d<T>::Impl {
  Shape weight_shape;
  Conv3dOptions options;
  conv3d::Engine<T> engine;
};

template <class T>
LocalConv3d<T>::LocalConv3d(Shape const& usual_x_shape, In<T, 5> weight, In<Real<T>, 1> bias,
                            Conv3dOptions const& options) {
  Shape const weight_shape = shape_of(weight);
  auto const geometry = conv3d::geometry_of(usual_x_shape, weight_shape, options);
  require_contiguous("weight", weight);
  conv3d::require_bias(static_cast<Index>(bias.size()), weight_shape[0]);
  auto const method = conv3d::choose_method(geometry, geometry.extent(), element_of<T>(), options);
  impl_ = std::make_unique<Impl>(
      Impl{weight_shape, options, {geometry, method, weight.data(), bias.size() > 0 ? bias.data() : nullptr}});
}

template <class T>
LocalConv3d<T>::LocalConv3d(LocalConv3d&& other) noexcept = default;
template <class T>
LocalConv3d<T>& LocalConv3d<T>::operator=(LocalConv3d&& other) noexcept = default;
template <class T>
LocalConv3d<T>::~LocalConv3d() = default;

template <class T>
Index LocalConv3d<T>::scratch_bytes() const {
  return impl_->engine.method().scratch_bytes;
}

template <class T>
void LocalConv3d<T>::run(Space const& space, In<T, 5> x, Out<Real<T>, 5> y, Buffer<char> const& scratch) const {
  auto const geometry = conv3d::geometry_of(shape_of(x), impl_->weight_shape, impl_->options);
  require_contiguous("x", x);
  require_shape("y", y, geometry.output_shape());
  if (scratch.size() < scratch_bytes()) {
    throw InputError("scratch",
                     fmt::format("scratch has {} bytes, but {} are needed", scratch.size(), scratch_bytes()));
  }
  auto const patch = conv3d::patch_of(geometry.extent());
  conv3d::Job<T> const job{geometry,
                           {conv3d::block_of(x.data(), geometry.groups * geometry.inputs, geometry.input_patch())},
                           conv3d::block_of(y.data(), geometry.groups * geometry.outputs, patch),
                           patch};
  Progress progress(static_cast<Index>(y.size()));
  impl_->engine.run(space, job, scratch.data(), progress);
}

template <class T>
std::string LocalConv3d<T>::algorithm() const {
  return impl_->engine.method().name();
}

LocalConv3dMemory local_conv3d_memory(Shape const& usual_x_shape, Shape const& weight_shape, Element operand,
                                      Conv3dOptions const& options) {
  auto const geometry = conv3d::geometry_of(usual_x_shape, weight_shape, options);
  auto const method = conv3d::choose_method(geometry, geometry.extent(), operand, options);
  return {method.plan_bytes, method.scratch_bytes};
}

template class LocalConv3d<float>;
template class LocalConv3d<double>;
template class LocalConv3d<bfloat16>;

}  // namespace shardops
