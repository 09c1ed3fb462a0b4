#include "shardops/ops/tiled/dist/strip_exchange.hpp"

#include <utility>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/copy.hpp"

namespace shardops::tiled {

template <class T>
StripExchange<T>::StripExchange(Space const& space, Comm comm, Tiling const& tiling,
                                std::shared_ptr<TileDecoder<T>> decoder)
    : comm_(std::move(comm)),
      assignment_(tiling, comm_.size()),
      decoder_(std::move(decoder)),
      own_(assignment_.tiles_of(comm_.rank())),
      layout_(assignment_, comm_.rank()),
      tile_("shardops::tiled::tile", layout_.tile_size),
      decoded_("shardops::tiled::decoded", layout_.decoded_size),
      strips_("shardops::tiled::strips", layout_.size()),
      packed_("shardops::tiled::packed", layout_.packed_bytes) {
  list_messages();
  decoder_->prepare_on(space, assignment_.tile_shapes(own_));
}

template <class T>
void StripExchange<T>::list_messages() {
  for (std::size_t i = 0; i < assignment_.directions().size(); ++i) {
    Direction const& direction = assignment_.directions()[i];
    Range const receivers = assignment_.receivers(comm_.rank(), direction);
    for (Index number = receivers.begin; number < receivers.end; ++number) {
      Index const size = assignment_.strip_elements({number, number + 1}, direction);
      if (size > 0) sends_.emplace_back(assignment_.owner(number), strip_memory(i, number), size);
    }
    for (Index number = own_.begin; number < lesser(own_.end, own_.begin + direction.lag); ++number) {
      Index const size = assignment_.strip_elements({number, number + 1}, direction);
      if (size > 0) receives_.emplace_back(assignment_.owner(number - direction.lag), strip_memory(i, number), size);
    }
  }
}

template <class T>
void StripExchange<T>::run(Space const& space, In<T, 5> z, Fill fill) {
  Progress progress(assignment_.load(own_));
  Range const waiting = layout_.waiting();
  comm_.agree([&] {
    for (Index number = own_.begin; number < own_.end; ++number) {
      decode(space, z, number);
      if (!waiting.contains(number)) finish(number, fill);
      progress.advance(assignment_.load({number, number + 1}));
    }
  });
  comm_.exchange(space, sends_, receives_);
  for (Index number = waiting.begin; number < waiting.end; ++number) finish(number, fill);
}

template <class T>
void StripExchange<T>::decode(Space const& space, In<T, 5> z, Index number) {
  Triple const place = assignment_.place(number);
  Box const latents = tiling().latents_of(place);
  Shape const decoded_shape = tiling().decoded_shape(extents(latents));
  copy_box(space, tile_.data(), latents, z.data(), whole(tiling().z), latents, sizeof(T));
  decoder_->decode(space, shaped_view<5>(tile_.data(), extents(latents)),
                   shaped_view<5>(decoded_.data(), decoded_shape));

  for (std::size_t i = 0; i < assignment_.directions().size(); ++i) {
    Direction const& direction = assignment_.directions()[i];
    Triple receiver = place;
    bool on_grid = true;
    for (int axis = 0; axis < 3; ++axis) {
      receiver[axis] += direction.distance[axis];
      on_grid = on_grid && receiver[axis] < tiling().axes[axis].tiles();
    }
    if (!on_grid) continue;
    Box const strip = tiling().strip(receiver, direction.distance);
    copy_box(space, strip_memory(i, number + direction.lag), strip, decoded_.data(), whole(decoded_shape), strip,
             sizeof(R));
  }
}

template <class T>
void StripExchange<T>::finish(Index number, Fill fill) const {
  Triple const place = assignment_.place(number);
  Box const core = tiling().core(place);
  Sources<T> sources{{}, shaped_view<5>(strip_memory(0, number), extents(core)), {}};
  for (std::size_t i = 1; i < assignment_.directions().size(); ++i) {
    Triple const& distance = assignment_.directions()[i].distance;
    Shape const shape = extents(tiling().strip(place, distance));
    if (volume(shape) > 0) sources.strips.push_back({distance, shaped_view<5>(strip_memory(i, number), shape)});
  }
  fill(sources, core);
}

/// In each turn every rank hands one core to all the others, so that only two are ever packed.
template <class T>
void StripExchange<T>::replicate(Space const& space, void* video) const {
  if (packed_.size() == 0) return;
  Box const all = whole(tiling().video);
  Index const element = size_of(tiling().options.output_type);
  int const ranks = comm_.size();
  auto const core_of = [&](int rank, Index turn) {
    Range const tiles = assignment_.tiles_of(rank);
    return turn < tiles.size() ? tiling().core(assignment_.place(tiles.begin + turn)) : Box(5);
  };
  Index turns = 0;
  for (int rank = 0; rank < ranks; ++rank) turns = greater(turns, assignment_.tiles_of(rank).size());
  char* const outgoing = packed_.data();
  char* const incoming = outgoing + packed_.size() / 2;
  for (Index turn = 0; turn < turns; ++turn) {
    Box const own = core_of(comm_.rank(), turn);
    copy_box(space, outgoing, own, video, all, own, element);
    for (int shift = 1; shift < ranks; ++shift) {
      int const from = (comm_.rank() + ranks - shift) % ranks;
      Box const theirs = core_of(from, turn);
      comm_.exchange(space, {Send((comm_.rank() + shift) % ranks, outgoing, volume(own) * element)},
                     {Receive(from, incoming, volume(theirs) * element)});
      copy_box(space, video, all, incoming, theirs, theirs, element);
    }
  }
}

template class StripExchange<float>;
template class StripExchange<double>;
template class StripExchange<bfloat16>;

}  // namespace shardops::tiled
