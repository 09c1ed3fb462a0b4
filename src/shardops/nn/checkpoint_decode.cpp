#include "shardops/nn/checkpoint_decode.hpp"

#include "shardops/exec/copy.hpp"
#include "shardops/exec/require.hpp"
#include "shardops/nn/vae/strategies/strategy.hpp"
#include "shardops/ops/tiled/checks.hpp"

namespace shardops {

template <class T>
struct CheckpointDecode<T>::State {
  /// Collective. Every rank hands its part round the ring.
  void replicate(Space const& space, void* video) const {
    Index const element = size_of(options.output_type);
    int const ranks = comm.size();
    for (int shift = 0; shift < ranks; ++shift) {
      int const from = (comm.rank() + ranks - shift) % ranks;
      std::vector<Box> const boxes = strategy->part(from);
      if (shift > 0) {
        comm.exchange(space, {Send((comm.rank() + shift) % ranks, own_video.data(), own_video.size())},
                      {Receive(from, their_video.data(), volume(boxes) * element)});
      }
      char const* next = shift > 0 ? their_video.data() : own_video.data();
      for (Box const& box : boxes) {
        copy_box(space, video, whole(strategy->video), next, box, box, element);
        next += volume(box) * element;
      }
    }
  }

  Comm comm;
  Shape z;
  CheckpointDecodeOptions options;
  std::unique_ptr<vae::Strategy> strategy{};
  vae::Strategy::Run run{};
  Buffer<T> own_z{};
  Buffer<char> own_video{}, their_video{};
};

template <class T>
CheckpointDecode<T>::CheckpointDecode(Space const& space, Comm const& comm, std::string const& folder,
                                      Shape const& z_shape, CheckpointDecodeOptions const& options)
    : state_(std::make_unique<State>(State{comm, z_shape, options})) {
  State& state = *state_;
  Shape widths;
  comm.agree([&] {
    auto const model = std::make_shared<vae::Model const>(folder);
    for (vae::Form const& form : model->forms) widths.push_back(form.channels);
    state.strategy = vae::choose_strategy(model, z_shape, options, element_of<T>(), comm.size());
  });
  tiled::require_same_options(comm, z_shape, options, element_of<T>());
  comm.require_same("checkpoint", widths);
  comm.require_same("unscale", Shape{options.unscale});

  comm.agree([&] {
    state.own_z = Buffer<T>("shardops::vae::latents", volume(latent_part(comm.rank())));
    if (!options.replicate) return;
    Index largest = 0;
    for (int rank = 0; rank < comm.size(); ++rank) largest = greater(largest, volume(state.strategy->part(rank)));
    Index const element = size_of(options.output_type);
    state.own_video = Buffer<char>("shardops::vae::own_video", volume(state.strategy->part(comm.rank())) * element);
    state.their_video = Buffer<char>("shardops::vae::their_video", comm.size() > 1 ? largest * element : 0);
  });
  state.run = state.strategy->build(space, comm);
}

template <class T>
CheckpointDecode<T>::CheckpointDecode(CheckpointDecode&& other) noexcept = default;
template <class T>
CheckpointDecode<T>& CheckpointDecode<T>::operator=(CheckpointDecode&& other) noexcept = default;
template <class T>
CheckpointDecode<T>::~CheckpointDecode() = default;

template <class T>
Shape const& CheckpointDecode<T>::video_shape() const {
  return state_->strategy->video;
}

template <class T>
std::vector<Box> CheckpointDecode<T>::part(int rank) const {
  tiled::require_rank(rank, state_->comm.size());
  return state_->options.replicate ? std::vector<Box>{whole(video_shape())} : state_->strategy->part(rank);
}

template <class T>
std::vector<Box> CheckpointDecode<T>::latent_part(int rank) const {
  tiled::require_rank(rank, state_->comm.size());
  return state_->strategy->latent_part(rank);
}

template <class T>
void CheckpointDecode<T>::run(Space const& space, In<T, 5> z, VideoOut const& video) {
  State const& state = *state_;
  state.comm.agree([&] { require_shape("z", z, state.z); });
  T* next = state.own_z.data();
  for (Box const& box : latent_part(state.comm.rank())) {
    copy_box(space, next, box, z.data(), whole(state.z), box, sizeof(T));
    next += volume(box);
  }
  run_on_part(space, view_of(state.own_z), video);
}

template <class T>
void CheckpointDecode<T>::run_on_part(Space const& space, In<T, 1> z_part, VideoOut const& video) {
  Region const region("shardops::checkpoint_decode");
  State const& state = *state_;
  state.comm.agree([&] {
    require_shape("z_part", z_part, {state.own_z.size()});
    tiled::require_video(video, state.options.output_type, part(state.comm.rank()));
  });
  state.run(space, z_part.data(), state.options.replicate ? state.own_video.data() : video.data);
  if (state.options.replicate) state.replicate(space, video.data);
}

template <class T>
std::vector<std::string> CheckpointDecode<T>::warnings() const {
  return state_->strategy->warnings;
}

template <class T>
std::string CheckpointDecode<T>::algorithm() const {
  return state_->strategy->algorithm;
}

template class CheckpointDecode<float>;
template class CheckpointDecode<bfloat16>;

}  // namespace shardops
