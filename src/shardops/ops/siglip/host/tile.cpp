#include "shardops/ops/siglip/host/tile.hpp"

#include <algorithm>
#include <utility>

#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/exec/gemm/panels.hpp"
#include "shardops/ops/siglip/host/gradient_simd.hpp"

namespace shardops::siglip {
namespace {

Range stretch(Index first, Index size, Index end) { return {first, lesser(first + size, end)}; }

template <class R>
Matrix<R const> as_real(Matrix<R const> const& matrix, R* /*scratch*/) {
  return matrix;
}

Matrix<float const> as_real(Matrix<bfloat16 const> const& matrix, float* scratch) {
  for (Index i = 0; i < matrix.rows; ++i) std::copy_n(matrix.row(i), matrix.columns, scratch + i * matrix.columns);
  return {scratch, matrix.rows, matrix.columns};
}

/// Row i of the dot products has its matching pair in column i + diagonal, if there is such a column. `slopes` may be
/// null.
template <class R>
PairSums sum_strip(Matrix<R> const& dots, Matrix<R> const& slopes, Index diagonal, Logits const& logits) {
  auto const negatives = [&](Range rows, Range columns) {
    if (rows.empty() || columns.empty()) return PairSums{};
    R* const first_slope = slopes.data != nullptr ? &slopes(rows.begin, columns.begin) : nullptr;
    return simd::sum_negative_pairs(simd::PairRows<R>{&dots(rows.begin, columns.begin), dots.stride, first_slope,
                                                      slopes.stride, rows.size(), columns.size()},
                                    logits.scale, logits.bias);
  };
  Range const matching{clamped<Index>(-diagonal, 0, dots.rows), clamped<Index>(dots.columns - diagonal, 0, dots.rows)};
  PairSums sums = negatives({0, matching.begin}, {0, dots.columns});
  sums += negatives({matching.end, dots.rows}, {0, dots.columns});
  for (Index i = matching.begin; i < matching.end; ++i) {
    Index const j = i + diagonal;
    double const dot = std::exchange(dots(i, j), 0);
    PairTerm<double> const term = pair_term(logits.scale * dot + logits.bias, true);
    if (slopes.data != nullptr) slopes(i, j) = static_cast<R>(term.slope);
    sums += {term.loss, term.slope, term.slope * dot};
    sums += negatives({i, i + 1}, {0, j});
    sums += negatives({i, i + 1}, {j + 1, dots.columns});
  }
  return sums;
}

template <class T>
class TileWork {
  using R = Real<T>;

 public:
  TileWork(HostTiling const& tiling, R* scratch, Block<T> const& tile, Logits const& logits)
      : tiling_(tiling),
        tile_(tile),
        logits_(logits),
        dots_(scratch),
        slopes_(dots_ + tiling.dots, tile.image.rows, tile.text.rows, padded(tiling.columns)),
        right_factor_(slopes_.data + tiling.slopes),
        left_factor_(right_factor_ + tiling.right_factor) {}

  PairSums run() {
    PairSums sums;
    for (Index j = 0; j < tile_.text.rows; j += tiling_.strip_columns) {
      sums += sum_columns(stretch(j, tiling_.strip_columns, tile_.text.rows));
    }
    if (tile_.has_gradients()) {
      add_gradient(Factor::plain, tile_.text, tile_.grad_image);
      add_gradient(Factor::transposed, tile_.image, tile_.grad_text);
    }
    return sums;
  }

 private:
  PairSums sum_columns(Range columns) {
    Matrix<T const> const text = tile_.text.block(columns);
    Panels<R> const panels = tiling_.panels ? pack_panels(text, Factor::transposed, right_factor_) : Panels<R>{};
    PairSums sums;
    for (Index i = 0; i < tile_.image.rows; i += tiling_.strip_rows) {
      Range const rows = stretch(i, tiling_.strip_rows, tile_.image.rows);
      Matrix<T const> const image = tile_.image.block(rows);
      // The dots are all zero here. Adding to them spares a large GEMM its own pass to clear them.
      Matrix<R> const dots(dots_, rows.size(), columns.size(), padded(tiling_.strip_columns));
      if (tiling_.panels) {
        multiply_panels<R>(as_real(image, left_factor_), Factor::plain, panels, dots, 0);
      } else {
        host_gemm<T>({image, Factor::plain, text, Factor::transposed, dots, 1, 1});
      }
      sums += sum_strip(dots, tile_.has_gradients() ? slopes_.block(rows, columns) : Matrix<R>(),
                        tile_.part(rows, columns).diagonal.value_or(dots.columns), logits_);
    }
    return sums;
  }

  /// gradient += gradient_factor * slopes * other
  void add_gradient(Factor slopes_are, Matrix<T const> const& other, Matrix<R> const& gradient) {
    auto const factor = static_cast<R>(logits_.gradient_factor);
    for (Index j = 0; j < other.columns; j += tiling_.gradient_width) {
      Range const features = stretch(j, tiling_.gradient_width, other.columns);
      Matrix<T const> const right = other.block({0, other.rows}, features);
      Matrix<R> const result = gradient.block({0, gradient.rows}, features);
      if (tiling_.panels) {
        add_by_panels(slopes_are, right, result, factor);
      } else {
        host_gemm<R>({slopes_, slopes_are, as_real(right, right_factor_), Factor::plain, result, factor, 1});
      }
    }
  }

  void add_by_panels(Factor slopes_are, Matrix<T const> const& right, Matrix<R> const& result, R factor) {
    Index const row_stride = slopes_are == Factor::plain ? slopes_.stride : 1;
    Index const term_stride = slopes_are == Factor::plain ? 1 : slopes_.stride;
    for (Index k = 0; k < right.rows; k += tiling_.gradient_depth) {
      Panels<R> const panels =
          pack_panels(right.block(stretch(k, tiling_.gradient_depth, right.rows)), Factor::plain, right_factor_);
      simd::add_gradient(simd::GradientProduct<R>{slopes_.data + k * term_stride, row_stride, term_stride, panels.data,
                                                  panel_width<R>, result.data, result.stride, result.rows,
                                                  result.columns, panels.depth, factor});
    }
  }

  HostTiling const& tiling_;
  Block<T> tile_;
  Logits logits_;
  R* dots_;
  Matrix<R> slopes_;
  R* right_factor_;
  R* left_factor_;
};

}  // namespace

template <class T>
PairSums sum_tile(HostTiling const& tiling, Real<T>* scratch, Block<T> const& tile, Logits const& logits) {
  return TileWork<T>(tiling, scratch, tile, logits).run();
}

template PairSums sum_tile(HostTiling const&, float*, Block<float> const&, Logits const&);
template PairSums sum_tile(HostTiling const&, double*, Block<double> const&, Logits const&);
template PairSums sum_tile(HostTiling const&, float*, Block<bfloat16> const&, Logits const&);

}  // namespace shardops::siglip
