#include "shardops/ops/conv3d/plan/block_grid.hpp"

#include <algorithm>
#include <utility>

#include "shardops/ops/conv3d/plan/winograd.hpp"

namespace shardops::conv3d {
namespace {

/// The part of `range` that lies at `offsets` from its beginning.
Range part_at(Range range, Range offsets) {
  return intersect(range, {range.begin + offsets.begin, range.begin + offsets.end});
}

/// The samples of x in `window` that are needed, summed over the given `pieces` of `outputs`, which have `size` each.
double total_needed(Geometry const& geometry, int axis, Range window, Range outputs, Index size, Range pieces) {
  if (pieces.empty()) return 0;
  Axis const& along = geometry.axes[axis];
  auto const piece = [&](Index i) { return part_at(outputs, {i * size, (i + 1) * size}); };
  auto const count = [&](Range range) { return real(intersect(geometry.needed(axis, range), window).size()); };
  auto const regime = [&](Range range) {
    Index const first = along.sample(range.begin);
    Index const end = first + along.reach(range.size());
    return std::array<bool, 5>{first < window.begin, first < window.end, end <= window.begin, end <= window.end,
                               range.size() == size};
  };
  Range const front = piece(pieces.begin);
  Range const back = piece(pieces.end - 1);
  // Between pieces that the window's edges cut in the same way the count changes evenly.
  if (regime(front) == regime(back)) return real(pieces.size()) * (count(front) + count(back)) / 2;
  Index const middle = pieces.begin + pieces.size() / 2;
  return total_needed(geometry, axis, window, outputs, size, {pieces.begin, middle}) +
         total_needed(geometry, axis, window, outputs, size, {middle, pieces.end});
}

}  // namespace

BlockGrid::BlockGrid(Geometry const& whole, std::array<std::vector<Range>, 3> const& sides, double most_values)
    : whole_(whole) {
  std::array<Reads, 3> most{};
  int split_axes = 0;
  for (int axis = 0; axis < 3; ++axis) {
    auto const count = static_cast<Index>(sides[axis].size());
    for (Index i = 0; i < count; ++i) {
      parts_[axis].push_back({sides[axis][i], even_part(whole.axes[axis].output, count, i), {}, {}});
    }
    if (count > 1) lone_axis_ = ++split_axes > 1 ? -1 : axis;
    count_reads(axis);
    for (Part const& part : parts_[axis]) {
      Reads const& reads = part.at_once;
      most[axis] = {greater(most[axis].own, reads.own), greater(most[axis].borrowed, reads.borrowed),
                    greater(most[axis].lent, reads.lent)};
    }
  }
  slab_ = largest_block();
  // Along a lone axis, thinner slabs would have halos as thick.
  if (lone_axis_ >= 0) slab_[1 + lone_axis_] = 1;
  slab_ = shrink(slab_, [&](Extent const& slab) {
    auto const [outgoing, incoming, assembled] = buffer_values(slab, most);
    return outgoing + incoming + assembled <= most_values;
  });
  if (lone_axis_ >= 0) slab_[1 + lone_axis_] = largest_block()[1 + lone_axis_];
  for (int axis = 0; axis < 3; ++axis) count_reads_in_slabs(axis);
}

void BlockGrid::count_reads(int axis) {
  // How many parts read each sample changes only where one's samples begin or end, so a sweep finds what each lends.
  std::vector<std::pair<Index, Index>> changes;
  for (Part& part : parts_[axis]) {
    Range const needed = whole_.needed(axis, part.output);
    Index const own = intersect(needed, part.input).size();
    part.at_once = {real(own), real(needed.size() - own), -real(own)};
    changes.insert(changes.end(), {{needed.begin, 1}, {needed.end, -1}});
  }
  std::sort(changes.begin(), changes.end());
  auto change = changes.begin();
  Index readers = 0;
  for (Part& part : parts_[axis]) {
    for (Index sample = part.input.begin; sample < part.input.end;) {
      for (; change != changes.end() && change->first <= sample; ++change) readers += change->second;
      Index const end = change == changes.end() ? part.input.end : lesser(change->first, part.input.end);
      part.at_once.lent += real(readers) * real(end - sample);
      sample = end;
    }
  }
}

void BlockGrid::count_reads_in_slabs(int axis) {
  Index const size = slab_[1 + axis];
  bool const is_cut = size < largest_block()[1 + axis];
  for (Part& part : parts_[axis]) {
    if (!is_cut) {
      part.in_slabs = part.at_once;
      continue;
    }
    Range const slabs{0, ceil_div(part.output.size(), size)};
    for (Range const window : {Range{0, part.input.begin}, Range{part.input.end, whole_.axes[axis].input}}) {
      part.in_slabs.borrowed += total_needed(whole_, axis, window, part.output, size, slabs);
    }
    for (Part const& reader : parts_[axis]) {
      if (intersect(whole_.needed(axis, reader.output), part.input).empty()) continue;
      (&reader == &part ? part.in_slabs.own : part.in_slabs.lent) +=
          total_needed(whole_, axis, part.input, reader.output, size, {0, ceil_div(reader.output.size(), size)});
    }
  }
}

std::array<double, 3> BlockGrid::buffer_values(Extent const& slab, std::array<Reads, 3> const& reads) const {
  std::array<double, 3> own{};
  std::array<double, 3> borrowed{};
  std::array<double, 3> lent{};
  double needed = 1;
  for (int axis = 0; axis < 3; ++axis) {
    double const reach = real(whole_.axes[axis].reach(slab[1 + axis]));
    own[axis] = lesser(reads[axis].own, reach);
    borrowed[axis] = axis == lone_axis_ ? reads[axis].borrowed : lesser(reads[axis].borrowed, reach);
    lent[axis] = reads[axis].lent;
    needed *= lesser(reads[axis].own + reads[axis].borrowed, reach);
  }
  double const planes = real(lesser(slab[0], whole_.batch) * channels());
  double const incoming = size_of_margin(own, borrowed);
  double const assembled = lone_axis_ >= 0 || incoming == 0 ? incoming : needed;
  return {planes * size_of_margin(own, lent), planes * incoming, planes * assembled};
}

Extent BlockGrid::largest_block() const { return output_patch(0).extent(); }

auto BlockGrid::parts_of(int rank) const -> std::array<Part const*, 3> {
  std::size_t const rows = parts_[1].size();
  std::size_t const columns = parts_[2].size();
  return {&parts_[0][rank / columns / rows], &parts_[1][rank / columns % rows], &parts_[2][rank % columns]};
}

Patch BlockGrid::input_patch(int rank) const {
  auto const [t, h, w] = parts_of(rank);
  return {{0, whole_.batch}, {t->input, h->input, w->input}};
}

Patch BlockGrid::output_patch(int rank) const {
  auto const [t, h, w] = parts_of(rank);
  return {{0, whole_.batch}, {t->output, h->output, w->output}};
}

Patch BlockGrid::slab(int rank, Index round) const {
  Patch slab = slabs()[round];
  for (int axis = 0; axis < 3; ++axis) slab.sides[axis] = part_at(parts_of(rank)[axis]->output, slab.sides[axis]);
  return slab;
}

Patch BlockGrid::needed(int rank, Index round) const { return whole_.needed(slab(rank, round)); }

Patch BlockGrid::interior(int rank, Index round) const {
  Patch const all = slab(rank, round), own = input_patch(rank);
  Patch inner = all;
  for (int axis = 0; axis < 3; ++axis) {
    Range& side = inner.sides[axis];
    auto const reads = [&](Index output) { return whole_.needed(axis, {output, output + 1}); };
    while (!side.empty() && reads(side.begin).begin < own.sides[axis].begin) side.begin += tile_side;
    // Back to the edge of a tile.
    while (!side.empty() && reads(side.end - 1).end > own.sides[axis].end)
      side.end -= (side.size() - 1) % tile_side + 1;
    side.end = greater(side.begin, side.end);
  }
  return 2 * inner.size() >= all.size() ? inner : Patch{};
}

std::vector<Halo> BlockGrid::halos(int rank, Range samples, FunctionRef<Range(int, Part const&)> shared) const {
  std::vector<Halo> halos{{0, {samples, {}}}};
  for (int axis = 0; axis < 3; ++axis) {
    auto const count = static_cast<int>(parts_[axis].size());
    std::vector<Halo> const so_far = std::exchange(halos, {});
    for (int i = 0; i < count; ++i) {
      Range const side = shared(axis, parts_[axis][i]);
      if (side.empty()) continue;
      for (Halo halo : so_far) {
        halo.peer = halo.peer * count + i;
        halo.patch.sides[axis] = side;
        if (axis < 2 || halo.peer != rank) halos.push_back(halo);
      }
    }
  }
  return halos;
}

std::vector<Halo> BlockGrid::halos_received(int rank, Index round) const {
  Patch const read = needed(rank, round);
  return halos(rank, read.batch,
               [&](int axis, Part const& holder) { return intersect(read.sides[axis], holder.input); });
}

std::vector<Halo> BlockGrid::halos_sent(int rank, Index round) const {
  Patch const offsets = slabs()[round];
  Patch const held = input_patch(rank);
  return halos(rank, offsets.batch, [&](int axis, Part const& reader) {
    return intersect(whole_.needed(axis, part_at(reader.output, offsets.sides[axis])), held.sides[axis]);
  });
}

Buffers BlockGrid::buffers(int rank) const {
  auto const [t, h, w] = parts_of(rank);
  auto const [outgoing, incoming, assembled] = buffer_values(slab_, {t->at_once, h->at_once, w->at_once});
  auto const count = [](double values) { return static_cast<Index>(lesser(values, 0x1p62)); };
  return {count(outgoing), count(incoming), count(assembled)};
}

double BlockGrid::received_values(int rank) const {
  auto const [t, h, w] = parts_of(rank);
  return real(whole_.batch * channels()) *
         size_of_margin({t->in_slabs.own, h->in_slabs.own, w->in_slabs.own},
                        {t->in_slabs.borrowed, h->in_slabs.borrowed, w->in_slabs.borrowed});
}

double BlockGrid::sent_values(int rank) const {
  auto const [t, h, w] = parts_of(rank);
  return real(whole_.batch * channels()) * size_of_margin({t->in_slabs.own, h->in_slabs.own, w->in_slabs.own},
                                                          {t->in_slabs.lent, h->in_slabs.lent, w->in_slabs.lent});
}

}  // namespace shardops::conv3d
