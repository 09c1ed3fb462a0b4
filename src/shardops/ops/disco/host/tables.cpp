#include "shardops/ops/disco/host/tables.hpp"

#include <algorithm>
#include <numeric>

#include "shardops/exec/gemm/panels.hpp"

namespace shardops::disco {
namespace {

/// Moves one member of all programs into a buffer, and says where each program's part begins.
template <class R, class V>
Buffer<V> join(char const* label, std::vector<RowProgram<R>>& programs, std::vector<V> RowProgram<R>::*member,
               std::vector<V const*>& starts) {
  Index size = 0;
  for (auto const& program : programs) size += static_cast<Index>((program.*member).size());
  Buffer<V> buffer(label, size);
  V* next = buffer.data();
  for (auto& program : programs) {
    starts.push_back(next);
    next = std::uninitialized_copy((program.*member).begin(), (program.*member).end(), next);
    std::vector<V>().swap(program.*member);
  }
  return buffer;
}

template <class R, class V>
Buffer<R> widened(char const* label, std::vector<V> const& values) {
  Buffer<R> buffer(label, static_cast<Index>(values.size()));
  std::copy(values.begin(), values.end(), buffer.data());
  return buffer;
}

/// Cuts rows into about `count` bands of equal work.
std::vector<Range> bands_of(std::vector<double> const& work, Index count) {
  double const share = std::accumulate(work.begin(), work.end(), 0.0) / static_cast<double>(count);
  std::vector<Range> bands;
  double done = 0;
  Index first = 0;
  for (Index row = 0, rows = static_cast<Index>(work.size()); row < rows; ++row) {
    done += work[row];
    if (row + 1 < rows && done + work[row + 1] / 2 < share * static_cast<double>(bands.size() + 1)) continue;
    bands.push_back({first, row + 1});
    first = row + 1;
  }
  return bands;
}

/// Enough tasks to keep all workers busy to the end, and none of more than a fraction of a second.
template <class R>
std::vector<Range> balanced_bands(Job const& job, Index workers, std::vector<RowProgram<R>> const& programs) {
  Problem const& problem = job.problem;
  Index const channels = job.schedule.pass.channels.size();
  Index const filtered = job.schedule.weights_first() ? problem.group_outputs() : channels;
  auto const mixing = static_cast<double>(channels * problem.group_outputs() * problem.filters * problem.out_step());
  std::vector<double> work;
  work.reserve(programs.size());
  for (auto const& program : programs) work.push_back(program.work * static_cast<double>(filtered) + mixing);
  double const total = std::accumulate(work.begin(), work.end(), 0.0) * static_cast<double>(job.positions());
  Index const for_balance = workers == 1 ? 1 : ceil_div(8 * workers, job.schedule.pass.slabs.size());
  return bands_of(work, greater(for_balance, static_cast<Index>(total / 1e10)));
}

/// It pays where there is little arithmetic for each value, and y is written once and too large to stay in the cache.
bool should_stream(Job const& job, HostSizes const& sizes) {
  Problem const& problem = job.problem;
  Index const at_once = job.schedule.weights_first() ? job.schedule.pass.channels.size() : sizes.ring_channels;
  Index const values = problem.batch * problem.outputs * job.patch.out_rows.size() * job.patch.out_columns.size();
  return sizes.thin && at_once == problem.group_channels() && values >= Index{1} << 20;
}

}  // namespace

template <class R>
template <class T>
HostTables<R>::HostTables(Ingredients<T> const& given)
    : job(given.job),
      sizes(job),
      reach(given.psi.reach),
      arcs(given.arcs),
      weight(widened<R>("shardops::disco::weight", given.weight)),
      bias(widened<R>("shardops::disco::bias", given.bias)),
      programs(map_rows(job.patch.out_rows, [&](Index t) { return compile_row<R>(job, sizes, given.psi.taps(t)); })),
      steps(join("shardops::disco::steps", programs, &RowProgram<R>::steps, row_steps)),
      offsets(join("shardops::disco::offsets", programs, &RowProgram<R>::offsets, row_offsets)),
      factors(join("shardops::disco::psi", programs, &RowProgram<R>::factors, row_factors)),
      memory("shardops::disco::lines", sizes.workers * sizes.per_worker()),
      slot_rows(sizes.workers, std::vector<Index>(sizes.slots)),
      bands(balanced_bands(job, sizes.workers, programs)),
      streams(should_stream(job, sizes)),
      small_products(panel_columns<R>(1) > 0) {
  // The kernels overrun into it, and leftover denormals would slow them.
  host_for("shardops::disco::clear", sizes.workers, [&](Index worker, int /*thread*/) {
    std::fill_n(memory.data() + worker * sizes.per_worker(), sizes.per_worker(), R{0});
  });
}

template HostTables<float>::HostTables(Ingredients<float> const&);
template HostTables<double>::HostTables(Ingredients<double> const&);
template HostTables<float>::HostTables(Ingredients<bfloat16> const&);

}  // namespace shardops::disco
