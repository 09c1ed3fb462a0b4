#include "shardops/exec/copy.hpp"
#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/siglip/pair_kernels.hpp"
#include "shardops/ops/siglip/plan/tile_grid.hpp"

namespace shardops::siglip {

/// Where a tile's slopes go, as factors of type T. Those of float and double replace the dot products.
template <class T>
struct SlopeTile {
  static constexpr int parts = 1;
  Matrix<T> part[parts];

  KOKKOS_FUNCTION void set(Index i, Index j, T slope) const { part[0](i, j) = slope; }
};

/// A slope and what its rounding lost have 16 bits between them, and both products can use tensor cores.
template <>
struct SlopeTile<bfloat16> {
  static constexpr int parts = 2;
  Matrix<bfloat16> part[parts];

  KOKKOS_FUNCTION void set(Index i, Index j, float slope) const {
    bfloat16 const leading(slope);
    part[0](i, j) = leading;
    part[1](i, j) = bfloat16(slope - leading);
  }
};

/// Lane l of a row takes the columns l, l + lanes and so on, so that neighbours read neighbouring values.
constexpr int lanes = 256;

KOKKOS_INLINE_FUNCTION double team_total(Team const& team, double const* values) {
  return team_sum<double>(team, {0, lanes}, [&](Index lane) { return values[lane]; });
}

/// One team a row, which adds to that row's own sums: no atomics, so that runs agree to the bit.
template <class T>
void sum_rows(Space const& space, Matrix<Real<T>> dots, Index diagonal, Logits const& logits, bool gradients,
              SlopeTile<T> const& slopes, PairSums* row_sums) {
  using R = Real<T>;
  auto const scale = static_cast<R>(logits.scale);
  auto const bias = static_cast<R>(logits.bias);
  for_each_team(
      space, "shardops::siglip::terms", dots.rows, lanes, scratch_bytes<double>(3 * lanes),
      KOKKOS_LAMBDA(Team const& team, Index i) {
        Scratch<double> const shared(team.team_scratch(0), 3 * lanes);
        double* const lane_loss = shared.data();
        double* const lane_slope = lane_loss + lanes;
        double* const lane_product = lane_slope + lanes;
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, lanes), [&](int lane) {
          R loss = 0;
          R slope = 0;
          R product = 0;
          for (Index j = lane; j < dots.columns; j += lanes) {
            R const dot = dots(i, j);
            PairTerm<R> const term = pair_term<R>(scale * dot + bias, j == i + diagonal);
            loss += term.loss;
            if (!gradients) continue;
            slope += term.slope;
            product += term.slope * dot;
            slopes.set(i, j, term.slope);
          }
          lane_loss[lane] = loss;
          lane_slope[lane] = slope;
          lane_product[lane] = product;
        });
        team.team_barrier();
        double const loss = team_total(team, lane_loss);
        double const slope = gradients ? team_total(team, lane_slope) : 0;
        double const product = gradients ? team_total(team, lane_product) : 0;
        if (team.team_rank() > 0) return;
        row_sums[i].loss += loss;
        row_sums[i].slope += slope;
        row_sums[i].slope_times_dot += product;
      });
}

template <class T>
void undo_normalize_rows(Space const& space, Matrix<T const> rows, double const* lengths, Matrix<Real<T>> gradient) {
  for_each_team(
      space, "shardops::siglip::undo_normalize", rows.rows, 64, 0, KOKKOS_LAMBDA(Team const& team, Index i) {
        double const length = lengths[i];
        auto const along = team_sum<double>(team, {0, rows.columns},
                                            [&](Index j) { return gradient(i, j) * unit_value(rows(i, j), length); });
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, rows.columns), [&](Index j) {
          gradient(i, j) = gradient_before_normalize(gradient(i, j), rows(i, j), length, along);
        });
      });
}

namespace {

/// One large tile at a time: a GEMM, one pass over its result, and a GEMM for each gradient.
template <class T>
class TeamKernels final : public PairKernels<T> {
  using R = Real<T>;
  static constexpr bool splits_slopes = SlopeTile<T>::parts > 1;

 public:
  explicit TeamKernels(Job const& job)
      : tiling_(team_tiling(job)),
        dots_("shardops::siglip::dots", tiling_.rows * tiling_.columns),
        split_slopes_("shardops::siglip::slopes", splits_slopes && job.options.gradients ? 2 * dots_.size() : 0),
        row_sums_("shardops::siglip::sums", tiling_.rows),
        host_sums_(tiling_.rows) {}

  char const* name() const override { return "team, GEMM tiles"; }

  void begin(Space const& space) override { zero_bytes(space, row_sums_.data(), sums_bytes()); }

  void add(Space const& space, Block<T> const& block, Logits const& logits, Progress& progress) override {
    TileGrid const grid(block.image.rows, block.text.rows, tiling_.rows, tiling_.columns, 1, false);
    for (Index number = 0; number < grid.size(); ++number) {
      Tile const tile = grid.tile(number);
      add_tile(space, block.part(tile.rows, tile.columns), logits);
      progress.advance(tile.rows.size() * tile.columns.size());
    }
  }

  PairSums sums(Space const& space) override {
    copy_to_host(space, host_sums_.data(), row_sums_.data(), sums_bytes());
    PairSums total;
    for (PairSums const& row : host_sums_) total += row;
    return total;
  }

  void undo_normalize(Space const& space, Matrix<T const> rows, double const* lengths, Matrix<R> gradient) override {
    undo_normalize_rows(space, rows, lengths, gradient);
  }

 private:
  Index sums_bytes() const { return row_sums_.size() * Index{sizeof(PairSums)}; }

  SlopeTile<T> slopes_of(Matrix<R> const& dots) const {
    if constexpr (splits_slopes) {
      Matrix<T> const both(split_slopes_.data(), 2 * dots.rows, dots.columns, dots.stride);
      return {{both.block({0, dots.rows}), both.block({dots.rows, both.rows})}};
    } else {
      return {{dots}};
    }
  }

  void add_tile(Space const& space, Block<T> const& tile, Logits const& logits) {
    // Tensor cores want aligned rows.
    Matrix<R> const dots(dots_.data(), tile.image.rows, tile.text.rows, round_up(tile.text.rows, tile_unit));
    gemm<T>(space, {tile.image, Factor::plain, tile.text, Factor::transposed, dots});
    SlopeTile<T> const slopes = tile.has_gradients() ? slopes_of(dots) : SlopeTile<T>{};
    sum_rows<T>(space, dots, tile.diagonal.value_or(dots.columns), logits, tile.has_gradients(), slopes,
                row_sums_.data());
    if (!tile.has_gradients()) return;
    auto const factor = static_cast<R>(logits.gradient_factor);
    for (Matrix<T> const& part : slopes.part) {
      gemm<T>(space, {part, Factor::plain, tile.text, Factor::plain, tile.grad_image, factor, 1});
      gemm<T>(space, {part, Factor::transposed, tile.image, Factor::plain, tile.grad_text, factor, 1});
    }
  }

  TeamTiling tiling_;
  Buffer<R> dots_;
  Buffer<T> split_slopes_;
  Buffer<PairSums> row_sums_;
  std::vector<PairSums> host_sums_;
};

}  // namespace

template <class T>
std::unique_ptr<PairKernels<T>> make_team_kernels(Job const& job) {
  return std::make_unique<TeamKernels<T>>(job);
}

template std::unique_ptr<PairKernels<float>> make_team_kernels(Job const&);
template std::unique_ptr<PairKernels<double>> make_team_kernels(Job const&);
template std::unique_ptr<PairKernels<bfloat16>> make_team_kernels(Job const&);

}  // namespace shardops::siglip
