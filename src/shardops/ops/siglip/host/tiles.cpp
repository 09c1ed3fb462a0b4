#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "shardops/exec/buffer.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/siglip/host/tile.hpp"
#include "shardops/ops/siglip/pair_kernels.hpp"
#include "shardops/ops/siglip/plan/tile_grid.hpp"

namespace shardops::siglip {
namespace {

constexpr Index tiles_per_worker_and_launch = 256;

/// Threads draw tiles as they fall idle, yet every sum is made in one fixed order, so that runs agree to the bit.
template <class T>
class HostKernels final : public PairKernels<T> {
 public:
  explicit HostKernels(Job const& job)
      : tiling_(host_tiling(job)),
        scratch_("shardops::siglip::tiles", tiling_.scratch() * host_workers()),
        outcomes_(tiles_per_worker_and_launch * host_workers()) {
    host_for("shardops::siglip::clear", host_workers(),
             [&](Index owner, int /*worker*/) { std::fill_n(scratch_of(owner), tiling_.scratch(), 0); });
  }

  char const* name() const override { return tiling_.panels ? "simd, packed panels" : "simd, GEMM tiles"; }

  void begin(Space const& space) override {
    space.fence();
    sums_ = {};
  }

  void add(Space const& /*space*/, Block<T> const& block, Logits const& logits, Progress& progress) override {
    TileGrid const grid(block.image.rows, block.text.rows, tiling_.rows, tiling_.columns, host_workers(),
                        block.has_gradients());
    auto const per_launch = static_cast<Index>(outcomes_.size());
    for (Index first = 0; first < grid.size(); first += per_launch) {
      Index const count = lesser(per_launch, grid.size() - first);
      host_for("shardops::siglip::tiles", count, [&](Index task, int worker) {
        for (Index const earlier : grid.predecessors(first + task)) wait_for(earlier - first);
        Tile const tile = grid.tile(first + task);
        outcomes_[task].sums = sum_tile(tiling_, scratch_of(worker), block.part(tile.rows, tile.columns), logits);
        outcomes_[task].done = true;
        progress.advance(tile.rows.size() * tile.columns.size());
      });
      for (Index task = 0; task < count; ++task) {
        sums_ += outcomes_[task].sums;
        outcomes_[task].done = false;
      }
    }
  }

  PairSums sums(Space const& /*space*/) override { return sums_; }

  void undo_normalize(Space const& /*space*/, Matrix<T const> rows, double const* lengths,
                      Matrix<Real<T>> gradient) override {
    Index const per_task = ceil_div(Index{1} << 15, rows.columns);
    host_for("shardops::siglip::undo_normalize", ceil_div(rows.rows, per_task), [&](Index task, int /*worker*/) {
      for (Index i = task * per_task; i < lesser(rows.rows, (task + 1) * per_task); ++i) {
        double const length = lengths[i];
        double along = 0;
        for (Index j = 0; j < rows.columns; ++j) along += gradient(i, j) * unit_value(rows(i, j), length);
        for (Index j = 0; j < rows.columns; ++j) {
          gradient(i, j) = gradient_before_normalize(gradient(i, j), rows(i, j), length, along);
        }
      }
    });
  }

 private:
  struct Outcome {
    PairSums sums;
    std::atomic<bool> done{false};
  };

  Real<T>* scratch_of(Index worker) const { return scratch_.data() + worker * tiling_.scratch(); }

  /// Tasks begin in rising order, so an earlier one is under way and this cannot deadlock.
  void wait_for(Index task) const {
    while (task >= 0 && !outcomes_[task].done) std::this_thread::yield();
  }

  HostTiling tiling_;
  Buffer<Real<T>> scratch_;
  /// Of the tiles of one launch.
  std::vector<Outcome> outcomes_;
  PairSums sums_;
};

}  // namespace

template <class T>
std::unique_ptr<PairKernels<T>> make_host_kernels(Job const& job) {
  return std::make_unique<HostKernels<T>>(job);
}

template std::unique_ptr<PairKernels<float>> make_host_kernels(Job const&);
template std::unique_ptr<PairKernels<double>> make_host_kernels(Job const&);
template std::unique_ptr<PairKernels<bfloat16>> make_host_kernels(Job const&);

}  // namespace shardops::siglip
