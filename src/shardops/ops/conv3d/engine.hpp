#pragma once

#include <optional>

#include "shardops/exec/space.hpp"
#include "shardops/ops/conv3d/plan/method.hpp"

namespace shardops::conv3d {

/// A copy of `count` values in device memory, or zeros if `bias` is null.
template <class R>
Buffer<R> keep_bias(R const* bias, Index count);

/// A set of filters in the form that a Method wants, which computes any patch of outputs on this rank.
template <class T>
class Engine {
 public:
  using R = Real<T>;

  /// `bias` may be null. Neither it nor `weight` is needed afterwards.
  Engine(Geometry const& geometry, Method const& method, T const* weight, R const* bias);

  /// The job has the channels, kernel, stride and dilation that the engine was made for. `progress` advances by one
  /// for each value of y.
  void run(Space const& space, Job<T> const& job, char* scratch, Progress& progress) const;

  Method const& method() const { return method_; }

 private:
  Method method_;
  Buffer<R> bias_;
  std::optional<HostDirect<T>> host_direct_;
  std::optional<HostWinograd<T>> host_winograd_;
  Buffer<T> team_weights_;
  Buffer<R> team_transformed_;
};

}  // namespace shardops::conv3d
