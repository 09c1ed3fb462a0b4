#include "shardops/ops/tiled/dist/strip_exchange.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/exec/team.hpp"

namespace shardops::tiled {

/// Copies boxes of one shape out of `z`, in one launch.
template <class T>
void gather_tiles(Space const& space, Latents<T> const& z, std::vector<Box> const& boxes, T* to) {
  if (boxes.size() == 1) return copy_box(space, to, boxes[0], z.values.data(), z.box, boxes[0], sizeof(T));
  Kokkos::Array<std::int32_t, 3 * most_stacked_tiles> corners{};
  for (std::size_t i = 0; i < boxes.size(); ++i) {
    for (int axis = 0; axis < 3; ++axis) {
      corners[3 * i + axis] = static_cast<std::int32_t>(boxes[i][2 + axis].begin - z.box[2 + axis].begin);
    }
  }
  Shape const sides = extents(boxes[0]);
  Index const first_item = boxes[0][0].begin - z.box[0].begin;
  In<T, 5> const values = z.values;
  Out<T, 6> const tiles = view_of(to, boxes.size(), sides[0], sides[1], sides[2], sides[3], sides[4]);
  for_each(
      space, "shardops::tiled::gather", grid_of(tiles),
      KOKKOS_LAMBDA(Index i, Index item, Index channel, Index t, Index h, Index w) {
        tiles(i, item, channel, t, h, w) =
            values(first_item + item, channel, corners[3 * i] + t, corners[3 * i + 1] + h, corners[3 * i + 2] + w);
      });
}

/// Takes as many consecutive tiles at a time as lie in one of the boxes `z`.
template <class T>
void gather_stack(Space const& space, std::vector<Latents<T>> const& z, std::vector<Box> const& tiles, T* to) {
  auto const holds = [](Latents<T> const& held, Box const& tile) { return intersect(held.box, tile) == tile; };
  for (auto first = tiles.begin(); first != tiles.end();) {
    auto const held = std::find_if(z.begin(), z.end(), [&](Latents<T> const& each) { return holds(each, *first); });
    auto const end = std::find_if(first, tiles.end(), [&](Box const& tile) { return !holds(*held, tile); });
    gather_tiles<T>(space, *held, std::vector<Box>(first, end), to + (first - tiles.begin()) * volume(*first));
    first = end;
  }
}

template <class T>
StripExchange<T>::StripExchange(Space const& space, Comm comm, TileSplit split, std::shared_ptr<TileDecoder<T>> decoder)
    : comm_(std::move(comm)),
      split_(std::move(split)),
      member_(split_.member(comm_.rank())),
      assignment_(member_.assignment),
      decoder_(std::move(decoder)),
      own_(member_.tiles),
      layout_(assignment_, member_.rank, decoder_->largest_batch()),
      tile_("shardops::tiled::tile", layout_.tile_size),
      decoded_("shardops::tiled::decoded", layout_.decoded_size),
      strips_("shardops::tiled::strips", layout_.size()),
      packed_("shardops::tiled::packed", split_.packed_bytes()) {
  list_messages();
  decoder_->prepare_on(space, stack_shapes());
}

template <class T>
std::vector<Shape> StripExchange<T>::stack_shapes() const {
  if (layout_.tiles_at_once == 1) return assignment_.tile_shapes(own_);
  std::set<Shape> shapes;
  for (Index first = own_.begin; first < own_.end; first += layout_.tiles_at_once) {
    for (Stack const& stack : stacks_of(assignment_, intersect(own_, {first, first + layout_.tiles_at_once}))) {
      shapes.insert(stack.shape);
    }
  }
  return {shapes.rbegin(), shapes.rend()};
}

template <class T>
void StripExchange<T>::list_messages() {
  auto const owner = [&](Index number) {
    return static_cast<int>(member_.team.ranks.begin) + assignment_.owner(number);
  };
  for (std::size_t i = 0; i < assignment_.directions().size(); ++i) {
    Direction const& direction = assignment_.directions()[i];
    Range const receivers = assignment_.receivers(member_.rank, direction);
    for (Index number = receivers.begin; number < receivers.end; ++number) {
      Index const size = assignment_.strip_elements({number, number + 1}, direction);
      if (size > 0) sends_.emplace_back(owner(number), strip_memory(i, number), size);
    }
    for (Index number = own_.begin; number < lesser(own_.end, own_.begin + direction.lag); ++number) {
      Index const size = assignment_.strip_elements({number, number + 1}, direction);
      if (size > 0) receives_.emplace_back(owner(number - direction.lag), strip_memory(i, number), size);
    }
  }
}

template <class T>
void StripExchange<T>::run(Space const& space, std::vector<Latents<T>> const& z, Fill fill) {
  Progress progress(assignment_.load(own_));
  Range const waiting = layout_.waiting();
  comm_.agree([&] {
    for (Index first = own_.begin; first < own_.end; first += layout_.tiles_at_once) {
      decode(space, z, intersect(own_, {first, first + layout_.tiles_at_once}));
      // Blending comes first, as it frees the room that new strips take.
      for (Index number = greater(first, waiting.end); number < latest_.end; ++number) finish(number, fill);
      for (Index number = first; number < latest_.end; ++number) keep_strips(space, number);
      progress.advance(assignment_.load(latest_));
    }
  });
  latest_ = {};
  comm_.exchange(space, sends_, receives_);
  for (Index number = waiting.begin; number < waiting.end; ++number) finish(number, fill);
}

template <class T>
void StripExchange<T>::decode(Space const& space, std::vector<Latents<T>> const& z, Range numbers) {
  latest_ = numbers;
  latest_tiles_.resize(numbers.size());
  R* next = decoded_.data();
  for (Stack const& stack : stacks_of(assignment_, numbers)) {
    Shape const one = tiling().decoded_shape(stack.shape);
    Shape all = one;
    all[0] = stack.shape[0];
    std::vector<Box> tiles;
    tiles.reserve(stack.numbers.size());
    for (Index const number : stack.numbers)
      tiles.push_back(member_.placed(tiling().latents_of(assignment_.place(number))));
    gather_stack<T>(space, z, tiles, tile_.data());
    decoder_->decode(space, shaped_view<5>(tile_.data(), stack.shape), shaped_view<5>(next, all));
    for (Index const number : stack.numbers) {
      latest_tiles_[number - numbers.begin] = shaped_view<5>(next, one);
      next += volume(one);
    }
  }
}

template <class T>
void StripExchange<T>::keep_strips(Space const& space, Index number) const {
  Triple const place = assignment_.place(number);
  In<R, 5> const tile = latest_tiles_[number - latest_.begin];
  for (std::size_t i = 0; i < assignment_.directions().size(); ++i) {
    Direction const& direction = assignment_.directions()[i];
    Index const later = number + direction.lag;
    bool needed = !latest_.contains(later) || layout_.waiting().contains(later);
    Triple receiver = place;
    for (int axis = 0; axis < 3; ++axis) {
      receiver[axis] += direction.distance[axis];
      needed = needed && receiver[axis] < tiling().axes[axis].tiles();
    }
    if (!needed) continue;
    Box const strip = tiling().strip(receiver, direction.distance);
    copy_box(space, strip_memory(i, later), strip, tile.data(), whole(shape_of(tile)), strip, sizeof(R));
  }
}

template <class T>
void StripExchange<T>::finish(Index number, Fill fill) const {
  Triple const place = assignment_.place(number);
  Box const core = tiling().core(place);
  Sources<T> sources{{}, {}, shaped_view<5>(strip_memory(0, number), extents(core)), {}};
  for (std::size_t i = 0; i < assignment_.directions().size(); ++i) {
    Direction const& direction = assignment_.directions()[i];
    Box const box = tiling().strip(place, direction.distance);
    if (volume(box) == 0) continue;
    Index const source = number - direction.lag;
    Strided<R const, 5> values;
    if (latest_.contains(source)) {
      values = Kokkos::subview(latest_tiles_[source - latest_.begin], span(box[0]), span(box[1]), span(box[2]),
                               span(box[3]), span(box[4]));
    } else {
      values = shaped_view<5>(strip_memory(i, number), extents(box));
    }
    if (i == 0) {
      sources.core = values;
    } else {
      sources.strips.push_back({direction.distance, values});
    }
  }
  fill(sources, member_.placed(core));
}

/// In each turn every rank hands one core to all the others, so that only two are ever packed.
template <class T>
void StripExchange<T>::replicate(Space const& space, void* video) const {
  if (packed_.size() == 0) return;
  Box const all = whole(split_.tiling().video);
  Index const element = size_of(tiling().options.output_type);
  int const ranks = comm_.size();
  auto const core_of = [&](int rank, Index turn) {
    TileSplit::Member const other = split_.member(rank);
    if (turn >= other.tiles.size()) return Box(5);
    return other.placed(tiling().core(other.assignment.place(other.tiles.begin + turn)));
  };
  Index const turns = split_.most_tiles();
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
