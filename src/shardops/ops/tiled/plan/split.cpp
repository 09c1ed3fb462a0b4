#include "shardops/ops/tiled/plan/split.hpp"

#include "shardops/core/error.hpp"
#include "shardops/ops/tiled/plan/strip_layout.hpp"

namespace shardops::tiled {

TrilinearSplit::TrilinearSplit(Tiling const& tiling, int ranks)
    : tiling_(tiling), teams_(Teams::for_samples(tiling.z[0], ranks, tiling.video[2] * tiling.video[3])) {}

Teams TrilinearSplit::frames_of(Team const& team) const {
  Index const frames = tiling_.video[2];
  auto const ranks = static_cast<int>(team.ranks.size());
  auto const most_rows = [&](Index count) {
    return ceil_div(frames, count) * ceil_div(tiling_.video[3], ranks / count);
  };
  Index const by_frames = lesser<Index>(frames, ranks);
  return {frames, ranks, most_rows(1) < most_rows(by_frames) ? 1 : by_frames};
}

std::vector<Box> TrilinearSplit::part(int rank) const {
  if (tiling_.planes() == 0) return {};
  Box box = whole(tiling_.video);
  // Computing a sample again is quicker than receiving it.
  if (tiling_.options.replicate) return {box};
  Team const team = teams_.of_rank(rank);
  auto const within = static_cast<int>(rank - team.ranks.begin);
  Team const frames = frames_of(team).of_rank(within);
  box[0] = team.samples;
  box[2] = frames.samples;
  box[3] = even_part(tiling_.video[3], frames.ranks.size(), within - frames.ranks.begin);
  if (box[3].empty()) return {};
  return {box};
}

std::vector<Box> TrilinearSplit::latent_part(int rank) const {
  std::vector<Box> boxes = part(rank);
  for (Box& box : boxes) {
    box = {box[0],
           {0, lesser(tiling_.z[1], trilinear_channels)},
           trilinear_latents(tiling_.axes[0], box[2]),
           trilinear_latents(tiling_.axes[1], box[3]),
           {0, tiling_.z[4]}};
  }
  return boxes;
}

TileSplit::TileSplit(Tiling const& tiling, int ranks, bool keeps_samples_apart)
    : tiling_(tiling), teams_(keeps_samples_apart ? teams_for(tiling, ranks) : Teams{tiling.z[0], ranks, 1}) {
  for (Team const& team : teams_.kinds()) {
    if (assignment_of(team) != nullptr) continue;
    Tiling own = tiling;
    own.z[0] = own.video[0] = team.samples.size();
    assignments_.emplace_back(own, static_cast<int>(team.ranks.size()));
  }
}

Teams TileSplit::teams_for(Tiling const& tiling, int ranks) {
  Teams const teams = Teams::for_samples(tiling.z[0], ranks, tiling.tiles());
  if (teams.count == 1) return teams;
  Team const smallest = teams[teams.count - 1];
  Tiling own = tiling;
  own.z[0] = own.video[0] = smallest.samples.size();
  own.video[1] = 1;
  try {
    TileAssignment const trial(own, static_cast<int>(smallest.ranks.size()));
  } catch (InputError const&) {
    // A team would have millions of tiny strips. With all samples in each, a rank has fewer and larger ones.
    return {tiling.z[0], ranks, 1};
  }
  return teams;
}

TileAssignment const* TileSplit::assignment_of(Team const& team) const {
  for (TileAssignment const& assignment : assignments_) {
    if (assignment.tiling().z[0] == team.samples.size() && assignment.ranks() == team.ranks.size()) return &assignment;
  }
  return nullptr;
}

TileSplit::Member TileSplit::member(int rank) const {
  Team const team = teams_.of_rank(rank);
  TileAssignment const& assignment = *assignment_of(team);
  auto const within = static_cast<int>(rank - team.ranks.begin);
  return {team, assignment, within, assignment.tiles_of(within)};
}

Index TileSplit::most_tiles() const {
  Index most = 0;
  for (TileAssignment const& assignment : assignments_) {
    for (int rank = 0; rank < assignment.ranks(); ++rank) most = greater(most, assignment.tiles_of(rank).size());
  }
  return most;
}

std::vector<Box> TileSplit::part(int rank) const {
  if (tiling_.options.replicate) return {whole(tiling_.video)};
  Member const own = member(rank);
  std::vector<Box> boxes = own.assignment.cores(own.tiles);
  for (Box& box : boxes) box = own.placed(box);
  return boxes;
}

std::vector<Box> TileSplit::latent_part(int rank) const {
  Member const own = member(rank);
  std::vector<Box> boxes = own.assignment.latents(own.tiles);
  for (Box& box : boxes) box = own.placed(box);
  return boxes;
}

Index TileSplit::packed_bytes() const {
  if (!tiling_.options.replicate || teams_.ranks == 1) return 0;
  return checked_product(2 * size_of(tiling_.options.output_type), assignments_[0].directions()[0].largest);
}

Cost TileSplit::cost(int rank, Index largest_batch) const {
  auto const bytes = [](Index count, Element element) {
    return static_cast<double>(count) * static_cast<double>(size_of(element));
  };
  Element const real = real_of(tiling_.operand);
  Member const own = member(rank);
  StripLayout const layout(own.assignment, own.rank, largest_batch);
  Cost cost{bytes(layout.tile_size, tiling_.operand) + bytes(layout.decoded_size, real) + bytes(layout.size(), real) +
                static_cast<double>(packed_bytes()),
            bytes(layout.sent(), real)};
  if (tiling_.options.replicate) {
    cost.sent_bytes += bytes(volume(own.assignment.cores(own.tiles)), tiling_.options.output_type) * (teams_.ranks - 1);
  }
  return cost;
}

}  // namespace shardops::tiled
