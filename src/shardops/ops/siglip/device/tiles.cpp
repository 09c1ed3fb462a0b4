#include "shardops/exec/copy.hpp"
#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/siglip/kernel.hpp"
#include "shardops/ops/siglip/plan/tile_grid.hpp"

namespace shardops::siglip {

/// A tile's views have padded rows, as tensor cores want them aligned.
template <class T>
struct DeviceTile {
  /// [images, texts]
  Out<Real<T>, 2> dots;
  /// [parts, images, texts]. Those of float and double have one part, which replaces the dot products. In bfloat16 a
  /// second part has what the first lost in rounding: that makes 16 bits, and both products can use tensor cores.
  Out<T, 3> grad_logits;

  static DeviceTile take(Workspace& workspace, Index images, Index texts, [[maybe_unused]] bool gradients) {
    Index const pitch = round_up(texts, tile_unit);
    auto const dots = workspace.take<Real<T>>(images, pitch);
    if constexpr (std::is_same_v<T, bfloat16>) {
      return {dots, workspace.take<T>(gradients ? 2 : 0, images, pitch)};
    } else {
      return {dots, reshaped(dots, 1, images, pitch)};
    }
  }

  KOKKOS_FUNCTION void set_grad_logit(Index i, Index j, Real<T> value) const {
    auto const leading = static_cast<T>(value);
    grad_logits(0, i, j) = leading;
    if (sizeof(T) < sizeof value) grad_logits(1, i, j) = static_cast<T>(value - leading);
  }
};

/// One team a row, which adds to that row's own sums: no atomics, so that runs agree to the bit.
template <class T>
void sum_rows(Space const& space, Pairs<T> const& pairs, DeviceTile<T> const& tile, Logits const& logits,
              Out<PairSums, 1> row_sums) {
  using R = Real<T>;
  // Lane l of a row takes the columns l, l + lanes and so on, so that neighbours read neighbouring values.
  constexpr int lanes = 256;
  auto const scale = static_cast<R>(logits.scale);
  auto const bias = static_cast<R>(logits.bias);
  Index const texts = pairs.texts();
  Index const diagonal = pairs.diagonal;
  bool const gradients = pairs.has_gradients();
  bool const scaled = pairs.has_scales();
  auto const image_scales = pairs.image_scales;
  auto const text_scales = pairs.text_scales;
  for_each_team(
      space, "shardops::siglip::terms", grid(pairs.images()), lanes, scratch_bytes<double>(3 * lanes),
      KOKKOS_LAMBDA(Team const& team, Index i) {
        Scratch<double, 2> const lane_sums(team.team_scratch(0), 3, int{lanes});
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, int{lanes}), [&](int lane) {
          R loss = 0;
          R grad_bias = 0;
          R grad_scale = 0;
          for (Index j = lane; j < texts; j += lanes) {
            R const scales = scaled ? image_scales(i) * text_scales(j) : 1;
            R const dot = tile.dots(i, j) * scales;
            PairTerm<R> const term = pair_term<R>(scale * dot + bias, j == i + diagonal);
            loss += term.loss;
            if (!gradients) continue;
            grad_bias += term.grad_logit;
            grad_scale += term.grad_logit * dot;
            tile.set_grad_logit(i, j, j == i + diagonal ? 0 : term.grad_logit * scales);
          }
          lane_sums(0, lane) = loss;
          lane_sums(1, lane) = grad_bias;
          lane_sums(2, lane) = grad_scale;
        });
        team.team_barrier();
        auto const total = [&](int which) {
          return team_sum<double>(team, {0, lanes}, [&](Index lane) { return lane_sums(which, lane); });
        };
        PairSums const sums{total(0), gradients ? total(1) : 0, gradients ? total(2) : 0};
        if (team.team_rank() == 0) row_sums(i) += sums;
      });
}

namespace {

/// One large tile at a time: a GEMM, one pass over its result, and a GEMM for each gradient.
template <class T>
class DeviceTiles final : public SiglipKernel<T> {
 public:
  static KernelMemory memory(Problem const& problem) {
    Tiling const tiling = tiling_of(problem);
    return {static_cast<double>(tiling.rows) * sizeof(PairSums), bytes_of(tiling)};
  }

  DeviceTiles(Space const& /*space*/, Problem const& problem)
      : tiling_(tiling_of(problem)), row_sums_("shardops::siglip::sums", tiling_.rows) {}

  std::string method() const override { return "team, GEMM tiles"; }

  void begin(Space const& space) override {
    zero_bytes(space, row_sums_.data(), row_sums_.size() * Index{sizeof(PairSums)});
  }

  void run(Space const& space, Pairs<T> const& pairs, Logits const& logits, Workspace workspace,
           Progress& progress) override {
    TileGrid const tiles(pairs.images(), pairs.texts(), tiling_.rows, tiling_.columns, 1, false);
    for (Index number = 0; number < tiles.size(); ++number) {
      Tile const tile = tiles.tile(number);
      run_tile(space, pairs.part(tile.rows, tile.columns), logits, workspace);
      progress.advance(tile.rows.size() * tile.columns.size());
    }
  }

  PairSums sums(Space const& space) override {
    PairSums total;
    for (PairSums const& row : to_host(space, row_sums_.data(), row_sums_.size())) total += row;
    return total;
  }

 private:
  struct Tiling {
    Tiling(Problem const& problem, Index most)
        : rows(fitted(most, problem.rows)),
          columns(fitted(most, problem.most_rows + 1)),
          gradients(problem.options.gradients) {}

    DeviceTile<T> take(Workspace& workspace) const { return DeviceTile<T>::take(workspace, rows, columns, gradients); }

    Index rows;
    Index columns;
    bool gradients;
  };

  /// A launch stays short, so that signals are noticed, however many features there are.
  static Tiling tiling_of(Problem const& problem) {
    return largest_tiling<Tiling>(problem, 4096, problem.kernel_budget(), 3e10);
  }

  void run_tile(Space const& space, Pairs<T> const& pairs, Logits const& logits, Workspace workspace) const {
    auto const tile = DeviceTile<T>::take(workspace, pairs.images(), pairs.texts(), pairs.has_gradients());
    auto const texts = span({0, pairs.texts()});
    Matrix<T const> const image = matrix_of(pairs.image);
    Matrix<T const> const text = matrix_of(pairs.text);
    gemm<T>(space, {image, Factor::plain, text, Factor::transposed,
                    matrix_of(Kokkos::subview(tile.dots, Kokkos::ALL(), texts))});
    sum_rows(space, pairs, tile, logits, view_of(row_sums_));
    for (Index part = 0; pairs.has_gradients() && part < side(tile.grad_logits, 0); ++part) {
      Matrix<T> const grad_logits = matrix_of(Kokkos::subview(tile.grad_logits, part, Kokkos::ALL(), texts));
      gemm<T>(space, {grad_logits, Factor::plain, text, Factor::plain, matrix_of(pairs.grad_image), 1, 1});
      gemm<T>(space, {grad_logits, Factor::transposed, image, Factor::plain, matrix_of(pairs.grad_text), 1, 1});
    }
  }

  Tiling tiling_;
  Buffer<PairSums> row_sums_;
};

}  // namespace

Entry device_tiles() { return Entry::of<DeviceTiles>("device_tiles", Kernel::team); }

}  // namespace shardops::siglip
