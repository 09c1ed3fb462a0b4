#include "shardops/exec/gemm/panels.hpp"

#include "shardops/ops/siglip/host/gradient_simd.hpp"
#include "shardops/ops/siglip/host/tile_loop.hpp"

namespace shardops::siglip {
namespace {

/// Text is packed into panels, and a tile's dot products are made in strips that are used up while they are in the
/// cache.
template <class T>
class HostPanels final : public TileLoop<T> {
  using R = Real<T>;

 public:
  /// A dot product is added up from parts of 128 terms, and more than as many parts would drift in float32.
  static bool applies(Problem const& problem) { return std::is_same_v<T, double> || problem.features <= 128 * 128; }
  static bool pays(Problem const& problem) {
    return panel_columns<R>(greater(problem.features, most_terms)) >= tile_unit;
  }
  static KernelMemory memory(Problem const& problem) {
    return TileLoop<T>::memory_of_workers(bytes_of(host_tiling<Tiling>(problem)));
  }

  HostPanels(Space const& /*space*/, Problem const& problem) : HostPanels(host_tiling<Tiling>(problem)) {}

  std::string method() const override { return "simd, packed panels"; }

 private:
  /// Of one gradient product. Reading more rows of `grad_logits` down a column would overrun the TLB.
  static constexpr Index most_terms = 256;

  struct Views {
    Out<R, 2> dots;
    Out<R, 2> grad_logits;
    Out<R, 2> widened;
    Out<R, 2> panels;
  };

  struct Tiling {
    Tiling(Problem const& problem, Index most) : features(problem.features) {
      bool const gradients = problem.options.gradients;
      Index const cached = clamped(panel_columns<R>(features) / tile_unit * tile_unit, tile_unit, most);
      strip_columns = fitted(cached, problem.most_rows + 1);
      // Without gradients nothing is kept of a tile, and a tall one makes the most of its packed text.
      rows = fitted(gradients ? most : 4 * most, problem.rows);
      columns = gradients ? fitted(most, problem.most_rows + 1) : strip_columns;
      gradient_depth = gradients ? lesser(greater(rows, columns), most_terms) : 0;
      gradient_width = clamped(panel_columns<R>(gradient_depth), panel_width<R>, fitted(1024, features));
    }

    Views take(Workspace& scratch) const {
      bool const text_is_larger = features > gradient_depth * gradient_width / strip_columns;
      return {
          scratch.take<R>(panel_strip_rows, padded(strip_columns)),
          scratch.take<R>(gradient_depth > 0 ? rows : 0, padded(columns)),
          scratch.take<R>(std::is_same_v<T, R> ? 0 : panel_strip_rows, features),
          text_is_larger ? scratch.take<R>(features, strip_columns) : scratch.take<R>(gradient_depth, gradient_width)};
    }

    Index features;
    Index rows;
    Index columns;
    Index strip_columns;
    /// How many terms of a gradient are summed at a time, for how many features.
    Index gradient_depth;
    Index gradient_width;
  };

  explicit HostPanels(Tiling const& tiling)
      : TileLoop<T>(tiling.rows, tiling.columns, bytes_of(tiling)), tiling_(tiling) {}

  PairSums run_tile(Pairs<T> const& tile, Logits const& logits, Workspace scratch, bool /*first*/) const override {
    Views const views = tiling_.take(scratch);
    PairSums sums;
    for_pieces(tile.texts(), tiling_.strip_columns, [&](Range columns) {
      Panels<R> const text = pack_panels(matrix_of(tile.text).block(columns), Factor::transposed, views.panels.data());
      for_pieces(tile.images(), panel_strip_rows, [&](Range rows) {
        Pairs<T> const strip = tile.part(rows, columns);
        Matrix<R> const dots = matrix_of(views.dots).block({0, rows.size()}, {0, columns.size()});
        multiply_panels<R>(as_real(matrix_of(strip.image), views.widened), Factor::plain, text, dots, 0);
        sums += this->sum_pairs(strip, logits, dots,
                                tile.has_gradients() ? matrix_of(views.grad_logits).block(rows, columns) : Matrix<R>());
      });
    });
    if (!tile.has_gradients()) return sums;

    auto const add_gradient = [&](Index row_stride, Index term_stride, Matrix<T const> other, Matrix<R> gradient) {
      for_pieces(other.columns, tiling_.gradient_width, [&](Range features) {
        for_pieces(other.rows, tiling_.gradient_depth, [&](Range terms) {
          Panels<R> const panels = pack_panels(other.block(terms, features), Factor::plain, views.panels.data());
          simd::add_gradient(simd::GradientProduct<R>{views.grad_logits.data() + terms.begin * term_stride, row_stride,
                                                      term_stride, panels.data, panel_width<R>,
                                                      &gradient(0, features.begin), gradient.stride, gradient.rows,
                                                      features.size(), terms.size()});
        });
      });
    };
    add_gradient(side(views.grad_logits, 1), 1, matrix_of(tile.text), matrix_of(tile.grad_image));
    add_gradient(1, side(views.grad_logits, 1), matrix_of(tile.image), matrix_of(tile.grad_text));
    return sums;
  }

  Tiling tiling_;
};

}  // namespace

Entry host_panels() { return Entry::of<HostPanels>("host_panels", Kernel::simd); }

}  // namespace shardops::siglip
