#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/exec/gemm/packed_bfloat16_simd.hpp"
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
    Out<R, 2> widened_images;
    /// The texts, or some features of either input.
    Out<R, 2> widened;
  };

  struct Tiling {
    Tiling(Problem const& problem, Index most)
        : rows(fitted(most, problem.rows)),
          columns(fitted(most, problem.most_rows + 1)),
          width(fitted(most, problem.features)),
          gradients(problem.options.gradients),
          widens_once(gradients && sizeof(T) == 2 && problem.features <= width && !simd::best_bfloat16_unit().pays) {}

    Views take(Workspace& scratch) const {
      Index const widened = gradients && !std::is_same_v<T, R> ? width : 0;
      return {scratch.take<R>(rows, padded(columns)), scratch.take<R>(gradients ? rows : 0, padded(columns)),
              scratch.take<R>(widens_once ? rows : 0, widened), scratch.take<R>(greater(rows, columns), widened)};
    }

    Index rows;
    Index columns;
    /// How many features of a gradient are made at a time.
    Index width;
    bool gradients;
    /// Whether one float32 copy of a tile's rows serves all three products.
    bool widens_once;
  };

  explicit HostTiles(Tiling const& tiling)
      : TileLoop<T>(tiling.rows, tiling.columns, bytes_of(tiling)), tiling_(tiling) {}

  PairSums run_tile(Pairs<T> const& tile, Logits const& logits, Workspace scratch, bool first) const override {
    Views const views = tiling_.take(scratch);
    // Each tile leaves zeros for the next. Adding to them spares the GEMM its own pass to clear them.
    if (first) std::fill_n(views.dots.data(), views.dots.size(), 0);
    if (!tiling_.widens_once) return multiply<T>(tile, matrix_of(tile.image), matrix_of(tile.text), logits, views);
    return multiply<R>(tile, as_real(matrix_of(tile.image), views.widened_images),
                       as_real(matrix_of(tile.text), views.widened), logits, views);
  }

  /// `image` and `text` are the tile's, as they are or widened.
  template <class Value>
  PairSums multiply(Pairs<T> const& tile, Matrix<Value const> image, Matrix<Value const> text, Logits const& logits,
                    Views const& views) const {
    auto const corner = [&](Out<R, 2> const& view) {
      return matrix_of(view).block({0, tile.images()}, {0, tile.texts()});
    };
    host_gemm<Value>({image, Factor::plain, text, Factor::transposed, corner(views.dots), 1, 1});
    PairSums const sums = this->sum_pairs(tile, logits, corner(views.dots), corner(views.grad_logits));
    if (!tile.has_gradients()) return sums;

    auto const add_gradient = [&](Factor grad_logits_are, Matrix<Value const> other, Matrix<R> gradient) {
      for_pieces(other.columns, tiling_.width, [&](Range features) {
        host_gemm<R>({corner(views.grad_logits), grad_logits_are,
                      as_real(other.block({0, other.rows}, features), views.widened), Factor::plain,
                      gradient.block({0, gradient.rows}, features), 1, 1});
      });
    };
    add_gradient(Factor::plain, text, matrix_of(tile.grad_image));
    add_gradient(Factor::transposed, image, matrix_of(tile.grad_text));
    return sums;
  }

  Tiling tiling_;
};

}  // namespace

Entry host_tiles() { return Entry::of<HostTiles>("host_tiles", Kernel::simd); }

}  // namespace shardops::siglip
