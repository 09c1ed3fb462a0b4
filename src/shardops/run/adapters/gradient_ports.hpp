#pragma once

// What conv3d and disco_conv share when a step has grad_y.

#include <optional>

#include "shardops/run/adapter.hpp"

namespace shardops::run {

deck::Key grad_y_key();

/// Adds grad_y, which lies as the first output does, and the gradients of the inputs x, weight and bias. Each of those
/// lies as its input does, but only within `owned(name, rank)`, which no two ranks have in common. Throws InputError
/// unless grad_y has the output's shape.
void add_gradient_ports(Blueprint& blueprint, deck::Keys const& keys, StepContext& context,
                        std::vector<std::string> const& axes,
                        std::function<Box(std::string const& name, int rank)> const& owned);

/// What a rank's GradientShards allocate.
double gradient_shards_bytes(std::vector<Port> const& inputs, std::vector<Port> const& outputs, int rank);

/// Memory for the gradients of all that a rank holds of the inputs, of which the outputs may have only a part.
class GradientShards {
 public:
  GradientShards(Shards const& inputs, Shards const& outputs);

  /// None for an input that the step does not have.
  template <class R, int Rank>
  std::optional<Out<R, Rank>> view(std::string const& name, Shape const& shape) const {
    return shards_.has(name) ? std::optional(shaped_view<Rank>(shards_[name].data<R>(), shape)) : std::nullopt;
  }

  /// Copies those parts to the outputs.
  void deliver(Space const& space) const;

 private:
  Shards shards_;
  std::vector<std::pair<Shard, Shard>> copies_;
};

}  // namespace shardops::run
