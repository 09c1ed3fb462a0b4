#include "shardops/ops/tiled/dist/stitcher.hpp"

#include <utility>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/exec/views.hpp"
#include "shardops/ops/tiled/plan/tables.hpp"

namespace shardops::tiled {

std::vector<Box> stitched_part(Schedule const& schedule, int rank) {
  if (schedule.tiling().options.replicate) return {whole(schedule.tiling().video)};
  return schedule.cores(schedule.tiles_of(rank));
}

template <class T>
Stitcher<T>::Stitcher(Comm comm, Tiling const& tiling, std::shared_ptr<TileDecoder<T>> decoder)
    : comm_(std::move(comm)),
      schedule_(tiling, comm_.size()),
      decoder_(std::move(decoder)),
      own_(schedule_.tiles_of(comm_.rank())),
      part_(stitched_part(schedule_, comm_.rank())),
      shelves_(schedule_, comm_.rank()),
      sizes_(schedule_, comm_.rank()),
      tile_("shardops::tiled::tile", sizes_.tile),
      decoded_("shardops::tiled::decoded", sizes_.decoded),
      strips_("shardops::tiled::strips", shelves_.size()),
      relay_("shardops::tiled::relay", sizes_.relay_bytes) {
  for (int axis = 0; axis < 3; ++axis) tables_[axis] = make_table(axis);
  list_messages();
  decoder_->prepare(schedule_.tile_shapes(own_));
}

template <class T>
Buffer<Real<T>> Stitcher<T>::make_table(int axis) const {
  Axis const& along = tiling().axes[axis];
  Index const row = sizes_.table_row[axis];
  std::vector<R> table(row * sizes_.table_rows[axis]);
  std::vector<double> so_far(table.empty() ? 0 : along.samples());
  for (Index distance = 0; 2 * distance < sizes_.table_rows[axis]; ++distance) {
    std::vector<double> const strip = strip_weights(along, distance);
    for (Index i = 0; i < along.samples(); ++i) {
      if (distance == 0 || along.blend() == TileBlend::seamless) so_far[i] += strip[i];
      table[2 * distance * row + i] = static_cast<R>(strip[i]);
      table[(2 * distance + 1) * row + i] = static_cast<R>(so_far[i]);
    }
  }
  return to_device("shardops::tiled::tables", table);
}

template <class T>
StripWeights<Real<T>> Stitcher<T>::weights(int axis, Index distance, Index first_sample) const {
  R const* const strip = tables_[axis].data() + 2 * distance * sizes_.table_row[axis] + first_sample;
  return {strip, strip + sizes_.table_row[axis]};
}

template <class T>
Index Stitcher<T>::strip_size(Direction const& direction, Index number) const {
  return volume(tiling().strip(schedule_.place(number), direction.distance));
}

template <class T>
void Stitcher<T>::list_messages() {
  for (std::size_t i = 0; i < schedule_.directions().size(); ++i) {
    Direction const& direction = schedule_.directions()[i];
    Range const receivers = schedule_.receivers(comm_.rank(), direction);
    for (Index number = receivers.begin; number < receivers.end; ++number) {
      Index const size = strip_size(direction, number);
      if (size > 0) sends_.emplace_back(schedule_.owner(number), shelved(i, number), size);
    }
    for (Index number = own_.begin; number < lesser(own_.end, own_.begin + direction.lag); ++number) {
      Index const size = strip_size(direction, number);
      if (size > 0) receives_.emplace_back(schedule_.owner(number - direction.lag), shelved(i, number), size);
    }
  }
}

template <class T>
void Stitcher<T>::run(Space const& space, T const* z, void* video) {
  Progress progress(schedule_.load(own_));
  Range const waiting = shelves_.waiting();
  comm_.agree([&] {
    for (Index number = own_.begin; number < own_.end; ++number) {
      decode(space, z, number);
      if (!waiting.contains(number)) finish(space, number, video);
      progress.advance(schedule_.load({number, number + 1}));
    }
  });
  comm_.exchange(space, sends_, receives_);
  for (Index number = waiting.begin; number < waiting.end; ++number) finish(space, number, video);
  if (relay_.size() > 0) replicate(space, video);
}

template <class T>
void Stitcher<T>::decode(Space const& space, T const* z, Index number) {
  Triple const place = schedule_.place(number);
  Box const latents = tiling().latents_of(place);
  Shape const decoded_shape = tiling().decoded_shape(extents(latents));
  copy_box(space, tile_.data(), latents, z, whole(tiling().z), latents, sizeof(T));
  decoder_->decode(space, shaped_view<5>(tile_.data(), extents(latents)),
                   shaped_view<5>(decoded_.data(), decoded_shape));

  for (std::size_t i = 0; i < schedule_.directions().size(); ++i) {
    Direction const& direction = schedule_.directions()[i];
    Triple receiver = place;
    bool on_grid = true;
    for (int axis = 0; axis < 3; ++axis) {
      receiver[axis] += direction.distance[axis];
      on_grid = on_grid && receiver[axis] < tiling().axes[axis].tiles();
    }
    if (!on_grid) continue;
    Box const strip = tiling().strip(receiver, direction.distance);
    copy_box(space, shelved(i, number + direction.lag), strip, decoded_.data(), whole(decoded_shape), strip, sizeof(R));
  }
}

template <class T>
void Stitcher<T>::finish(Space const& space, Index number, void* video) const {
  Triple const place = schedule_.place(number);
  Box const core = tiling().core(place);
  StripBlend<R> job;
  job.core = shelved(0, number);
  job.core_sides = Sides(core);
  job.blend = tiling().options.blend;
  job.rounds = tiling().rounds_each_step();
  for (std::size_t i = 1; i < schedule_.directions().size(); ++i) {
    Triple const& distance = schedule_.directions()[i].distance;
    Box const strip = tiling().strip(place, distance);
    if (volume(strip) == 0) continue;
    job.strip = shelved(i, number);
    job.strip_sides = Sides(strip);
    job.t = weights(0, distance[0], core[2].begin);
    job.h = weights(1, distance[1], core[3].begin);
    job.w = weights(2, distance[2], core[4].begin);
    job.axis = distance[0] > 0 ? 0 : distance[1] > 0 ? 1 : 2;
    tiling().options.kernel == Kernel::simd ? host_blend(job) : team_blend(space, job);
  }
  store(space, job.core, core, video);
}

template <class T>
void Stitcher<T>::store(Space const& space, R const* values, Box const& core, void* video) const {
  Index first = 0;
  auto box = part_.begin();
  for (; intersect(*box, core) != core; ++box) first += volume(*box);
  Sides const sides(*box);
  auto const inset = [&](int axis) { return core[axis].begin - (*box)[axis].begin; };
  first += sides.offset({0, inset(2), inset(3)}) + inset(4);
  CoreStore<R> const job{values, Sides(core), video, tiling().options.output_type, sides, first};
  tiling().options.kernel == Kernel::simd ? host_store(job) : team_store(space, job);
}

/// In each turn every rank hands one core to all the others, so that only two are ever packed.
template <class T>
void Stitcher<T>::replicate(Space const& space, void* video) const {
  Index const element = size_of(tiling().options.output_type);
  int const ranks = comm_.size();
  auto const core_of = [&](int rank, Index turn) {
    Range const tiles = schedule_.tiles_of(rank);
    return turn < tiles.size() ? tiling().core(schedule_.place(tiles.begin + turn)) : Box(5);
  };
  Index turns = 0;
  for (int rank = 0; rank < ranks; ++rank) turns = greater(turns, schedule_.tiles_of(rank).size());
  char* const outgoing = relay_.data();
  char* const incoming = outgoing + relay_.size() / 2;
  for (Index turn = 0; turn < turns; ++turn) {
    Box const own = core_of(comm_.rank(), turn);
    copy_box(space, outgoing, own, video, part_[0], own, element);
    for (int shift = 1; shift < ranks; ++shift) {
      int const from = (comm_.rank() + ranks - shift) % ranks;
      Box const theirs = core_of(from, turn);
      comm_.exchange(space, {Send((comm_.rank() + shift) % ranks, outgoing, volume(own) * element)},
                     {Receive(from, incoming, volume(theirs) * element)});
      copy_box(space, video, part_[0], incoming, theirs, theirs, element);
    }
  }
}

template class Stitcher<float>;
template class Stitcher<double>;
template class Stitcher<bfloat16>;

}  // namespace shardops::tiled
