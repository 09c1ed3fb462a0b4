#include "shardops/ops/tiled/tiled_decode.hpp"

#include <fmt/format.h>

#include <optional>
#include <utility>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/require.hpp"
#include "shardops/ops/tiled/dist/strip_exchange.hpp"

namespace shardops {
namespace {

void require_same_problem(Comm const& comm, tiled::Tiling const& tiling, bool has_decoder) {
  TiledDecodeOptions const& options = tiling.options;
  comm.require_same("z", tiling.z);
  comm.require_same("tile", {options.tile.begin(), options.tile.end()});
  comm.require_same("spatial_overlap", options.spatial_overlap);
  comm.require_same("temporal_overlap", options.temporal_overlap);
  std::pair<char const*, Index> const others[] = {{"spatial_upsample", options.spatial_upsample},
                                                  {"temporal_upsample", options.temporal_upsample},
                                                  {"sr_ratio", options.sr_ratio},
                                                  {"first_frame_as_image", options.first_frame_as_image},
                                                  {"blend", static_cast<Index>(options.blend)},
                                                  {"output_type", static_cast<Index>(options.output_type)},
                                                  {"replicate", options.replicate},
                                                  {"precision", static_cast<Index>(tiling.operand)},
                                                  {"decoder", has_decoder ? tiling.video[1] : 0}};
  for (auto const& [key, value] : others) comm.require_same(key, Shape{value});
}

void require_video(VideoOut const& video, Element element, std::vector<Box> const& part) {
  if (video.element != element) {
    throw InputError("video",
                     fmt::format("video holds {}, but output_type = {}", name_of(video.element), name_of(element)));
  }
  Shape const flat{volume(part)};
  bool const fits = part.empty() ? volume(video.shape) == 0
                                 : video.shape == flat || (part.size() == 1 && video.shape == extents(part[0]));
  if (!fits) {
    throw InputError("video", fmt::format("video has the shape {} on a rank where {} is needed", to_string(video.shape),
                                          to_string(part.size() == 1 ? extents(part[0]) : flat)));
  }
  if (!video.contiguous) throw InputError("video", "video is not contiguous: give it a view of its own");
}

/// Where `box` lies in the memory of a rank that holds the boxes `part`.
tiled::Video box_of(VideoOut const& video, std::vector<Box> const& part, Box const& box) {
  Index first = 0;
  auto held = part.begin();
  for (; intersect(*held, box) != box; ++held) first += volume(*held);
  auto const inset = [&](int axis) {
    return span({box[axis].begin - (*held)[axis].begin, box[axis].end - (*held)[axis].begin});
  };
  return visit_real(video.element, [&](auto value) {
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

  Comm comm;
  tiled::Tiling tiling;
  /// With a decoder.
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
  require_same_problem(comm, state.tiling, has_decoder);
  comm.agree([&] {
    tiled::Problem problem{state.tiling, has_decoder, state.tiling.planes() > 0};
    if (has_decoder) {
      state.exchange.emplace(space, comm, state.tiling, std::move(decoder));
      problem.has_work = !state.exchange->assignment().tiles_of(comm.rank()).empty();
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
  int const ranks = state_->comm.size();
  if (rank < 0 || rank >= ranks) throw InputError(fmt::format("rank = {} is outside 0 to {}", rank, ranks - 1));
  if (auto const& exchange = state_->exchange) return exchange->assignment().part(rank);
  return tiled::trilinear_part(state_->tiling, rank, ranks);
}

template <class T>
void TiledDecode<T>::run(Space const& space, In<T, 5> z, VideoOut const& video) {
  Region const region("shardops::tiled");
  State& state = *state_;
  std::vector<Box> const own = part(state.comm.rank());
  state.comm.agree([&] {
    require_shape("z", z, state.tiling.z);
    require_video(video, state.tiling.options.output_type, own);
  });
  auto const fill = [&](tiled::Sources<T> const& sources, Box const& box) {
    state.kernel->run(space, sources, box, box_of(video, own, box), Workspace(state.workspace));
  };
  if (state.exchange) {
    state.exchange->run(space, z, fill);
    state.exchange->replicate(space, video.data);
  } else if (!own.empty()) {
    fill({z, {}, {}, {}}, own[0]);
  }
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
