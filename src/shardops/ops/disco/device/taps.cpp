#include "shardops/ops/disco/device/taps.hpp"

#include <algorithm>

namespace shardops::disco {
namespace {

struct Listed {
  Index offset;
  int filter;
  double value;
};

template <class R>
void append_list(TeamTaps<R>& taps, std::vector<Listed>& list, int block_filters) {
  std::sort(list.begin(), list.end(), [](Listed const& a, Listed const& b) { return a.offset < b.offset; });
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (i == 0 || list[i].offset != list[i - 1].offset) {
      taps.offsets.push_back(list[i].offset);
      taps.factors.resize(taps.factors.size() + block_filters);
    }
    taps.factors.end()[list[i].filter - block_filters] = static_cast<R>(list[i].value);
  }
  taps.starts.push_back(static_cast<Index>(taps.offsets.size()));
}

}  // namespace

std::vector<Index> window_starts(Job const& job, Reach const& reach) {
  std::vector<Index> starts{0};
  for (Index const columns : reach.columns) {
    starts.push_back(starts.back() +
                     (columns == Reach::unread ? 0 : job.problem.arc(job.patch.out_columns, columns).size()));
  }
  return starts;
}

template <class R>
TeamTaps<R> team_taps(Job const& job, PsiRows const& psi, int block_filters) {
  Problem const& problem = job.problem;
  bool const weights_first = job.schedule.weights_first();
  std::vector<Index> const starts = window_starts(job, psi.reach);
  Index const blocks = weights_first ? 1 : ceil_div(problem.filters, block_filters);
  auto rows = map_rows(job.patch.out_rows, [&](Index t) {
    std::vector<std::vector<Listed>> lists(problem.out_step() * blocks);
    for (Tap const& tap : psi.taps(t)) {
      Index const offset = starts[tap.h - psi.reach.rows.begin] + psi.reach.of(tap.h) + problem.in_offset(tap.w);
      lists[problem.out_phase(tap.w) * blocks + (weights_first ? 0 : tap.k / block_filters)].push_back(
          {offset + (weights_first ? tap.k * starts.back() : 0), tap.k % block_filters, tap.value});
    }
    TeamTaps<R> row;
    for (auto& list : lists) append_list(row, list, block_filters);
    return row;
  });
  TeamTaps<R> all;
  for (TeamTaps<R>& row : rows) {
    Index const before = all.starts.back();
    for (std::size_t i = 1; i < row.starts.size(); ++i) all.starts.push_back(before + row.starts[i]);
    all.offsets.insert(all.offsets.end(), row.offsets.begin(), row.offsets.end());
    all.factors.insert(all.factors.end(), row.factors.begin(), row.factors.end());
    row = {};
  }
  return all;
}

template TeamTaps<float> team_taps(Job const&, PsiRows const&, int);
template TeamTaps<double> team_taps(Job const&, PsiRows const&, int);

}  // namespace shardops::disco
