#include "shardops/ops/conv3d/engine.hpp"

#include "shardops/exec/copy.hpp"
#include "shardops/ops/conv3d/device/team.hpp"

namespace shardops::conv3d {

template <class R>
Buffer<R> keep_bias(R const* bias, Index count) {
  Buffer<R> kept("shardops::conv3d::bias", count);
  Space const space;
  if (bias == nullptr) {
    zero_bytes(space, kept.data(), count * Index{sizeof(R)});
  } else {
    copy_bytes(space, kept.data(), bias, count * Index{sizeof(R)});
  }
  space.fence();
  return kept;
}

template <class T>
Engine<T>::Engine(Geometry const& geometry, Method const& method, T const* weight, R const* bias)
    : method_(method), bias_(keep_bias(bias, geometry.groups * geometry.outputs)) {
  if (method.form == Form::host_direct || method.form == Form::host_winograd) {
    host_direct_.emplace(geometry, method.direct, weight);
    if (method.form == Form::host_winograd) host_winograd_.emplace(geometry, method.winograd, weight);
    return;
  }
  Space const space;
  team_weights_ = {"shardops::conv3d::weights", geometry.weights()};
  copy_bytes(space, team_weights_.data(), weight, geometry.weights() * Index{sizeof(T)});
  if (method.form == Form::team_winograd) {
    team_transformed_ = {"shardops::conv3d::winograd_weights", geometry.weights() / 9 * tile_points};
    team_transform_weights(space, geometry, weight, team_transformed_.data());
  }
  space.fence();
}

template <class T>
void Engine<T>::run(Space const& space, Job<T> const& job, char* scratch, Progress& progress) const {
  if (host_direct_ && host_winograd_) return host_winograd_->run(job, bias_.data(), *host_direct_, scratch, progress);
  if (host_direct_) {
    Crew const crew{true, scratch, method_.direct.worker_bytes};
    return host_direct_->run(job, {0, job.geometry.groups}, bias_.data(), crew, progress);
  }
  Tiling const tiling(job.patch, method_.team_extent);
  Job<T> piece = job;
  for (Index i = 0; i < tiling.count(); ++i) {
    piece.patch = tiling[i];
    if (method_.form == Form::team_stencil) {
      team_stencil(space, piece, team_weights_.data(), bias_.data());
    } else if (method_.form == Form::team_unfolded) {
      team_unfolded(space, piece, team_weights_.data(), bias_.data(), scratch);
    } else {
      team_winograd(space, piece, team_weights_.data(), team_transformed_.data(), bias_.data(), scratch);
    }
    progress.advance(piece.patch.size() * bias_.size());
  }
}

template Buffer<float> keep_bias(float const*, Index);
template Buffer<double> keep_bias(double const*, Index);
template class Engine<float>;
template class Engine<double>;
template class Engine<bfloat16>;

}  // namespace shardops::conv3d
