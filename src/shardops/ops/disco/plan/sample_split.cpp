#include "shardops/ops/disco/plan/sample_split.hpp"

#include <fmt/format.h>

#include <limits>
#include <set>

#include "shardops/core/error.hpp"

namespace shardops::disco {
namespace {

/// The samples and ranks that the meshes have, of which there are at most three kinds.
std::set<std::pair<Index, int>> kinds_of_mesh(Index batch, int ranks, int meshes) {
  std::set<std::pair<Index, int>> kinds;
  for (int const mesh : {0, static_cast<int>(batch % meshes), ranks % meshes})
    kinds.emplace(even_part(batch, meshes, mesh).size(), static_cast<int>(even_part(ranks, meshes, mesh).size()));
  return kinds;
}

/// As many as there are ranks or samples. But 4 samples on 7 ranks would then take as long as on 4, so where ranks are
/// left over, fewer and larger meshes are taken if they are much faster.
int choose_meshes(Sparsity const& sparsity, int ranks) {
  constexpr double worthwhile = 0.85;
  Index const batch = sparsity.geometry().batch;
  if (batch >= ranks) return ranks;
  if (batch == 0 || ranks % batch == 0) return static_cast<int>(greater<Index>(batch, 1));
  int best = 1;
  double least = std::numeric_limits<double>::infinity();
  // The fewest meshes that give each no more than one sample, two samples, and so on.
  for (Index each = 1, previous = 0; each <= batch; previous = ceil_div(batch, each++)) {
    auto const meshes = static_cast<int>(ceil_div(batch, each));
    if (meshes == previous) continue;
    double time = 0;
    for (auto const& [samples, own] : kinds_of_mesh(batch, ranks, meshes)) {
      int const polar = choose_polar_ranks(sparsity, own);
      time = std::max(time, real(samples) * slowest_rank(sparsity, polar, own / polar));
    }
    if (time >= worthwhile * least) continue;
    least = time;
    best = meshes;
  }
  return best;
}

int count_meshes(std::array<Index, 2> const& mesh, int ranks) {
  auto const [polar, azimuth] = mesh;
  if (ranks % polar == 0 && ranks / polar % azimuth == 0) return static_cast<int>(ranks / polar / azimuth);
  throw InputError("ranks", fmt::format("ranks = [{}, {}] must multiply to the job's {} ranks, or to a divisor of them",
                                        polar, azimuth, ranks));
}

}  // namespace

SampleSplit::SampleSplit(Sparsity const& sparsity, int ranks, std::optional<std::array<Index, 2>> const& mesh,
                         Element operand, DiscoConvOptions const& options)
    : batch_(sparsity.geometry().batch), ranks_(ranks) {
  auto const predict = [&](int meshes) {
    meshes_ = meshes;
    models_.clear();
    for (auto const& [samples, own] : kinds_of_mesh(batch_, ranks, meshes)) {
      Sparsity const part = sparsity.with_batch(samples);
      int const polar = mesh ? static_cast<int>((*mesh)[0]) : choose_polar_ranks(part, own, operand, options);
      models_.emplace(std::pair{samples, own}, Model{polar, Prediction(part, polar, own / polar, operand, options)});
    }
  };
  try {
    predict(mesh ? count_meshes(*mesh, ranks) : choose_meshes(sparsity, ranks));
  } catch (InputError const&) {
    if (mesh || meshes_ == 1) throw;
    // The limit on the work for one channel may still be met if all ranks share each.
    predict(1);
  }
}

SampleSplit::Share SampleSplit::share(int rank) const {
  int const smaller = ranks_ / meshes_;
  int const mesh = greater(rank / (smaller + 1), (rank - ranks_ % meshes_) / smaller);
  Range const members = even_part(ranks_, meshes_, mesh);
  Range const samples = even_part(batch_, meshes_, mesh);
  auto const size = static_cast<int>(members.size());
  auto const place = static_cast<int>(rank - members.begin);
  int const polar_ranks = models_.at({samples.size(), size}).polar_ranks;
  int const azimuth_ranks = size / polar_ranks;
  return {samples, polar_ranks, azimuth_ranks, place / azimuth_ranks, place % azimuth_ranks};
}

Cost SampleSplit::cost(int rank) const {
  Share const own = share(rank);
  return models_.at({own.samples.size(), own.polar_ranks * own.azimuth_ranks}).prediction.cost(own.polar, own.azimuth);
}

std::string SampleSplit::describe() const {
  auto const mesh_of = [&](int rank) {
    Share const own = share(rank);
    return fmt::format("{} polar x {} azimuth", own.polar_ranks, own.azimuth_ranks);
  };
  std::string const first = mesh_of(0);
  std::string const last = mesh_of(ranks_ - 1);
  std::string const samples = meshes_ > 1 ? fmt::format("{} sample x ", meshes_) : "";
  return samples + (first == last ? first : fmt::format("({}, or {})", first, last));
}

}  // namespace shardops::disco
