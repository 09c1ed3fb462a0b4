#include "shardops/nn/layers.hpp"

#include <fmt/format.h>

#include "shardops/core/error.hpp"
#include "shardops/nn/fusion.hpp"
#include "shardops/nn/kernels.hpp"

namespace shardops::nn {
namespace {

/// Room for a convolution's input in the operands' type, where that is not the type that it comes in.
template <class T>
Out<T, 1> take_rounded(Workspace& workspace, Index count) {
  return workspace.take<T>(std::is_same_v<T, Real<T>> ? 0 : count);
}

Out<simd::Moments, 2> take_moments(Workspace& workspace, Shape const& x, Index groups) {
  return workspace.take<simd::Moments>(x[0] * groups,
                                       ceil_div(x[1] / groups * x[2] * x[3] * x[4], values_per_chunk) + 1);
}

}  // namespace

template <class T>
Shape Conv3d<T>::output_shape(Shapes const& x) const {
  return conv3d_output_shape(x[0], shape_of(weight_), options_);
}

template <class T>
LayerMemory Conv3d<T>::memory(Shapes const& largest) const {
  LocalConv3dMemory const needs = local_conv3d_memory(largest[0], shape_of(weight_), element_of<T>(), options_);
  return {needs.plan_bytes, Workspace::bytes_for([&](Workspace& workspace) {
            take_rounded<T>(workspace, volume(largest[0]));
            workspace.take_part(needs.scratch_bytes);
          })};
}

template <class T>
double Conv3d<T>::flops(Shapes const& x) const {
  Index const taps = volume(shape_of(weight_)) / side(weight_, 0);
  return 2 * static_cast<double>(taps) * static_cast<double>(volume(output_shape(x)));
}

template <class T>
void Conv3d<T>::prepare(Space const& space, Shapes const& largest) {
  plan_.emplace(space, largest[0], weight_, bias_, options_);
}

template <class T>
void Conv3d<T>::run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace workspace) const {
  if (!plan_) throw InputError("a Conv3d is run before it is prepared");
  if constexpr (std::is_same_v<T, Real<T>>) {
    plan_->run(space, x[0], y, workspace);
  } else {
    Out<T, 1> const rounded = take_rounded<T>(workspace, static_cast<Index>(x[0].size()));
    kernels_of<T>(options_.kernel).narrow(space, flat(x[0]), rounded);
    plan_->run(space, shaped_view<5>(rounded.data(), shape_of(x[0])), y, workspace);
  }
}

template <class T>
bool Conv3d<T>::joins(Fusion<T>& fusion) const {
  return resolve(options_.kernel) == Kernel::team && fusion.convolve({weight_, bias_, options_});
}

template <class T>
Shape GroupNorm<T>::output_shape(Shapes const& x) const {
  Index const channels = x[0][1];
  auto const refuse = [&](char const* key, std::string const& fault) {
    throw InputError(this->path(key), this->path(key) + fault);
  };
  for (auto const& [key, size] : {std::pair("weight", side(weight_, 0)), std::pair("bias", side(bias_, 0))}) {
    if (size != 0 && size != channels) {
      refuse(key, fmt::format(" has {} values, but the layer has {} channels", size, channels));
    }
  }
  if (groups_ < 1 || channels % groups_ != 0) {
    refuse("groups", fmt::format(" = {} does not divide the layer's {} channels", groups_, channels));
  }
  if (!(eps_ >= 0)) refuse("eps", fmt::format(" = {} must be at least 0", eps_));
  return x[0];
}

template <class T>
LayerMemory GroupNorm<T>::memory(Shapes const& largest) const {
  return {0, Workspace::bytes_for([&](Workspace& workspace) { take_moments(workspace, largest[0], groups_); })};
}

template <class T>
std::unique_ptr<Layer<T>> GroupNorm<T>::fused_with(Layer<T> const& next) const {
  if (then_silu_ || dynamic_cast<Silu<T> const*>(&next) == nullptr) return nullptr;
  auto both = std::make_unique<GroupNorm>(*this);
  both->then_silu_ = true;
  return both;
}

template <class T>
void GroupNorm<T>::run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace workspace) const {
  Shape const shape = shape_of(y);
  Index const channels = shape[1] / groups_;
  auto const by_group = [&](auto const& view) {
    return reshaped(view, shape[0] * groups_, channels, shape[2] * shape[3] * shape[4]);
  };
  auto const by_channel = [&](auto const& view) { return reshaped(view, view.size() > 0 ? groups_ : 0, channels); };
  NormOperands<T> const norm{by_group(x[0]),
                             by_group(y),
                             by_channel(weight_),
                             by_channel(bias_),
                             eps_,
                             then_silu_,
                             take_moments(workspace, shape, groups_)};
  kernels_of<T>(kernel_).group_norm(space, norm);
}

template <class T>
bool GroupNorm<T>::joins(Fusion<T>& fusion) const {
  return !then_silu_ && resolve(kernel_) == Kernel::team && fusion.normalize({groups_, eps_, weight_, bias_});
}

template <class T>
void Silu<T>::run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace /*workspace*/) const {
  kernels_of<T>(kernel_).silu(space, flat(x[0]), flat(y));
}

template <class T>
bool Silu<T>::joins(Fusion<T>& fusion) const {
  return resolve(kernel_) == Kernel::team && fusion.silu();
}

template <class T>
Shape Upsample<T>::output_shape(Shapes const& x) const {
  Shape shape = x[0];
  for (int axis = 0; axis < 3; ++axis) {
    if (factor_[axis] < 1) {
      throw InputError(this->path("factor"), fmt::format("{} = {} is below 1", this->path("factor"), factor_[axis]));
    }
    shape[2 + axis] = checked_product(shape[2 + axis], factor_[axis]);
  }
  return shape;
}

template <class T>
void Upsample<T>::run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace /*workspace*/) const {
  auto const frames = [](auto const& view) {
    return reshaped(view, side(view, 0) * side(view, 1) * side(view, 2), side(view, 3), side(view, 4));
  };
  kernels_of<T>(kernel_).upsample(space, frames(x[0]), factor_, frames(y));
}

template <class T>
bool Upsample<T>::joins(Fusion<T>& fusion) const {
  return resolve(kernel_) == Kernel::team && fusion.upsample(factor_);
}

template <class T>
Shape Add<T>::output_shape(Shapes const& x) const {
  if (x[1] == x[0]) return x[0];
  throw InputError(this->path("other"), fmt::format("{} has the shape {}, but the layer's input has {}",
                                                    this->path("other"), to_string(x[1]), to_string(x[0])));
}

template <class T>
void Add<T>::run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace /*workspace*/) const {
  kernels_of<T>(kernel_).add(space, flat(x[0]), flat(x[1]), flat(y));
}

template <class T>
bool Add<T>::joins(Fusion<T>& fusion) const {
  return resolve(kernel_) == Kernel::team && fusion.add();
}

#define SHARDOPS_LAYERS_FOR(T) \
  template class Conv3d<T>;    \
  template class GroupNorm<T>; \
  template class Silu<T>;      \
  template class Upsample<T>;  \
  template class Add<T>
SHARDOPS_LAYERS_FOR(float);
SHARDOPS_LAYERS_FOR(double);
SHARDOPS_LAYERS_FOR(bfloat16);

}  // namespace shardops::nn
