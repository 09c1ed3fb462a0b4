#include "shardops/ops/knn/plan/sizes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "shardops/core/error.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {
namespace {

/// Beyond it, float32 sums have no useful error bound.
constexpr Index most_features = Index{1} << 24;

void require_at_least(char const* key, Index value, Index least) {
  if (value < least) throw InputError(key, fmt::format("{} is {}, but must be at least {}", key, value, least));
}

Index workspace_of_piece(Problem const& problem) {
  Entry const& entry = kernels().choose(problem);
  Index const search = Workspace::bytes_for([&](Workspace& workspace) {
    visit_real(problem.operand, [&](auto operand) { BatchViews<decltype(operand)> const taken(problem, workspace); });
    workspace.take_part(entry.memory(problem).workspace_bytes);
  });
  return greater(search,
                 Workspace::bytes_for([&](Workspace& workspace) { return VoteViews(problem, entry.form, workspace); }));
}

}  // namespace

void require_valid(Problem const& problem, Index all_rows) {
  KnnOptions const& options = problem.options;
  if (problem.features < 1 || problem.features > most_features) {
    throw InputError("train", fmt::format("train has {} features a row, but must have from 1 to {}", problem.features,
                                          most_features));
  }
  require_at_least("k", options.k, 1);
  if (options.exclude_self && options.k >= all_rows) {
    throw InputError("k", fmt::format("k is {}, but with exclude_self it must be less than the {} rows of train",
                                      options.k, all_rows));
  }
  if (options.k > all_rows) {
    throw InputError("k", fmt::format("k is {}, but train has only {} rows", options.k, all_rows));
  }
  for (Index const voters : options.vote_k) {
    if (voters >= 1 && voters <= options.k) continue;
    throw InputError("vote_k",
                     fmt::format("vote_k has {}, but each must be from 1 to k, which is {}", voters, options.k));
  }
  if (!options.vote_k.empty() && !problem.labelled) throw InputError("vote_k", "vote_k needs the train set's labels");
  if (!std::isfinite(options.temperature) || options.temperature <= 0) {
    throw InputError("temperature",
                     fmt::format("temperature is {}, but must be finite and above 0", options.temperature));
  }
  require_at_least("workspace_bytes", options.workspace_bytes, 0);
  require_at_least("max_batch", options.max_batch, 0);
  kernels().choose(problem);
}

VoteViews::VoteViews(Problem const& problem, Kernel form, Workspace& workspace) {
  std::vector<Index> const& vote_k = problem.options.vote_k;
  hits = workspace.take<Index>(2, vote_k.size());
  voters = workspace.take<Voter>(form == Kernel::simd ? lesser<Index>(host_workers(), problem.batch) : problem.batch,
                                 vote_k.empty() ? 0 : *std::max_element(vote_k.begin(), vote_k.end()));
}

Index workspace_bytes(Problem problem) {
  Index const longest = workspace_of_piece(problem);
  if (problem.pieces == 1 || problem.rows == 0) return longest;
  --problem.rows;
  return greater(longest, workspace_of_piece(problem));
}

Index largest_batch(Problem problem) {
  // Enough to keep all threads, or a GPU, busy.
  problem.batch = kernels().choose(problem).form == Kernel::simd ? 1024 * host_workers() : 2048;
  if (problem.options.max_batch > 0) problem.batch = lesser(problem.batch, problem.options.max_batch);
  while (problem.batch > 1 && workspace_bytes(problem) > problem.options.workspace_bytes) {
    problem.batch = problem.batch * 7 / 8;
  }
  return problem.batch;
}

Index rows_per_launch(Index features) {
  // The plan waits for each launch, which costs a GPU as much as reading some millions of values.
  return clamped<Index>((Index{1} << (memory_is_host ? 24 : 28)) / features, 1, Index{1} << 17);
}

Cost cost_of(Problem problem, Index queries, int rank) {
  problem.batch = largest_batch(problem);
  auto const row_bytes = static_cast<double>(problem.features * size_of(problem.operand));
  auto const real_bytes = static_cast<double>(size_of(real_of(problem.operand)));
  double const label_bytes = problem.labelled ? sizeof(Index) : 0;
  double const list_bytes = static_cast<double>(problem.listed()) * (real_bytes + sizeof(Index) + label_bytes);
  double const train = static_cast<double>(problem.rows) * (row_bytes + real_bytes + label_bytes) +
                       (problem.centered() ? static_cast<double>(problem.features) * real_bytes : 0);
  // These are freed before the kernel makes its copy, and in the first piece before there is a workspace.
  double const hashes = static_cast<double>(lesser(problem.rows, rows_per_launch(problem.features))) * sizeof(Index);
  double const kernel_copy = kernels().choose(problem).memory(problem).held_bytes;

  auto const workspace = static_cast<double>(workspace_bytes(problem));
  auto const pieces = static_cast<double>(problem.pieces);

  Cost cost;
  cost.workspace_bytes = train + std::max(hashes + (problem.pieces > 1 ? workspace : 0), kernel_copy + workspace);
  auto const queries_of = [&](Range ranks) {
    return static_cast<double>(even_part(queries, problem.ranks, ranks.end - 1).end -
                               even_part(queries, problem.ranks, ranks.begin).begin);
  };
  for (Halving const& step : halvings(problem.ranks, rank)) {
    double const shared = static_cast<double>(step.clients.size()) * queries_of(step.own);
    double const floors = (pieces - 1) * shared * real_bytes;
    cost.sent_bytes += pieces * (shared * row_bytes + queries_of(step.other) * list_bytes) + floors;
  }
  return cost;
}

}  // namespace shardops::knn
