// y is first set to what the sums are added to. A pointwise convolution is then one GEMM, and any other a DenseConv.

#include "shardops/exec/copy.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/nn/device/dense_conv.hpp"
#include "shardops/nn/vae/device/device.hpp"

namespace shardops::vae {

inline void start_sums(Space const& space, In<float, 1> bias, In<float, 2> residual, Out<float, 2> y) {
  for_each(
      space, "shardops::vae::start_sums", grid_of(y), KOKKOS_LAMBDA(Index position, Index c) {
        y(position, c) = side(residual, 0) > 0 ? bias(c) + residual(position, c) : bias(c);
      });
}

inline void activate_sums(Space const& space, Activation activation, Out<float, 1> y) {
  for_each(
      space, "shardops::vae::activate", side(y, 0), KOKKOS_LAMBDA(Index i) { y(i) = activated(activation, y(i)); });
}

template <class T>
class DeviceConvolution final : public Convolution {
 public:
  DeviceConvolution(Kernels const& kernels, ConvProblem const& problem)
      : settings_(kernels.settings),
        problem_(problem),
        inputs_(kernels.padded(problem.inputs)),
        outputs_(kernels.padded(problem.outputs)),
        stencil_(problem.taps * problem.side * problem.side) {
    if (stencil_ > 1) dense_ = {shape_for(problem.frames, problem.rows, problem.columns), settings_.workspace_bytes};
  }

  bool folds() const override { return false; }
  KernelMemory memory() const override {
    return {static_cast<double>(outputs_ * stencil_ * inputs_) * sizeof(T), dense_.workspace_bytes()};
  }

  void set_weights(Space const& space, std::vector<float> const& weight) override {
    std::vector<T> ordered(outputs_ * stencil_ * inputs_, T(0.0F));
    float const* next = weight.data();
    for (Index o = 0; o < problem_.outputs; ++o) {
      for (Index c = 0; c < problem_.inputs; ++c) {
        for (Index k = 0; k < stencil_; ++k) ordered[(o * stencil_ + k) * inputs_ + c] = T(*next++);
      }
    }
    weights_ = to_device(space, "shardops::vae::weights", ordered);
  }

  void run(Space const& space, Canvas const& x, Window const& window, In<float, 1> bias, In<float, 4> residual,
           Out<float, 4> y, Workspace workspace) const override {
    Index const positions = side(y, 0) * side(y, 1) * side(y, 2);
    start_sums(space, bias, reshaped(residual, residual.size() > 0 ? positions : 0, outputs_),
               reshaped(y, positions, outputs_));
    if (stencil_ == 1) {
      multiply_as_set<T>(space, settings_,
                         {{reinterpret_cast<T const*>(x.data), positions, inputs_},
                          Factor::plain,
                          {weights_.data(), outputs_, inputs_},
                          Factor::transposed,
                          {y.data(), positions, outputs_},
                          1,
                          1});
    } else {
      auto const frames =
          view_of(reinterpret_cast<Quad<T> const*>(x.data), 1, window.size(), x.rows, x.columns, inputs_ / 4);
      dense_.run(space, shape_for(side(y, 0), side(y, 1), side(y, 2)), frames, weights_.data(), y.data(), workspace);
    }
    if (problem_.activation != Activation::none) activate_sums(space, problem_.activation, reshaped(y, y.size()));
  }

 private:
  ConvShape shape_for(Index frames, Index rows, Index columns) const {
    ConvShape shape;
    shape.inputs = inputs_;
    shape.outputs = outputs_;
    shape.kernel = {problem_.taps, problem_.side, problem_.side};
    shape.sides = {frames + problem_.taps - 1, rows + problem_.side - 1, columns + problem_.side - 1};
    shape.tf32 = settings_.tf32;
    shape.accumulates = true;
    return shape;
  }

  Settings settings_;
  ConvProblem problem_;
  /// Padded.
  Index inputs_, outputs_;
  Index stencil_;
  nn::DenseConv<T> dense_;
  /// [output, place in the stencil, input]
  Buffer<T> weights_;
};

std::unique_ptr<Convolution> device_convolution(Kernels const& kernels, ConvProblem const& problem) {
  return visit_operand(kernels.settings.operand, [&](auto value) -> std::unique_ptr<Convolution> {
    return std::make_unique<DeviceConvolution<decltype(value)>>(kernels, problem);
  });
}

}  // namespace shardops::vae
