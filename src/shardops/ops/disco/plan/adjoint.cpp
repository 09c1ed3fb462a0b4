#include "shardops/ops/disco/plan/adjoint.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <tuple>

namespace shardops::disco {
namespace {

/// The adjoint gets the gradient of the weights for one more product, if it filters first. The forward side has to
/// filter again, but leaves the adjoint its choice.
bool adjoint_side_is_cheaper(Problem const& forward) {
  Geometry const& g = forward.geometry;
  DiscoAlgorithm const algorithm = forward.options.algorithm;
  double const taps = forward.psi.entries * real(g.period());
  double const input_product = real(g.weights()) * real(g.height * g.width);
  double const output_product = real(g.weights()) * real(g.out_height * g.out_width);
  double const filters_first = real(g.outputs) * taps + input_product;
  double const forward_side = real(g.channels) * taps + output_product;
  double const adjoint =
      algorithm == DiscoAlgorithm::automatic ? std::min(filters_first, 1.2 * forward_side) : filters_first;
  return algorithm != DiscoAlgorithm::weights_first && filters_first + input_product <= adjoint + forward_side;
}

Problem without_forward_options(Problem problem, Kernel form) {
  problem.options.kernel = form;
  problem.options.kernel_name = {};
  problem.options.activation = Activation::none;
  return problem;
}

}  // namespace

Problem adjoint_problem(Problem const& forward, Kernel form) {
  Geometry const& g = forward.geometry;
  Problem adjoint = without_forward_options(forward, form);
  adjoint.geometry = {g.batch,      g.outputs,   g.channels, g.groups, g.filters,
                      g.out_height, g.out_width, g.height,   g.width,  !g.transpose};
  adjoint.weight_gradient = adjoint_side_is_cheaper(forward);
  adjoint.psi.depth = ceil_div(forward.psi.depth * g.out_height, g.height);
  adjoint.psi.padding =
      static_cast<Index>(real(forward.psi.padding) * real(g.out_height * g.out_width) / real(g.height * g.width));
  adjoint.pass.channels = {0, g.group_outputs()};
  return adjoint;
}

Problem weight_gradient_problem(Problem const& forward, Kernel form) {
  Problem problem = without_forward_options(forward, form);
  problem.options.algorithm = DiscoAlgorithm::filters_first;
  problem.weight_gradient = problem.shares_weights = true;
  return problem;
}

Problem block_problem(Problem adjoint, Problem const& forward, Index rows, Range columns, bool is_own) {
  adjoint.geometry.height = forward.patch.out_rows.size();
  adjoint.geometry.out_height = rows;
  adjoint.patch = {{0, adjoint.geometry.height}, {0, rows}, forward.patch.out_columns, columns};
  // As if it were one of several, a halo copies the few rows that it reads.
  adjoint.polar_ranks = is_own ? 1 : 2;

  return adjoint;
}

std::vector<AdjointBlock> adjoint_blocks(Patch const& patch, HaloPlan const& halo) {
  using Kind = AdjointBlock::Kind;
  std::map<std::tuple<Kind, Index, Index>, std::vector<ReceivedColumns>> alike;
  for (ReceivedColumns const& each : halo.received) {
    Kind const kind = intersect(each.columns, patch.columns).empty() ? Kind::arcs : Kind::rows;
    if (!each.columns.empty()) alike[{kind, each.columns.begin, each.columns.end}].push_back(each);
  }
  std::vector<AdjointBlock> blocks;
  for (auto const& [key, parts] : alike) {
    AdjointBlock& block = blocks.emplace_back(AdjointBlock{std::get<Kind>(key), parts[0].columns});
    Place to{0, static_cast<Index>(parts.size()) * block.columns.size(), 0};
    for (ReceivedColumns const& each : parts) {
      block.rows.push_back(each.row);
      block.runs.push_back({true, each.place, to, block.columns.size()});
      to.offset += block.columns.size();
    }
  }
  if (patch.rows.empty() || patch.columns.empty()) return blocks;
  blocks.push_back({Kind::own, patch.columns});
  for (Index row = patch.rows.begin; row < patch.rows.end; ++row) blocks.back().rows.push_back(row);
  return blocks;
}

AdjointPsi::AdjointPsi(Problem const& forward, PsiRows const& psi)
    : geometry_(forward.geometry),
      patch_(forward.patch),
      rows_(psi.reach.rows),
      cover_(psi.cover),
      taps_(rows_.size()) {
  for_each_piece(patch_.out_rows, 4 * Index{host_workers()}, [&](Range some) {
    auto row = static_cast<int>(some.begin - patch_.out_rows.begin);
    for (std::vector<Tap> const& taps : map_rows(some, psi.taps)) {
      for (Tap const& tap : taps) taps_[tap.h - rows_.begin].push_back({tap.k, row, tap.w, tap.value});
      ++row;
    }
  });
  host_for("shardops::disco::plan", rows_.size(),
           [&](Index row, int /*worker*/) { std::sort(taps_[row].begin(), taps_[row].end()); });
}

std::vector<Tap> AdjointPsi::taps_of(AdjointBlock const& block, Index row) const {
  if (!rows_.contains(row)) return {};
  std::vector<Tap> taps = taps_[row - rows_.begin];
  if (block.kind != AdjointBlock::Kind::arcs) return taps;
  // Most taps lead from the columns of another rank to none of this one's outputs.
  auto const misses = [&](Tap const& tap) {
    Range const positions = geometry_.positions(patch_.out_columns);
    Index const first = positions.begin * geometry_.in_step() + geometry_.in_offset(tap.w);
    Index const start = floor_mod(block.columns.begin - first, geometry_.width);
    return start >= positions.size() * geometry_.in_step() && start + block.columns.size() <= geometry_.width;
  };
  taps.erase(std::remove_if(taps.begin(), taps.end(), misses), taps.end());
  return taps;
}

PsiRows AdjointPsi::rows_of(AdjointBlock const& block, Geometry const& adjoint) const {
  PsiRows psi{{{0, adjoint.height}, std::vector<Index>(adjoint.height, Reach::unread)},
              cover_,
              [this, &block](Index row) { return taps_of(block, block.rows[row]); }};
  for (Index const row : block.rows) psi.reach.include(adjoint, taps_of(block, row));
  return psi;
}

Arcs AdjointPsi::arcs_of(AdjointBlock const& block, Geometry const& adjoint, Reach const& reach) const {
  Range const own = patch_.out_columns;
  Arcs arcs(adjoint.height);
  for (Index row = 0; row < adjoint.height; ++row) {
    if (reach.of(row) == Reach::unread) continue;
    Range const arc = adjoint.arc(block.columns, reach.of(row));
    add_to_arc(arcs[row], arc, adjoint.width, own, {false, {0, adjoint.height * own.size(), row * own.size()}, {}, 0});
    for (Range const others : {Range{0, own.begin}, Range{own.end, adjoint.width}}) {
      add_to_arc(arcs[row], arc, adjoint.width, others, {true, {}, {}, 0});
    }
  }
  return arcs;
}

}  // namespace shardops::disco
