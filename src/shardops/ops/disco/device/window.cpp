#include "shardops/ops/disco/device/window.hpp"

#include <algorithm>

#include "shardops/exec/copy.hpp"
#include "shardops/ops/disco/device/copies.hpp"
#include "shardops/ops/disco/device/thin_products.hpp"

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

/// The runs that fill a plane of the window. `starts` gets the place of each of Reach::rows there.
std::vector<Run> window_runs(Problem const& problem, WindowLayout const& layout, Reach const& reach, Arcs const& arcs,
                             std::vector<Index>& starts) {
  Index const width = problem.geometry.width;
  std::vector<Run> runs;
  Index end = 0;
  for (Index h = reach.rows.begin; h < reach.rows.end; ++h) {
    starts.push_back(layout.borrowed ? h * width : end);
    if (layout.borrowed) continue;
    for (Run run : arcs[h - reach.rows.begin]) {
      // Any run of a whole circle tells where all of it is.
      if (problem.azimuth_ranks == 1) {
        run.from.offset -= floor_mod(run.to.offset - reach.of(h), width);
        run.to.offset = 0;
        run.count = width;
      }
      run.to = {0, layout.points, starts.back() + run.to.offset};
      runs.push_back(run);
      end += run.count;
      if (problem.azimuth_ranks == 1) break;
    }
  }
  return runs;
}

/// Cuts the `lists` [rows, phases, blocks] of a band into tasks of like work, for a row near a pole may have a hundred
/// times the taps of most.
void append_tasks(Problem const& problem, WindowLayout const& layout, std::vector<Range> const& lists, Range band,
                  std::vector<CorrelationTask>& tasks) {
  Index const per_row = problem.geometry.out_step() * layout.blocks;
  Index const positions = problem.geometry.positions(problem.patch.out_columns).size();
  Index const all_taps = lists[band.end * per_row - 1].end - lists[band.begin * per_row].begin;
  for (Index list = band.begin * per_row; list < band.end * per_row; ++list) {
    Range const taps = lists[list];
    Index const length = ceil_div(positions, 1 + layout.spare_tasks * taps.size() / greater<Index>(1, all_taps));
    int slices = 1;
    while (slices < 8 && 2 * slices * length <= team_threads && taps.size() > 256 * slices) slices *= 2;
    for_each_piece({0, positions}, round_up(length, team_threads / slices), [&](Range part) {
      tasks.push_back({taps, static_cast<int>(list / per_row), static_cast<int>(list % per_row / layout.blocks),
                       static_cast<int>(list % layout.blocks * layout.block_filters), static_cast<int>(part.begin),
                       static_cast<int>(part.end), slices});
    });
  }
}

template <class T>
Strided<T, 3> stack_of(Matrix<T> const& first, Index count, Index step) {
  return Strided<T, 3>(first.data, Kokkos::LayoutStride(count, step, first.rows, first.stride, first.columns, 1));
}

}  // namespace

template <class T>
WindowKernel<T>::WindowKernel(Problem const& problem, WindowLayout const& layout)
    : problem_(problem),
      layout_(layout),
      weight_("shardops::disco::weight", problem.kept_weights()),
      totals_("shardops::disco::totals", layout.totals) {}

template <class T>
std::string WindowKernel<T>::method() const {
  return std::string(layout_.mixed ? "weights_first" : "filters_first") +
         (layout_.fourier ? " team fourier" : " team") + (layout_.thin ? " thin" : " gemm");
}

template <class T>
KernelMemory WindowKernel<T>::memory_with(Problem const& problem, WindowLayout const& layout) {
  double const cover = problem.psi.traits.cover;
  double const taps = problem.points * (layout.block_filters == 1 ? cover : std::min(real(layout.blocks), cover));
  double runs = 0;
  for (auto const& [reach, rows] : problem.reach.rows_by_reach) {
    if (!layout.borrowed) runs += real(reach > 0 && problem.azimuth_ranks > 1 ? 3 * rows : rows);
  }
  return {real(problem.kept_weights()) * sizeof(T) + taps * (layout.block_filters * sizeof(R) + sizeof(Index)) +
              real(layout.tasks) * sizeof(CorrelationTask) + runs * sizeof(Run) + real(layout.totals) * sizeof(R) +
              (layout.fourier ? FourierRows<R>::held_bytes(problem, layout.rows) : 0),
          Workspace::bytes_for([&](Workspace& workspace) { return Temporaries<T>(workspace, problem, layout); })};
}

template <class T>
void WindowKernel<T>::set_psi(Space const& space, PsiRows const& psi, Arcs const& arcs) {
  Geometry const& geometry = problem_.geometry;
  std::vector<Index> starts;
  runs_ = to_device(space, "shardops::disco::arcs", window_runs(problem_, layout_, psi.reach, arcs, starts));
  Index const blocks = layout_.blocks;
  auto rows = map_rows(problem_.patch.out_rows, [&](Index t) {
    std::vector<std::vector<ListedTap>> lists(geometry.out_step() * blocks);
    for (Tap const& tap : psi.taps(t)) {
      Index const column = geometry.in_offset(tap.w);
      Index const offset =
          starts[tap.h - psi.reach.rows.begin] +
          (problem_.azimuth_ranks == 1 ? floor_mod(column, geometry.width) : psi.reach.of(tap.h) + column);
      lists[geometry.out_phase(tap.w) * blocks + (layout_.mixed ? 0 : tap.k / layout_.block_filters)].push_back(
          {offset + (layout_.mixed ? tap.k * layout_.points : 0), tap.k % layout_.block_filters, tap.value});
    }
    HostTapLists<R> row;
    for (auto& list : lists) row.append(list, layout_.block_filters);
    return row;
  });
  HostTapLists<R> all;
  for (HostTapLists<R>& row : rows) all.append(std::exchange(row, {}));
  std::vector<CorrelationTask> tasks;
  first_tasks_ = {0};
  for_each_piece({0, problem_.patch.out_rows.size()}, layout_.band, [&](Range band) {
    append_tasks(problem_, layout_, all.lists, band, tasks);
    first_tasks_.push_back(static_cast<Index>(tasks.size()));
  });
  // As many as `memory` can know of.
  tasks.resize(layout_.tasks);
  tasks_ = to_device(space, "shardops::disco::tasks", tasks);
  offsets_ = to_device(space, "shardops::disco::offsets", all.offsets);
  factors_ = to_device(space, "shardops::disco::psi", all.factors);
  if (layout_.fourier) fourier_ = FourierRows<R>(space, problem_, psi, starts, layout_.rows);
}

template <class T>
void WindowKernel<T>::set_weights(Space const& space, In<T, 3> weight) {
  copy_weights<T>(space, weight, weight_, layout_.mixed);
}

template <class T>
TapLists<Real<T>> WindowKernel<T>::taps_of(Index first_row) const {
  Geometry const& geometry = problem_.geometry;
  Index const band = first_row / layout_.band;
  return {Kokkos::subview(view_of(tasks_), span({first_tasks_[band], first_tasks_[band + 1]})),
          view_of(offsets_),
          view_of(factors_, offsets_.size(), layout_.block_filters),
          static_cast<int>(problem_.azimuth_ranks == 1 ? geometry.width : 0),
          static_cast<int>(geometry.in_step()),
          static_cast<int>(geometry.out_step()),
          geometry.positions(problem_.patch.out_columns).begin,
          problem_.patch.out_columns};
}

template <class T>
void WindowKernel<T>::multiply(Space const& space, Range slabs, Product<T, R> const& product, Index b_step,
                               Index c_step, In<R, 2> bias, Activation activation) const {
  Index const groups = problem_.geometry.groups;
  Index const a_step = weight_.size() / groups;
  if (layout_.thin) {
    return ThinProducts<T>{stack_of(product.a, groups, a_step),
                           stack_of(product.b, slabs.size(), b_step),
                           stack_of(product.c, slabs.size(), c_step),
                           slabs.begin,
                           bias,
                           product.beta != 0 && bias.size() == 0,
                           activation}
        .launch(space);
  }
  auto const launch = [&](Index slab, Index count, Index step) {
    auto first = product;
    first.a.data += slab % groups * a_step;
    first.b.data += (slab - slabs.begin) * b_step;
    first.c.data += (slab - slabs.begin) * c_step;
    Batch const batch{count, step == groups ? 0 : a_step, step * b_step, step * c_step};
    if constexpr (std::is_same_v<T, float>) {
      if (problem_.options.tf32) return gemm_tf32(space, first, batch);
    }
    gemm<T>(space, first, batch);
  };
  if (groups * groups <= slabs.size()) {
    for (Index slab = slabs.begin; slab < slabs.begin + groups; ++slab) {
      launch(slab, ceil_div(slabs.end - slab, groups), groups);
    }
  } else {
    for (Index slab = slabs.begin; slab < slabs.end; slab = round_up(slab + 1, groups)) {
      launch(slab, lesser(round_up(slab + 1, groups), slabs.end) - slab, 1);
    }
  }
  activate_planes<R>(space, activation, stack_of(product.c, slabs.size(), c_step));
}

template <class T>
void WindowKernel<T>::run(Space const& space, Operands<T> const& operands, Workspace workspace,
                          Progress& progress) const {
  Out<R, 4> const y = operands.y;
  bool const adds_bias = layout_.points > 0 && (layout_.fourier || (layout_.thin && !layout_.mixed));
  if (operands.pass.channels.begin == 0 && !adds_bias && operands.makes_y()) {
    fill_bias<R>(space, operands.bias, operands.pass.slabs,
                 reshaped(y, side(y, 0), side(y, 1), side(y, 2) * side(y, 3)));
  }
  Index const channels = problem_.geometry.group_channels();
  if (layout_.points == 0) {
    if (operands.pass.channels.end == channels && operands.makes_y()) {
      Matrix<R> const slab(&y.data()[operands.pass.slabs.begin * problem_.slab_outputs()], 1, problem_.slab_outputs());
      activate_planes<R>(space, problem_.options.activation, stack_of(slab, operands.pass.slabs.size(), slab.columns));
    }
    return progress.advance(operands.pass.planes() * side(y, 2));
  }
  Temporaries<T> const temporaries(workspace, problem_, layout_);
  for_each_pass(operands.pass, layout_.pass, [&](Pass const& part) {
    Index const first = operands.plane(part.slabs.begin, part.channels.begin);
    Range const planes{first, first + part.planes()};
    if (!layout_.borrowed) copy_runs<T>(space, view_of(runs_), operands.x, planes, temporaries.window);
    T const* const window =
        layout_.borrowed ? operands.x.own.data() + first * layout_.points : temporaries.window.data();
    convolve(space, part, view_of(window, part.planes(), layout_.points),
             adds_bias && part.channels.begin == 0 ? operands.bias : In<R, 2>(), operands, temporaries, progress);
    if (layout_.totals == 0 || !operands.makes_y()) return;
    carry_slab<R>(space, Kokkos::subview(reshaped(y, side(y, 0), layout_.totals), part.slabs.begin, Kokkos::ALL()),
                  view_of(totals_), part.channels.begin == 0, part.channels.end == channels,
                  problem_.options.activation);
  });
}

template class WindowKernel<float>;
template class WindowKernel<double>;
template class WindowKernel<bfloat16>;

}  // namespace shardops::disco
