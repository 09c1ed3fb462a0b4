#include "shardops/ops/tiled/tiled_decode.hpp"

#include <optional>
#include <utility>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/require.hpp"
#include "shardops/ops/tiled/arithmetic.hpp"
#include "shardops/ops/tiled/checks.hpp"
#include "shardops/ops/tiled/dist/strip_exchange.hpp"

namespace shardops {
namespace {

/// Where `box` lies in the memory of a rank that holds the boxes `part`.
tiled::Video box_of(VideoOut const& video, std::vector<Box> const& part, Box const& box) {
  Index first = 0;
  auto held = part.begin();
  for (; intersect(*held, box) != box; ++held) first += volume(*held);
  auto const inset = [&](int axis) {
    return span({box[axis].begin - (*held)[axis].begin, box[axis].end - (*held)[axis].begin});
  };
  return tiled::visit_video_type(video.element, [&](auto value) {
    using Value = decltype(value);
    auto const all = shaped_view<5>(static_cast<Value*>(video.data) + first, extents(*held));
    return tiled::Video(std::in_place_type<Strided<Value, 5>>,
                        Kokkos::subview(all, inset(0), inset(1), inset(2), inset(3), inset(4)));
  });
}

}  // namespace

template <class T>
struct TiledDecode<T>::State {
  State(Comm ranks, tiled::Tiling tiles) : comm(std::move(ranks)), tiling(std::move(tiles)) {}

  /// Collective. `latents` checks the caller's z, and may throw on this rank alone.
  void run(Space const& space, FunctionRef<std::vector<tiled::Latents<T>>()> latents, VideoOut const& video);
  std::vector<Box> part(int rank) const { return exchange ? exchange->split().part(rank) : trilinear->part(rank); }

  Comm comm;
  tiled::Tiling tiling;
  /// The first without a decoder, and the second with one.
  std::optional<tiled::TrilinearSplit> trilinear;
  std::optional<tiled::StripExchange<T>> exchange;
  std::unique_ptr<tiled::TiledKernel<T>> kernel;
  Buffer<char> workspace;
  std::string algorithm;
};

template <class T>
TiledDecode<T>::TiledDecode(Space const& space, Comm const& comm, Shape const& z_shape,
                            TiledDecodeOptions const& options, std::shared_ptr<TileDecoder<T>> decoder) {
  bool const has_decoder = decoder != nullptr;
  comm.agree([&] {
    Index const channels = has_decoder ? decoder->channels() : tiled::trilinear_channels;
    state_ = std::make_unique<State>(comm, tiled::Tiling(z_shape, options, channels, element_of<T>()));
  });
  State& state = *state_;
  tiled::require_same_options(comm, z_shape, options, element_of<T>());
  comm.require_same("decoder", Shape{has_decoder ? state.tiling.video[1] : 0});
  bool const keeps_samples_apart = has_decoder && comm.min(decoder->largest_batch()) > 0;
  comm.agree([&] {
    tiled::Problem problem{state.tiling, has_decoder, state.tiling.planes() > 0};
    if (has_decoder) {
      state.exchange.emplace(space, comm, tiled::TileSplit(state.tiling, comm.size(), keeps_samples_apart),
                             std::move(decoder));
      problem.has_work = !state.exchange->split().member(comm.rank()).tiles.empty();
    } else {
      state.trilinear.emplace(state.tiling, comm.size());
    }
    tiled::Entry const& entry = tiled::kernels().choose(problem);
    state.kernel = entry.make<T>(space, problem);
    state.algorithm = entry.describe(*state.kernel);
    state.workspace = Buffer<char>("shardops::tiled::workspace", entry.memory(problem).workspace_bytes);
    // Vector kernels compute on the padding of their rows, where stray denormals would slow them.
    zero_bytes(space, state.workspace.data(), state.workspace.size());
    space.fence();
  });
}

template <class T>
TiledDecode<T>::TiledDecode(TiledDecode&& other) noexcept = default;
template <class T>
TiledDecode<T>& TiledDecode<T>::operator=(TiledDecode&& other) noexcept = default;
template <class T>
TiledDecode<T>::~TiledDecode() = default;

template <class T>
Shape const& TiledDecode<T>::video_shape() const {
  return state_->tiling.video;
}

template <class T>
std::vector<Box> TiledDecode<T>::part(int rank) const {
  tiled::require_rank(rank, state_->comm.size());
  return state_->part(rank);
}

template <class T>
std::vector<Box> TiledDecode<T>::latent_part(int rank) const {
  State const& state = *state_;
  tiled::require_rank(rank, state.comm.size());
  return state.exchange ? state.exchange->split().latent_part(rank) : state.trilinear->latent_part(rank);
}

template <class T>
void TiledDecode<T>::State::run(Space const& space, FunctionRef<std::vector<tiled::Latents<T>>()> latents,
                                VideoOut const& video) {
  Region const region("shardops::tiled");
  std::vector<Box> const own = part(comm.rank());
  std::vector<tiled::Latents<T>> z;
  comm.agree([&] {
    z = latents();
    tiled::require_video(video, tiling.options.output_type, own);
  });
  auto const fill = [&](tiled::Sources<T> const& sources, Box const& box) {
    kernel->run(space, sources, box, box_of(video, own, box), Workspace(workspace));
  };
  if (exchange) {
    exchange->run(space, z, fill);
    exchange->replicate(space, video.data);
  } else if (!own.empty()) {
    fill({z[0], {}, {}, {}}, own[0]);
  }
}

template <class T>
void TiledDecode<T>::run(Space const& space, In<T, 5> z, VideoOut const& video) {
  auto const latents = [&] {
    require_shape("z", z, state_->tiling.z);
    return std::vector<tiled::Latents<T>>(1, {whole(state_->tiling.z), z});
  };
  state_->run(space, latents, video);
}

template <class T>
void TiledDecode<T>::run_on_part(Space const& space, In<T, 1> z_part, VideoOut const& video) {
  auto const latents = [&] {
    std::vector<Box> const boxes = latent_part(state_->comm.rank());
    require_shape("z_part", z_part, {volume(boxes)});
    std::vector<tiled::Latents<T>> held;
    held.reserve(boxes.size());
    T const* next = z_part.data();
    for (Box const& box : boxes) {
      held.push_back({box, shaped_view<5>(next, extents(box))});
      next += volume(box);
    }
    return held;
  };
  state_->run(space, latents, video);
}

template <class T>
std::vector<std::string> TiledDecode<T>::warnings() const {
  return state_->tiling.warnings();
}

template <class T>
std::string TiledDecode<T>::algorithm() const {
  return state_->algorithm;
}

template class TiledDecode<float>;
template class TiledDecode<double>;
template class TiledDecode<bfloat16>;

}  // namespace shardops
