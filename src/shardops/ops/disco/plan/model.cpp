#include "shardops/ops/disco/plan/model.hpp"

#include <cmath>
#include <limits>

#include "shardops/comm/rank_sum.hpp"
#include "shardops/exec/activation/gradient.hpp"
#include "shardops/ops/disco/plan/adjoint.hpp"
#include "shardops/ops/disco/plan/given_psi.hpp"
#include "shardops/ops/disco/plan/passes.hpp"
#include "shardops/ops/disco/plan/spectra.hpp"

namespace shardops::disco {

namespace {

/// About what the adjoint reads of these many rows of grad_y: filters are as wide from either side.
ReachSummary mirrored(ReachSummary const& forward, Geometry const& g, Index rows) {
  ReachSummary reach;
  reach.span = rows;
  reach.depth = lesser(rows, ceil_div(forward.depth * g.out_height, g.height));
  Index seen = 0, placed = 0;
  for (auto const& [columns, count] : forward.rows_by_reach) {
    Index const more = (seen += count) * rows / forward.span - placed;
    reach.rows_by_reach[lesser(ceil_div(columns * g.out_width, g.width), ceil_div(g.out_width, 2))] += more;
    placed += more;
  }
  return reach;
}

double backward_buffer_bytes(Problem const& own, HaloSizes const& moved) {
  Geometry const& g = own.geometry;
  Index const samples = own.pass.slabs.size() / g.groups;
  double bytes = real(samples) * real(backward_sample_bytes(own, moved)) + real(g.weights()) * sizeof(double) +
                 ChannelSums<float>::bytes(g.outputs) +
                 real(g.channels * own.real_bytes() + g.out_width * own.operand_bytes());
  for (int const ranks : {own.polar_ranks, own.azimuth_ranks})
    bytes += rank_sum_cost(g.weights(), ranks, 0, real_of(own.operand)).workspace_bytes;
  return bytes;
}

}  // namespace

double slowest_rank(Sparsity const& sparsity, int polar_ranks, int azimuth_ranks) {
  // What a point costs to send, and the columns' worth of work that the ends of a line add.
  constexpr double per_point_sent = 100;
  constexpr double line_ends = 24;
  Geometry const& geometry = sparsity.geometry();
  double const columns = real(ceil_div(geometry.period(), azimuth_ranks));
  double const mixing = real(geometry.group_outputs() * geometry.filters * geometry.out_step());
  double slowest = 0;
  for (int polar = 0; polar < lesser<Index>(polar_ranks, geometry.out_height); ++polar) {
    Range const out_rows = even_part(geometry.out_height, polar_ranks, polar);
    Range const read = sparsity.rows_read(out_rows);
    double const points = sparsity.points(out_rows);
    double const foreign_rows =
        real(read.size() - intersect(read, even_part(geometry.height, polar_ranks, polar)).size());
    double halo = foreign_rows * columns * real(geometry.in_step());
    if (azimuth_ranks > 1) {
      double const span = points / real(out_rows.size() * greater<Index>(sparsity.summary().depth, 1));
      halo += real(read.size()) * (sparsity.discs() ? 2 * span : real(geometry.width));
    }
    double const work =
        (points * sparsity.summary().traits.cover + mixing * real(out_rows.size())) * (columns + line_ends);
    slowest = std::max(slowest, work + per_point_sent * halo);
  }
  return slowest;
}

Sparsity::Sparsity(Geometry const& geometry, DiscoFilter const& filter)
    : geometry_(geometry), discs_(Discs(geometry, filter)) {
  for (Index t = 0; t < geometry.out_height; ++t) points_before_.push_back(points_before_.back() + discs_->points(t));
  BasisTraits const traits = traits_of(filter);
  ReachSummary const all(reach({0, geometry.out_height}));
  summary_ = {points_before_.back() * traits.cover, traits, all.depth, all.padding};
  count_arcs();
}

Sparsity::Sparsity(Geometry const& geometry, Index entries)
    : geometry_(geometry),
      summary_{real(entries), {1, false, false}, geometry.height, geometry.height * geometry.width} {
  for (Index t = 1; t <= geometry.out_height; ++t)
    points_before_.push_back(real(entries) * real(t) / real(geometry.out_height));
  count_arcs();
}

Sparsity Sparsity::with_batch(Index batch) const {
  Sparsity other = *this;
  other.geometry_.batch = batch;
  other.count_arcs();
  return other;
}

void Sparsity::count_arcs() {
  // For a given psi, a guess: that the filters share their points, and those form a square.
  double const per_row = summary_.entries / real(geometry_.out_height);
  auto const side =
      lesser(geometry_.height, static_cast<Index>(std::ceil(std::sqrt(per_row / real(geometry_.filters)))));
  wide_before_.assign(1, {});
  for (Index t = 0; t < geometry_.out_height; ++t) {
    Index const arcs = discs_ ? discs_->rows_near(t).size() : side;
    double const entries = discs_ ? points({t, t + 1}) * summary_.traits.cover : per_row;
    wide_before_.push_back(wide_before_.back().plus(wide_row(geometry_, summary_.traits, entries, arcs)));
  }
  summary_.wide = wide_before_.back();
}

Range Sparsity::rows_read(Range out_rows) const {
  if (out_rows.empty()) return {};
  if (!discs_) return {0, geometry_.height};
  return {discs_->rows_near(out_rows.begin).begin, discs_->rows_near(out_rows.end - 1).end};
}

Reach Sparsity::reach(Range out_rows) const {
  if (discs_) return discs_->reach(out_rows);
  Range const rows = rows_read(out_rows);
  return {rows, std::vector<Index>(rows.size(), ceil_div(geometry_.width, 2)), rows.size()};
}

int choose_polar_ranks(Sparsity const& sparsity, int ranks) {
  int best = ranks;
  double least = std::numeric_limits<double>::infinity();
  for (int azimuth = 1; azimuth <= lesser<Index>(ranks, sparsity.geometry().fine_width()); ++azimuth) {
    if (ranks % azimuth != 0) continue;
    if (double const time = slowest_rank(sparsity, ranks / azimuth, azimuth); time < least) {
      least = time;
      best = ranks / azimuth;
    }
  }
  return best;
}

int choose_polar_ranks(Sparsity const& sparsity, int ranks, Element operand, DiscoConvOptions const& options) {
  std::string const name =
      kernels().choose(Problem{sparsity.geometry(), sparsity.summary(), ranks, 1, operand, options}).name;
  // In Fourier space all rows cost the same, and much less.
  bool const keeps_circles = name.find("fourier") != std::string::npos &&
                             (!options.kernel_name.empty() || 2 * ranks <= sparsity.geometry().out_height);
  return keeps_circles ? ranks : choose_polar_ranks(sparsity, ranks);
}

Prediction::Prediction(Sparsity sparsity, int polar_ranks, int azimuth_ranks, Element operand,
                       DiscoConvOptions const& options)
    : sparsity_(std::move(sparsity)),
      split_(even_split(sparsity_.geometry(), polar_ranks, azimuth_ranks)),
      problem_{sparsity_.geometry(), sparsity_.summary(), polar_ranks, azimuth_ranks, operand, options},
      kernel_(&kernels().choose(problem_)),
      bands_(polar_ranks) {
  Geometry const& geometry = sparsity_.geometry();
  std::vector<Index> readers(geometry.height);
  for (int polar = 0; polar < polar_ranks; ++polar) {
    sparsity_.require_feasible(split_.patch(polar, 0));
    Band& band = bands_[polar];
    Reach const reach = sparsity_.reach(split_.out_rows[polar]);
    band.reach = ReachSummary(reach);
    for (Index row = reach.rows.begin; row < reach.rows.end; ++row) {
      if (split_.rows[polar].contains(row) || reach.of(row) == Reach::unread) continue;
      ++band.rows_received;
      ++readers[row];
    }
    for (auto const& [columns, rows] : band.reach.rows_by_reach) {
      if (arcs_.count(columns) == 0) arcs_[columns] = arc_traffic(columns);
    }
  }
  for (Index row = 0; row < geometry.height; ++row) bands_[owner_of(split_.rows, row)].rows_sent += readers[row];

  Index planes = std::numeric_limits<Index>::max();
  for (int polar = 0; polar < polar_ranks; ++polar) {
    for (int azimuth = 0; azimuth < azimuth_ranks; ++azimuth) {
      problem_.patch = split_.patch(polar, azimuth);
      planes = lesser(planes, most_planes(problem_, halo(polar, azimuth)));
    }
  }
  problem_.pass = largest_pass(problem_, planes);
}

Prediction::ArcTraffic Prediction::arc_traffic(Index reach) const {
  std::size_t const ranks = split_.columns.size();
  ArcTraffic traffic{std::vector<Index>(ranks), std::vector<Index>(ranks)};
  for (int reader = 0; reader < static_cast<int>(ranks); ++reader) {
    for_each_owner(split_.columns, sparsity_.geometry().arc(split_.out_columns[reader], reach),
                   [&](int owner, Range part) {
                     if (owner == reader) return;
                     traffic.sent[owner] += part.size();
                     traffic.received[reader] += part.size();
                   });
  }
  return traffic;
}

HaloSizes Prediction::halo(int polar, int azimuth) const {
  Band const& band = bands_[polar];
  Index const width = split_.columns[azimuth].size();
  HaloSizes sizes{band.rows_sent * width, 0, band.rows_received * width};
  for (auto const& [reach, rows] : band.reach.rows_by_reach) {
    sizes.azimuth_sent += rows * arcs_.at(reach).sent[azimuth];
    sizes.received += rows * arcs_.at(reach).received[azimuth];
  }
  return sizes;
}

double Prediction::backward_kernel_bytes(Problem const& own, int polar, int azimuth) const {
  Geometry const& g = own.geometry;
  Problem adjoint = adjoint_problem(own, kernel_->form);
  Entry const& entry = kernels().choose(adjoint);
  adjoint.reach = mirrored(own.reach, g, own.patch.out_rows.size());
  double held = 0;
  Index workspace = g.weights() * own.operand_bytes();
  auto const add = [&](KernelMemory const& memory) {
    held += memory.held_bytes;
    workspace = greater(workspace, memory.workspace_bytes);
  };
  auto const add_block = [&](Index rows, Range columns, bool is_own, double share) {
    if (rows == 0 || columns.empty()) return;
    Problem block = block_problem(adjoint, own, rows, columns, is_own);
    block.points *= share;
    block.wide = WideRows().plus(block.wide, share);
    add(entry.memory(block));
    adjoint.shares_weights = true;
  };
  // The rows of a halo lie at the rims of the filters that read them.
  Index const foreign = bands_[polar].rows_received;
  double const foreign_share =
      real(foreign) / real(greater<Index>(own.reach.span, 1)) / (foreign < own.reach.span ? 2 : 1);
  add_block(own.patch.rows.size(), own.patch.columns, true, 1 - foreign_share);
  add_block(foreign, own.patch.columns, false, foreign_share);
  std::map<std::pair<Index, Index>, Index> rows_of_arc;
  for (auto const& [reach, rows] : own.reach.rows_by_reach) {
    for_each_owner(split_.columns, g.arc(own.patch.out_columns, reach), [&, count = rows](int owner, Range part) {
      if (owner != azimuth) rows_of_arc[{part.begin, part.end}] += count;
    });
  }
  for (auto const& [arc, rows] : rows_of_arc)
    add_block(rows, {arc.first, arc.second}, false, 1 / real(rows_of_arc.size()));
  if (!adjoint.weight_gradient) {
    Problem const for_weights = weight_gradient_problem(own, kernel_->form);
    add(kernels().choose(for_weights).memory(for_weights));
  }

  return held + real(greater<Index>(0, workspace - kernel_->memory(own).workspace_bytes));
}

Cost Prediction::cost(int polar, int azimuth) const {
  Problem own = problem_;
  own.patch = split_.patch(polar, azimuth);
  own.reach = bands_[polar].reach;
  own.points = sparsity_.points(own.patch.out_rows);
  own.wide = sparsity_.wide_rows(own.patch.out_rows);
  HaloSizes const moved = halo(polar, azimuth);
  double const bytes = real(own.operand_bytes());
  double const sent = real(moved.sent());
  Cost cost;
  cost.sent_bytes = sent * real(own.geometry.batch * own.geometry.channels) * bytes;
  cost.sent_is_bound = !sparsity_.discs();
  cost.workspace_bytes = real(moved.outgoing() + moved.received) * real(own.pass.planes()) * bytes +
                         sent / real(greater<Index>(own.patch.columns.size(), 1)) * sizeof(Run);
  if (!own.idle()) cost.workspace_bytes += kernel_->memory(own).total() + real(own.geometry.outputs * own.real_bytes());
  if (own.options.gradients) {
    cost.sent_bytes += real(moved.received) * real(own.geometry.batch * own.geometry.channels * own.real_bytes());
    cost.workspace_bytes +=
        backward_buffer_bytes(own, moved) + (own.idle() ? 0 : backward_kernel_bytes(own, polar, azimuth));
  }
  if (!sparsity_.discs()) {
    // A given psi is sorted on the host, and its taps stay there until the plan is complete.
    cost.workspace_bytes = std::max(cost.workspace_bytes + own.points * sizeof(Tap), 2 * own.points * sizeof(Nonzero));
  }
  return cost;
}

}  // namespace shardops::disco
