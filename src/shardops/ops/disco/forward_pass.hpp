#pragma once

#include <memory>
#include <optional>

#include "shardops/ops/disco/dist/halo.hpp"
#include "shardops/ops/disco/kernel.hpp"

namespace shardops::disco {

/// What a rank keeps to make y, all of which the backward pass needs too.
template <class T>
struct ForwardPass {
  Mesh mesh;
  Problem problem{};
  Entry const* entry = nullptr;
  std::optional<Halo<T>> halo{};
  /// A rank without output has none.
  std::unique_ptr<DiscoKernel<T>> kernel{};
  Buffer<Real<T>> bias{};
  Buffer<char> workspace{};

  /// For the kernel. `y` is that of all the samples that the pass's slabs count in.
  Operands<T> operands(Pass const& pass, Planes<T> const& x, Out<Real<T>, 4> y) const {
    Geometry const& g = problem.geometry;
    return {pass, x, view_of(bias.data(), g.groups, g.group_outputs()),
            view_of(y.data(), side(y, 0) * g.groups, g.group_outputs(), side(y, 2), side(y, 3))};
  }
};

}  // namespace shardops::disco
