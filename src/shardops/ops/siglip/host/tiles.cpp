#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/ops/siglip/host/tile_loop.hpp"

namespace shardops::siglip {
namespace {

/// Each of a tile's three products is one GEMM.
template <class T>
class HostTiles final : public TileLoop<T> {
  using R = Real<T>;

 public:
  static KernelMemory memory(Problem const& problem) {
    return TileLoop<T>::memory_of_workers(bytes_of(host_tiling<Tiling>(problem)));
  }

  HostTiles(Space const& /*space*/, Problem const& problem) : HostTiles(host_tiling<Tiling>(problem)) {}

  std::string method() const override { return "simd, GEMM tiles"; }

 private:
  struct Views {
    Out<R, 2> dots;
    Out<R, 2> grad_logits;
    Out<R, 2> widened;
  };

  struct Tiling {
    Tiling(Problem const& problem, Index most)
        : rows(fitted(most, problem.rows)),
          columns(fitted(most, problem.most_rows + 1)),
          gradient_width(problem.options.gradients ? fitted(most, problem.features) : 0) {}

    Views take(Workspace& scratch) const {
      return {scratch.take<R>(rows, padded(columns)), scratch.take<R>(gradient_width > 0 ? rows : 0, padded(columns)),
              scratch.take<R>(std::is_same_v<T, R> ? 0 : greater(rows, columns), gradient_width)};
    }

    Index rows;
    Index columns;
    /// How many features of a gradient are made at a time.
    Index gradient_width;
  };

  explicit HostTiles(Tiling const& tiling)
      : TileLoop<T>(tiling.rows, tiling.columns, bytes_of(tiling)), tiling_(tiling) {}

  PairSums run_tile(Pairs<T> const& tile, Logits const& logits, Workspace scratch, bool first) const override {
    Views const views = tiling_.take(scratch);
    auto const corner = [&](Out<R, 2> const& view) {
      return matrix_of(view).block({0, tile.images()}, {0, tile.texts()});
    };
    // Each tile leaves zeros for the next. Adding to them spares the GEMM its own pass to clear them.
    if (first) std::fill_n(views.dots.data(), views.dots.size(), 0);
    host_gemm<T>(
        {matrix_of(tile.image), Factor::plain, matrix_of(tile.text), Factor::transposed, corner(views.dots), 1, 1});
    PairSums const sums = this->sum_pairs(tile, logits, corner(views.dots), corner(views.grad_logits));
    if (!tile.has_gradients()) return sums;

    auto const add_gradient = [&](Factor grad_logits_are, Matrix<T const> other, Matrix<R> gradient) {
      for_pieces(other.columns, tiling_.gradient_width, [&](Range features) {
        host_gemm<R>({corner(views.grad_logits), grad_logits_are,
                      as_real(other.block({0, other.rows}, features), views.widened), Factor::plain,
                      gradient.block({0, gradient.rows}, features), 1, 1});
      });
    };
    add_gradient(Factor::plain, matrix_of(tile.text), matrix_of(tile.grad_image));
    add_gradient(Factor::transposed, matrix_of(tile.image), matrix_of(tile.grad_text));
    return sums;
  }

  Tiling tiling_;
};

}  // namespace

Entry host_tiles() { return Entry::of<HostTiles>("host_tiles", Kernel::simd); }

}  // namespace shardops::siglip
