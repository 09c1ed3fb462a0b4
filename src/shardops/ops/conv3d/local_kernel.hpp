#pragma once

// What Conv3d and LocalConv3d keep for a convolution within one rank.

#include <algorithm>

#include "shardops/exec/copy.hpp"
#include "shardops/ops/conv3d/kernel.hpp"

namespace shardops::conv3d {

/// `problem`, with options that choose from `list` a kernel of the form that `forward` gets: the one that they name, if
/// that applies.
template <class List>
Problem with_usable_kernel(List const& list, Problem problem, Problem const& forward) {
  std::string const name = problem.options.kernel_name;
  if (name.empty()) return problem;
  problem.options.kernel = kernels().choose(forward).form;
  std::vector<std::string> const usable = list.names(problem);
  if (std::count(usable.begin(), usable.end(), name) == 0) problem.options.kernel_name = {};
  return problem;
}

template <class R>
class Bias {
 public:
  explicit Bias(Index channels) : values_("shardops::conv3d::bias", channels) {}

  /// Takes the values from `first` on, or zeros if `bias` is empty.
  void set(Space const& space, In<R, 1> bias, Index first) const {
    Index const bytes = values_.size() * Index{sizeof(R)};
    if (bias.size() == 0) return zero_bytes(space, values_.data(), bytes);
    copy_bytes(space, values_.data(), bias.data() + first, bytes);
  }

  In<R, 1> view() const { return view_of(values_); }

 private:
  Buffer<R> values_;
};

/// The kernel that is chosen for a problem, and the bias and the activation that it applies.
template <class T>
struct LocalKernel {
  using R = Real<T>;

  LocalKernel(Space const& space, Problem const& problem)
      : entry(&kernels().choose(problem)),
        kernel(entry->make<T>(space, problem)),
        workspace_bytes(entry->memory(problem).workspace_bytes),
        bias(problem.geometry.groups * problem.geometry.outputs),
        activation(problem.options.activation) {}

  /// Takes its own output channels, which begin at `first`.
  void set_weights(Space const& space, In<T, 5> all_weights, In<R, 1> all_biases, Index first = 0) {
    Shape shape = shape_of(all_weights);
    shape[0] = side(bias.view(), 0);
    kernel->set_weights(space, shaped_view<5>(all_weights.data() + first * (volume(shape) / shape[0]), shape));
    bias.set(space, all_biases, first);
  }

  std::string algorithm() const { return entry->describe(*kernel); }

  Entry const* entry;
  std::unique_ptr<Conv3dKernel<T>> kernel;
  Index workspace_bytes;
  Bias<R> bias;
  Activation activation;
};

}  // namespace shardops::conv3d
