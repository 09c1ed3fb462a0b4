#include "shardops/ops/disco/device/window.hpp"

#include <algorithm>

#include "shardops/exec/copy.hpp"

namespace shardops::disco {
namespace {

struct ListedTap {
  Index offset;
  int filter;
  double value;
};

/// TapLists in host memory.
template <class R>
struct HostTapLists {
  std::vector<Range> lists;
  std::vector<Index> offsets;
  std::vector<R> factors;

  void append(std::vector<ListedTap>& list, int block_filters) {
    std::sort(list.begin(), list.end(), [](ListedTap const& a, ListedTap const& b) { return a.offset < b.offset; });
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (i == 0 || list[i].offset != list[i - 1].offset) {
        offsets.push_back(list[i].offset);
        factors.resize(factors.size() + block_filters);
      }
      factors.end()[list[i].filter - block_filters] = static_cast<R>(list[i].value);
    }
    lists.push_back({lists.empty() ? 0 : lists.back().end, static_cast<Index>(offsets.size())});
  }

  void append(HostTapLists const& more) {
    auto const before = static_cast<Index>(offsets.size());
    for (Range const list : more.lists) lists.push_back({before + list.begin, before + list.end});
    offsets.insert(offsets.end(), more.offsets.begin(), more.offsets.end());
    factors.insert(factors.end(), more.factors.begin(), more.factors.end());
  }
};

}  // namespace

WindowLayout::WindowLayout(Problem const& problem, Index most_planes)
    : points(problem.reach.arc_points(problem.geometry, problem.patch.out_columns)) {
  // Only what it has beyond the shard counts against the limit.
  Index const shard = problem.patch.rows.size() * problem.patch.columns.size();
  Index const excess = greater<Index>(0, points - shard) * problem.operand_bytes();
  if (excess > 0) most_planes = lesser(most_planes, problem.workspace_limit() / 2 / excess);
  pass = largest_pass(problem.pass.slabs.size(), problem.pass.channels.size(), most_planes);
  spare_bytes = problem.workspace_limit() - pass.planes() * excess;
  totals = problem.needs_carries(pass.channels.size()) ? problem.slab_outputs() : 0;
}

template <class T>
WindowKernel<T>::WindowKernel(Problem const& problem, WindowLayout const& layout)
    : problem_(problem),
      layout_(layout),
      weight_("shardops::disco::weight", problem.geometry.weights()),
      totals_("shardops::disco::totals", layout.totals) {}

template <class T>
KernelMemory WindowKernel<T>::memory_with(Problem const& problem, WindowLayout const& layout,
                                          Index own_workspace_bytes) {
  double const cover = problem.psi.traits.cover;
  double const blocks = real(layout.blocks(problem.geometry));
  double const taps = problem.points * (layout.block_filters == 1 ? cover : std::min(blocks, cover));
  double const lists = real(problem.patch.out_rows.size() * problem.geometry.out_step()) * blocks;
  double runs = 0;
  for (auto const& [reach, rows] : problem.reach.rows_by_reach) runs += real(reach > 0 ? 3 * rows : rows);
  return {real(problem.geometry.weights()) * sizeof(T) + taps * (layout.block_filters * sizeof(R) + sizeof(Index)) +
              lists * sizeof(Range) + runs * sizeof(Run) + real(layout.totals) * sizeof(R),
          Workspace::bytes_for([&](Workspace& workspace) {
            workspace.take<T>(layout.pass.planes(), layout.points);
            workspace.take_part(own_workspace_bytes);
          })};
}

template <class T>
void WindowKernel<T>::set_psi(Space const& space, PsiRows const& psi, Arcs const& arcs) {
  Geometry const& geometry = problem_.geometry;
  std::vector<Index> starts{0};
  std::vector<Run> runs;
  for (std::vector<Run> const& arc : arcs) {
    Index const start = starts.back();
    starts.push_back(start);
    for (Run run : arc) {
      run.to = {0, layout_.points, start + run.to.offset};
      runs.push_back(run);
      starts.back() += run.count;
    }
  }
  Index const blocks = layout_.blocks(geometry);
  auto rows = map_rows(problem_.patch.out_rows, [&](Index t) {
    std::vector<std::vector<ListedTap>> lists(geometry.out_step() * blocks);
    for (Tap const& tap : psi.taps(t)) {
      Index const offset = starts[tap.h - psi.reach.rows.begin] + psi.reach.of(tap.h) + geometry.in_offset(tap.w);
      lists[geometry.out_phase(tap.w) * blocks + (layout_.mixed ? 0 : tap.k / layout_.block_filters)].push_back(
          {offset + (layout_.mixed ? tap.k * layout_.points : 0), tap.k % layout_.block_filters, tap.value});
    }
    HostTapLists<R> row;
    for (auto& list : lists) row.append(list, layout_.block_filters);
    return row;
  });
  HostTapLists<R> all;
  for (HostTapLists<R>& row : rows) all.append(std::exchange(row, {}));
  runs_ = to_device(space, "shardops::disco::arcs", runs);
  lists_ = to_device(space, "shardops::disco::lists", all.lists);
  offsets_ = to_device(space, "shardops::disco::offsets", all.offsets);
  factors_ = to_device(space, "shardops::disco::psi", all.factors);
}

template <class T>
void WindowKernel<T>::set_weights(Space const& space, In<T, 3> weight) {
  copy_weights<T>(space, weight, weight_, layout_.mixed);
}

template <class T>
TapLists<Real<T>> WindowKernel<T>::taps_of(Range rows) const {
  Geometry const& geometry = problem_.geometry;
  auto const lists = view_of(lists_, problem_.patch.out_rows.size(), geometry.out_step(), layout_.blocks(geometry));
  return {Kokkos::subview(lists, span(rows), Kokkos::ALL(), Kokkos::ALL()),
          view_of(offsets_),
          view_of(factors_, offsets_.size(), layout_.block_filters),
          geometry.in_step(),
          geometry.positions(problem_.patch.out_columns),
          problem_.patch.out_columns};
}

template <class T>
void WindowKernel<T>::multiply(Space const& space, Range slabs, Product<T, R> const& product, Index b_step,
                               Index c_step) const {
  Index const groups = problem_.geometry.groups;
  Index const a_step = weight_.size() / groups;
  auto const launch = [&](Index slab, Index count, Index step) {
    auto first = product;
    first.a.data += slab % groups * a_step;
    first.b.data += (slab - slabs.begin) * b_step;
    first.c.data += (slab - slabs.begin) * c_step;
    gemm<T>(space, first, {count, step == groups ? 0 : a_step, step * b_step, step * c_step});
  };
  if (groups * groups <= slabs.size()) {
    for (Index slab = slabs.begin; slab < slabs.begin + groups; ++slab) {
      launch(slab, ceil_div(slabs.end - slab, groups), groups);
    }
    return;
  }
  for (Index slab = slabs.begin; slab < slabs.end; slab = round_up(slab + 1, groups)) {
    launch(slab, lesser(round_up(slab + 1, groups), slabs.end) - slab, 1);
  }
}

template <class T>
void WindowKernel<T>::run(Space const& space, Operands<T> const& operands, Workspace workspace,
                          Progress& progress) const {
  Out<R, 4> const y = operands.y;
  if (operands.pass.channels.begin == 0) {
    fill_bias<R>(space, operands.bias, operands.pass.slabs,
                 reshaped(y, side(y, 0), side(y, 1), side(y, 2) * side(y, 3)));
  }
  if (layout_.points == 0) return progress.advance(operands.pass.planes() * side(y, 2));
  auto const window = workspace.take<T>(layout_.pass.planes() * layout_.points);
  for_each_pass(operands.pass, layout_.pass, [&](Pass const& part) {
    Index const first = operands.plane(part.slabs.begin, part.channels.begin);
    copy_runs<T>(space, view_of(runs_), operands.x, {first, first + part.planes()}, window);
    convolve(space, part, reshaped(window, part.planes(), layout_.points), y, workspace, progress);
    if (layout_.totals == 0) return;
    carry_slab<R>(space, Kokkos::subview(reshaped(y, side(y, 0), layout_.totals), part.slabs.begin, Kokkos::ALL()),
                  view_of(totals_), part.channels.begin == 0, part.channels.end == problem_.geometry.group_channels());
  });
}

template class WindowKernel<float>;
template class WindowKernel<double>;
template class WindowKernel<bfloat16>;

}  // namespace shardops::disco
