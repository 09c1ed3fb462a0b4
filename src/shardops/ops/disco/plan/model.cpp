#include "shardops/ops/disco/plan/model.hpp"

#include <cmath>
#include <limits>

#include "shardops/ops/disco/host/row_program.hpp"
#include "shardops/ops/disco/plan/given_psi.hpp"

namespace shardops::disco {
namespace {

double host_psi_bytes(Job const& job, BasisTraits const& traits, double points) {
  Problem const& problem = job.problem;
  bool const folded = traits.mirrored && job.can_fold();
  double const factors = points * traits.cover / (folded ? 2 : 1);
  double const rows = real(job.patch.out_rows.size());
  double offsets = 0;
  double steps = 0;
  if (job.schedule.weights_first()) {
    // Blocks of lines are seldom full, and their rims feed fewer lines still.
    offsets = traits.dense ? factors / 4 : factors / 1.5;
    steps = traits.dense ? 2 * rows + points / real(2 * greater<Index>(job.reach.depth, 1))
                         : rows * real(problem.out_step());
  } else {
    bool const apart = folded && !simd::odd_lines_can_join() && problem.filters > 1;
    Index const block = simd::most_lines + (folded && !apart ? simd::most_odd_lines : 0);
    Index const blocks = greater<Index>(ceil_div(problem.filters, block), apart ? 2 : 1);
    offsets = points * (traits.dense ? real(blocks) : traits.cover) * (job.circular() ? 2 : 1);
    steps = rows * real(problem.out_step() * (traits.dense ? blocks : problem.filters)) + offsets / 512;
  }
  return factors * real(job.schedule.real_bytes()) + offsets * sizeof(Index) + steps * sizeof(Step);
}

double host_bytes(Job const& job, BasisTraits const& traits, double points) {
  Problem const& problem = job.problem;
  HostSizes const sizes(job);
  double const weights = real(problem.outputs) * real(problem.group_channels() * problem.filters + 1);
  return (weights + real(sizes.workers) * real(sizes.per_worker())) * real(job.schedule.real_bytes()) +
         host_psi_bytes(job, traits, points);
}

double team_bytes(Job const& job, BasisTraits const& traits, double points) {
  Problem const& problem = job.problem;
  Schedule const& schedule = job.schedule;
  TeamSizes const sizes(job);
  int const block = team_block_filters(job, traits.cover);
  double const blocks = schedule.weights_first() ? 1 : real(ceil_div(problem.filters, block));
  double const taps = points * (block == 1 ? traits.cover : std::min(blocks, traits.cover));
  double const lists = real(job.patch.out_rows.size() * problem.out_step()) * blocks;
  double const middle = real(sizes.middle);
  double const operands = real(problem.outputs * problem.group_channels() * problem.filters) +
                          real(schedule.pass.planes()) * real(sizes.window) + (schedule.weights_first() ? 0 : middle);
  double const reals = real(problem.outputs) + taps * block + (schedule.weights_first() ? middle : 0);
  double runs = 0;
  for (auto const& [reach, rows] : job.reach.rows_by_reach) runs += real(reach > 0 ? 3 * rows : rows);
  return operands * real(schedule.operand_bytes()) + reals * real(schedule.real_bytes()) +
         (taps + lists) * sizeof(Index) + runs * sizeof(Run);
}

/// The time of the busiest rank for one channel, in multiply-adds.
double slowest_rank(Outline const& outline, int polar_ranks, int azimuth_ranks) {
  // What a point costs to send, and the columns' worth of work that the ends of a line add.
  constexpr double per_point_sent = 100;
  constexpr double line_ends = 24;
  Problem const& problem = outline.problem();
  double const columns = real(ceil_div(problem.period(), azimuth_ranks));
  double const mixing = real(problem.group_outputs() * problem.filters * problem.out_step());
  double slowest = 0;
  for (int polar = 0; polar < lesser<Index>(polar_ranks, problem.out_height); ++polar) {
    Range const out_rows = even_part(problem.out_height, polar_ranks, polar);
    Range const read = outline.rows_read(out_rows);
    double const points = outline.points(out_rows);
    double const foreign_rows =
        real(read.size() - intersect(read, even_part(problem.height, polar_ranks, polar)).size());
    double halo = foreign_rows * columns * real(problem.in_step());
    if (azimuth_ranks > 1) {
      double const span = points / real(out_rows.size() * greater<Index>(outline.workload().depth, 1));
      halo += real(read.size()) * (outline.discs() ? 2 * span : real(problem.width));
    }
    double const work = (points * outline.traits().cover + mixing * real(out_rows.size())) * (columns + line_ends);
    slowest = std::max(slowest, work + per_point_sent * halo);
  }
  return slowest;
}

}  // namespace

Outline::Outline(Problem const& problem, DiscoFilter const& filter)
    : problem_(problem), discs_(Discs(problem, filter)), traits_(traits_of(filter)) {
  for (Index t = 0; t < problem.out_height; ++t) {
    points_before_.push_back(points_before_.back() + discs_->points(t));
    depth_ = greater(depth_, discs_->rows_near(t).size());
  }
}

Outline::Outline(Problem const& problem, Index entries)
    : problem_(problem), traits_{1, false, false}, depth_(problem.height) {
  for (Index t = 1; t <= problem.out_height; ++t)
    points_before_.push_back(real(entries) * real(t) / real(problem.out_height));
}

Workload Outline::workload() const {
  return {points_before_.back() * traits_.cover, traits_.mirrored, depth_, !discs_};
}

Range Outline::rows_read(Range out_rows) const {
  if (out_rows.empty()) return {};
  if (!discs_) return {0, problem_.height};
  return {discs_->rows_near(out_rows.begin).begin, discs_->rows_near(out_rows.end - 1).end};
}

ReachSummary Outline::reach(Range out_rows) const {
  if (discs_) return ReachSummary(discs_->reach(out_rows));
  ReachSummary everything;
  if (out_rows.empty()) return everything;
  everything.rows_by_reach[ceil_div(problem_.width, 2)] = everything.depth = everything.span = problem_.height;
  return everything;
}

int choose_polar_ranks(Outline const& outline, int ranks) {
  int best = ranks;
  double least = std::numeric_limits<double>::infinity();
  for (int azimuth = 1; azimuth <= lesser<Index>(ranks, outline.problem().fine_width()); ++azimuth) {
    if (ranks % azimuth != 0) continue;
    if (double const time = slowest_rank(outline, ranks / azimuth, azimuth); time < least) {
      least = time;
      best = ranks / azimuth;
    }
  }
  return best;
}

Prediction::Prediction(Outline outline, int polar_ranks, int azimuth_ranks, Element operand,
                       DiscoConvOptions const& options)
    : outline_(std::move(outline)),
      split_(even_split(outline_.problem(), polar_ranks, azimuth_ranks)),
      schedule_(choose_schedule(outline_.problem(), outline_.workload(), polar_ranks, azimuth_ranks, operand, options)),
      bands_(polar_ranks) {
  Problem const& problem = outline_.problem();
  std::vector<Index> readers(problem.height);
  for (int polar = 0; polar < polar_ranks; ++polar) {
    Band& band = bands_[polar];
    Range const out_rows = split_.out_rows[polar];
    Reach const reach = outline_.discs() ? outline_.discs()->reach(out_rows) : Reach();
    band.reach = outline_.discs() ? ReachSummary(reach) : outline_.reach(out_rows);
    Range const read = outline_.rows_read(out_rows);
    for (Index row = read.begin; row < read.end; ++row) {
      if (split_.rows[polar].contains(row) || (outline_.discs() && reach.of(row) == Reach::unread)) continue;
      ++band.rows_received;
      ++readers[row];
    }
    for (auto const& [columns, rows] : band.reach.rows_by_reach) {
      if (arcs_.count(columns) == 0) arcs_[columns] = arc_traffic(columns);
    }
  }
  for (Index row = 0; row < problem.height; ++row) bands_[owner_of(split_.rows, row)].rows_sent += readers[row];

  Index planes = std::numeric_limits<Index>::max();
  for (int polar = 0; polar < polar_ranks; ++polar) {
    for (int azimuth = 0; azimuth < azimuth_ranks; ++azimuth) {
      planes = lesser(planes, most_planes(job(polar, azimuth), halo(polar, azimuth)));
    }
  }
  schedule_.pass = largest_pass(problem.slabs(), problem.group_channels(), planes);
}

Prediction::ArcTraffic Prediction::arc_traffic(Index reach) const {
  std::size_t const ranks = split_.columns.size();
  ArcTraffic traffic{std::vector<Index>(ranks), std::vector<Index>(ranks)};
  for (int reader = 0; reader < static_cast<int>(ranks); ++reader) {
    for_each_owner(split_.columns, outline_.problem().arc(split_.out_columns[reader], reach),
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

Job Prediction::job(int polar, int azimuth) const {
  return {outline_.problem(), split_.patch(polar, azimuth), bands_[polar].reach, schedule_};
}

Cost Prediction::cost(int polar, int azimuth) const {
  Job const own = job(polar, azimuth);
  HaloSizes const moved = halo(polar, azimuth);
  double const bytes = real(schedule_.operand_bytes());
  double const sent = real(moved.polar_sent + moved.azimuth_sent);
  Cost cost;
  cost.sent_bytes = sent * real(own.problem.batch * own.problem.channels) * bytes;
  cost.sent_is_bound = !outline_.discs();
  cost.workspace_bytes = real(moved.outgoing() + moved.received) * real(schedule_.pass.planes()) * bytes +
                         sent / real(greater<Index>(own.patch.columns.size(), 1)) * sizeof(Run);
  double const points = outline_.points(own.patch.out_rows);
  auto const stage_bytes = schedule_.kernel == Kernel::simd ? host_bytes : team_bytes;
  if (!own.idle()) cost.workspace_bytes += stage_bytes(own, outline_.traits(), points);
  if (!outline_.discs()) {
    // A given psi is sorted on the host, and its taps stay there until the plan is complete.
    cost.workspace_bytes = std::max(cost.workspace_bytes + points * sizeof(Tap), 2 * points * sizeof(Entry));
  }
  return cost;
}

}  // namespace shardops::disco
