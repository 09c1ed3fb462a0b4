#include "shardops/ops/conv3d/conv3d.hpp"

#include <optional>
#include <utility>

#include "shardops/exec/activation/wanted.hpp"
#include "shardops/ops/conv3d/backward/backward_pass.hpp"

namespace shardops {

template <class T>
struct Conv3d<T>::Impl {
  Impl(Space const& space, Comm const& comm, conv3d::OwnReplica const& replica, Shape own_x_shape,
       Shape own_weight_shape, Conv3dOptions const& options)
      : forward(space, comm, replica, own_x_shape[1], options),
        x_shape(std::move(own_x_shape)),
        weight_shape(std::move(own_weight_shape)),
        output_box(forward.decomposition.output_box(forward.rank)) {
    output_box[0] = replica.samples;
  }

  /// Collective. The channels of x on each rank of the replica, if they may overlap.
  std::vector<Range> held_channels() const {
    conv3d::Decomposition const& decomposition = forward.decomposition;
    Index const first = forward.first_group * decomposition.whole().inputs;
    std::vector<Range> const all = forward.comm.all_gather(Range{first, first + x_shape[1]});
    if (decomposition.partition() != Conv3dPartition::output_channels) return {};
    return {all.begin() + forward.first_rank, all.begin() + forward.first_rank + decomposition.ranks()};
  }

  conv3d::ForwardPass<T> forward;
  Shape x_shape;
  Shape weight_shape;
  Box output_box;
  std::optional<conv3d::BackwardPass<T>> backward;
  /// For a backward pass that needs a y, and is given none.
  Buffer<Real<T>> own_y;
};

template <class T>
Conv3d<T>::Conv3d(Space const& space, Comm const& comm, Conv3dPartition partition, Shape const& x_shape,
                  In<T, 5> weight, In<Real<T>, 1> bias, Conv3dOptions const& options)
    : Conv3d(space, comm, conv3d::replicas_of(comm, partition, x_shape), x_shape, weight, bias, options) {}

template <class T>
Conv3d<T>::Conv3d(Space const& space, Comm const& comm, std::vector<Conv3dReplica> const& replicas,
                  Shape const& x_shape, In<T, 5> weight, In<Real<T>, 1> bias, Conv3dOptions const& options) {
  Region const region("shardops::conv3d::plan");
  Shape const weight_shape = shape_of(weight);
  conv3d::OwnReplica const replica = conv3d::find_own_replica(comm, replicas, x_shape, weight_shape, options);
  comm.agree([&] { impl_ = std::make_unique<Impl>(space, comm, replica, x_shape, weight_shape, options); });
  if (options.gradients) {
    std::vector<Range> const held = impl_->held_channels();
    comm.agree([&] { impl_->backward.emplace(space, impl_->forward, held, conv3d::sums_weights(replicas)); });
  }
  set_weights(space, weight, bias);
  space.fence();
}

template <class T>
void Conv3d<T>::set_weights(Space const& space, In<T, 5> weight, In<Real<T>, 1> bias) {
  Region const region("shardops::conv3d::set_weights");
  conv3d::ForwardPass<T>& plan = impl_->forward;
  bool const has_bias = plan.comm.max(static_cast<Index>(bias.size())) > 0;
  plan.comm.agree([&] {
    require_shape("weight", weight, impl_->weight_shape);
    if (has_bias) require_shape("bias", bias, {impl_->weight_shape[0]});
  });
  // Partial sums get the bias and the activation once, after they are added.
  if (plan.sums) plan.sums->set_bias(space, std::exchange(bias, {}));
  for (auto& [piece, local] : plan.parts) local.set_weights(space, weight, bias, piece.output);
  if (impl_->backward) impl_->backward->set_weights(space, weight);
}

template <class T>
Conv3d<T>::Conv3d(Conv3d&& other) noexcept = default;
template <class T>
Conv3d<T>& Conv3d<T>::operator=(Conv3d&& other) noexcept = default;
template <class T>
Conv3d<T>::~Conv3d() = default;

template <class T>
Box const& Conv3d<T>::output_box() const {
  return impl_->output_box;
}

template <class T>
void Conv3d<T>::run(Space const& space, In<T, 5> x, Out<Real<T>, 5> y) {
  Region const region("shardops::conv3d");
  conv3d::ForwardPass<T> const& plan = impl_->forward;
  conv3d::Decomposition const& decomposition = plan.decomposition;
  plan.comm.agree([&] {
    require_shape("x", x, impl_->x_shape);
    require_shape("y", y, extents(impl_->output_box));
  });
  Progress progress(plan.sums ? volume(decomposition.whole().output_shape()) : volume(impl_->output_box));
  plan.run(space, conv3d::subtensor(x.data(), side(x, 1), decomposition.input_patch(plan.rank)),
           conv3d::subtensor(y.data(), side(y, 1), decomposition.output_patch(plan.rank)),
           decomposition.options().activation, progress);
}

template <class T>
void Conv3d<T>::backward(Space const& space, In<T, 5> x, In<T, 5> grad_y, Conv3dGradients<T> const& gradients) {
  Region const region("shardops::conv3d::backward");
  Impl& plan = *impl_;
  Comm const& comm = plan.forward.comm;
  if (!plan.backward) throw InputError("gradients", "backward needs a plan that was made with gradients = true");
  comm.require_same("which gradients are wanted", wanted_gradients(gradients));
  Conv3dGradients<T> views = gradients;
  comm.agree([&] {
    Shape const y_shape = extents(plan.output_box);
    require_shape("x", x, plan.x_shape);
    require_shape("grad_y", grad_y, y_shape);
    require_gradient_shapes(gradients, plan.x_shape, plan.weight_shape, y_shape);
    if (views.y || plan.forward.decomposition.options().activation == Activation::none) return;
    if (plan.own_y.size() == 0) plan.own_y = {"shardops::conv3d::y", volume(y_shape)};
    views.y = shaped_view<5>(plan.own_y.data(), y_shape);
  });
  plan.backward->run(space, x, grad_y, views);
}

template <class T>
std::string Conv3d<T>::algorithm() const {
  if (impl_->forward.parts.empty()) return "none on this rank";
  std::string const forward = impl_->forward.parts.front().local.algorithm();
  return impl_->backward ? forward + "; weight's gradient " + impl_->backward->algorithm() : forward;
}

template class Conv3d<float>;
template class Conv3d<double>;
template class Conv3d<bfloat16>;

}  // namespace shardops
