#include "shardops/ops/knn/plan/sizes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "shardops/core/error.hpp"
#include "shardops/exec/gemm/panels.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/knn/ballot.hpp"
#include "shardops/ops/knn/candidate.hpp"
#include "shardops/ops/knn/host/search_simd.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {
namespace {

/// Beyond it, float32 sums have no useful error bound.
constexpr Index most_features = Index{1} << 24;
/// Enough to fill a GPU.
constexpr Index most_teams = 2048;

/// The bytes that each of these things takes. Reals, as k may be absurd.
struct Prices {
  double operand;
  double real;
  double list;
  double query;
  double pool;
  double ballot_box;
};

template <class R>
Prices prices_in(Job const& job, Index capacity) {
  auto const k = static_cast<double>(job.options.k);
  auto const features = static_cast<double>(job.features);
  Prices prices{};
  prices.operand = static_cast<double>(size_of(job.element));
  prices.real = sizeof(R);
  prices.list = k * (sizeof(R) + (job.labelled ? 2 : 1) * sizeof(Index));
  bool const copied_for_gemm = job.options.kernel == Kernel::simd || job.centered();
  prices.query = features * (prices.operand + (copied_for_gemm ? sizeof(R) : 0)) + sizeof(QueryTerms<R>) +
                 (job.ranks > 1 ? 3 : 1) * prices.list;
  prices.pool = static_cast<double>(capacity) * sizeof(Candidate<R>) + sizeof(Pool<R>);
  prices.ballot_box = static_cast<double>(job.most_voters()) * sizeof(Ballot);
  return prices;
}

Prices prices_of(Job const& job, Index capacity) {
  return job.element == Element::float64 ? prices_in<double>(job, capacity) : prices_in<float>(job, capacity);
}

/// How many things at `price` the `budget` buys, from one up to `most`.
Index affordable(double budget, double price, Index most) {
  double const count = budget / price;
  return greater<Index>(count < static_cast<double>(most) ? static_cast<Index>(count) : most, 1);
}

void size_batch(Job const& job, double budget, double price, Index pools_wanted, Index pools_per_query, Sizes& sizes) {
  sizes.pools = affordable(budget, price, pools_wanted);
  sizes.batch = job.options.max_batch > 0 ? lesser(job.options.max_batch, sizes.pools) : sizes.pools;
  sizes.pools = lesser(sizes.pools, sizes.batch * pools_per_query);
}

template <class R>
void size_panels(Job const& job, Sizes& sizes) {
  Index const fitting = lesser(panel_columns<R>(job.features), largest_block);
  // With fewer queries to a block the rows would be read too often.
  if (fitting >= 128) sizes.block = fitting;
  sizes.panel_queries = lesser(fitting, round_up(sizes.batch, panel_width<R>));
}

Sizes host_sizes(Job const& job) {
  Index const workers = host_workers();
  auto const budget = static_cast<double>(job.options.workspace_bytes);
  Sizes sizes;
  sizes.crowded = lesser(2 * lesser(job.options.k, job.rows) + 32, job.rows + 1);
  sizes.capacity = sizes.crowded + simd::KnnPatch<float>::most_rows;
  sizes.staged = job.centered() || job.element == Element::bfloat16;
  Prices const prices = prices_of(job, sizes.capacity);
  double const scratch = static_cast<double>(sizes.capacity) * prices.real;
  size_batch(job, 0.7 * budget, prices.query + prices.pool + prices.ballot_box + scratch, 2 * largest_block * workers,
             workers, sizes);
  job.element == Element::float64 ? size_panels<double>(job, sizes) : size_panels<float>(job, sizes);
  Index const width = lesser(round_up(sizes.batch, query_lanes), sizes.block) + query_lanes;
  double const row = prices.real * static_cast<double>(workers * (width + (sizes.staged ? job.features : 0)));
  sizes.tile_rows = affordable(0.25 * budget, row, lesser<Index>(job.rows, 240));
  sizes.tile_products = sizes.tile_rows * width;
  sizes.ballot_boxes = job.options.vote_k.empty() ? 0 : lesser(workers, sizes.pools);
  return sizes;
}

Sizes team_sizes(Job const& job) {
  auto const budget = static_cast<double>(job.options.workspace_bytes);
  Sizes sizes;
  sizes.crowded = lesser(greater(2 * lesser(job.options.k, job.rows), team_strip), job.rows) + 1;
  sizes.capacity = sizes.crowded - 1 + team_strip;
  sizes.staged = job.centered();
  Prices const prices = prices_of(job, sizes.capacity);
  size_batch(job, 0.4 * budget, prices.query + prices.pool + prices.ballot_box, most_teams,
             clamped<Index>(job.rows / team_strip, 1, most_team_slices), sizes);
  sizes.tile_rows =
      affordable(0.2 * budget, prices.real * static_cast<double>(sizes.staged ? job.features : 1), job.rows);
  Index const products = affordable(0.4 * budget, prices.real, lesser(sizes.tile_rows, Index{1} << 30) * sizes.batch);
  sizes.tile_products = greater(products, sizes.batch);
  sizes.ballot_boxes = job.options.vote_k.empty() ? 0 : sizes.batch;
  return sizes;
}

double search_bytes(Job const& job, Sizes const& sizes, Prices const& prices) {
  auto const real = [](Index count) { return static_cast<double>(count); };
  double const features = real(job.features);
  double tiles = (real(sizes.tile_products) + (sizes.staged ? real(sizes.tile_rows) * features : 0)) * prices.real;
  if (job.options.kernel == Kernel::simd) {
    double const workers = host_workers();
    double const selectors = std::min(workers, real(sizes.pools));
    double const padding =
        real(round_up(sizes.batch, query_lanes) + query_lanes - sizes.batch) * features * prices.real;
    tiles = workers * (tiles + (real(sizes.panel_queries) * features + 4 * largest_block) * prices.real) + padding +
            selectors * (real(sizes.capacity + query_lanes) * prices.real + features * sizeof(double));
  }
  return tiles + real(sizes.batch) * prices.query + real(sizes.pools) * prices.pool +
         real(sizes.ballot_boxes) * prices.ballot_box;
}

void require_at_least(char const* key, Index value, Index least) {
  if (value < least) throw InputError(key, fmt::format("{} is {}, but must be at least {}", key, value, least));
}

}  // namespace

Index Job::most_voters() const {
  return options.vote_k.empty() ? 0 : *std::max_element(options.vote_k.begin(), options.vote_k.end());
}

void require_valid(Job const& job, Index all_rows) {
  KnnOptions const& options = job.options;
  if (job.features < 1 || job.features > most_features) {
    throw InputError(
        "train", fmt::format("train has {} features a row, but must have from 1 to {}", job.features, most_features));
  }
  require_at_least("k", options.k, 1);
  if (options.k > all_rows) {
    throw InputError("k", fmt::format("k is {}, but train has only {} rows", options.k, all_rows));
  }
  for (Index const voters : options.vote_k) {
    if (voters >= 1 && voters <= options.k) continue;
    throw InputError("vote_k",
                     fmt::format("vote_k has {}, but each must be from 1 to k, which is {}", voters, options.k));
  }
  if (!options.vote_k.empty() && !job.labelled) throw InputError("vote_k", "vote_k needs the train set's labels");
  if (!std::isfinite(options.temperature) || options.temperature <= 0) {
    throw InputError("temperature",
                     fmt::format("temperature is {}, but must be finite and above 0", options.temperature));
  }
  require_at_least("workspace_bytes", options.workspace_bytes, 0);
  require_at_least("max_batch", options.max_batch, 0);
}

Sizes sizes_of(Job const& job) { return job.options.kernel == Kernel::simd ? host_sizes(job) : team_sizes(job); }

Index rows_per_launch(Index features) { return clamped<Index>((Index{1} << 24) / features, 1, Index{1} << 17); }

Cost cost_of(Job const& job, Index queries, int rank) {
  Sizes const sizes = sizes_of(job);
  Prices const prices = prices_of(job, sizes.capacity);
  auto const features = static_cast<double>(job.features);
  double const train =
      static_cast<double>(job.rows) * (features * prices.operand + prices.real + (job.labelled ? sizeof(Index) : 0)) +
      (job.centered() ? features * prices.real : 0);
  // These are freed before the rest is allocated.
  double const fingerprints = static_cast<double>(lesser(job.rows, rows_per_launch(job.features))) * sizeof(Index);

  Cost cost;
  cost.workspace_bytes = train + std::max(fingerprints, search_bytes(job, sizes, prices));
  auto const queries_of = [&](Range ranks) {
    return static_cast<double>(even_part(queries, job.ranks, ranks.end - 1).end -
                               even_part(queries, job.ranks, ranks.begin).begin);
  };
  for (Halving const& step : halvings(job.ranks, rank)) {
    cost.sent_bytes += static_cast<double>(step.clients.size()) * queries_of(step.own) * features * prices.operand +
                       queries_of(step.other) * prices.list;
  }
  return cost;
}

}  // namespace shardops::knn
