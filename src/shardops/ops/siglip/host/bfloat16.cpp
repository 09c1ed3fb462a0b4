#include "shardops/exec/gemm/convert_simd.hpp"
#include "shardops/exec/gemm/packed_bfloat16_simd.hpp"
#include "shardops/ops/siglip/host/tile_loop.hpp"

namespace shardops::siglip {
namespace {

using simd::PackedFactor;
using simd::Side;

/// All three products have bfloat16 factors, so the gradients by the logits are rounded. Dot products are made in
/// strips, and each strip is summed, rounded and packed for both gradients while it is in the cache.
class HostBfloat16 final : public TileLoop<bfloat16> {
 public:
  static bool applies(Problem const& problem) {
    return problem.operand == Element::bfloat16 && problem.features <= simd::most_packed_depth;
  }
  /// Less than a block would be mostly zeros.
  static bool pays(Problem const& problem) {
    return lesser(problem.features, problem.most_rows) >= simd::block_side && simd::best_bfloat16_unit().pays;
  }
  static KernelMemory memory(Problem const& problem) {
    return memory_of_workers(bytes_of(host_tiling<Tiling>(problem)));
  }
  static std::unique_ptr<SiglipKernel<bfloat16>> make(Space const& /*space*/, Problem const& problem) {
    return std::make_unique<HostBfloat16>(host_tiling<Tiling>(problem));
  }

  struct Views {
    /// Of a strip.
    Out<bfloat16, 1> images;
    Out<float, 2> dots;
    Out<float, 2> grad_logits;
    Out<bfloat16, 2> rounded;
    /// The tile's gradients by the logits, with a line for each image, and for each text.
    Out<bfloat16, 1> by_image;
    Out<bfloat16, 1> by_text;
    /// Of whichever product is under way.
    Out<bfloat16, 1> right_factor;
  };

  struct Tiling {
    Tiling(Problem const& problem, Index most) : features(problem.features) {
      bool const gradients = problem.options.gradients;
      Index const cache = greater(simd::cached_factor_bytes, level2_cache_bytes() / 2);
      Index const cached = cache / (features * Index{sizeof(bfloat16)}) / tile_unit * tile_unit;
      strip_columns = fitted(clamped(cached, tile_unit, lesser<Index>(most, 512)), problem.most_rows + 1);
      // Without gradients nothing is kept of a tile, and a tall one makes the most of its packed text.
      rows = fitted(gradients ? most : 4 * most, problem.rows);
      columns = gradients ? fitted(most, problem.most_rows + 1) : strip_columns;
      gradient_width = gradients ? fitted(lesser<Index>(most, 512), features) : 0;
    }

    Views take(Workspace& scratch) const {
      Index const kept = gradient_width > 0 ? 1 : 0;
      return {scratch.take<bfloat16>(PackedFactor::values(strip_rows, features)),
              scratch.take<float>(strip_rows, padded(strip_columns)),
              scratch.take<float>(kept * strip_rows, padded(strip_columns)),
              scratch.take<bfloat16>(kept * strip_rows, padded(strip_columns)),
              scratch.take<bfloat16>(kept * PackedFactor::values(rows, columns)),
              scratch.take<bfloat16>(kept * PackedFactor::values(columns, rows)),
              scratch.take<bfloat16>(greater(PackedFactor::values(strip_columns, features),
                                             PackedFactor::values(gradient_width, greater(rows, columns))))};
    }

    Index features;
    Index rows;
    Index columns;
    Index strip_columns;
    /// How many features of a gradient are made at a time.
    Index gradient_width;
  };

  explicit HostBfloat16(Tiling const& tiling)
      : TileLoop(tiling.rows, tiling.columns, bytes_of(tiling)), tiling_(tiling) {}

  std::string method() const override { return std::string("simd, bfloat16 products, ") + unit_.name; }

 private:
  static constexpr Index strip_rows = simd::block_side;

  PairSums run_tile(Pairs<bfloat16> const& tile, Logits const& logits, Workspace scratch,
                    bool /*first*/) const override {
    Views const views = tiling_.take(scratch);
    PackedFactor by_image(Side::left, tile.texts(), views.by_image.data());
    PackedFactor by_text(Side::left, tile.images(), views.by_text.data());
    PairSums sums;
    for_pieces(tile.texts(), tiling_.strip_columns, [&](Range columns) {
      PackedFactor texts(Side::right, tiling_.features, views.right_factor.data());
      texts.pack(matrix_of(tile.text).block(columns), Factor::transposed);
      for_pieces(tile.images(), strip_rows, [&](Range rows) {
        auto const corner = [&](auto const& view) {
          return matrix_of(view).block({0, rows.size()}, {0, columns.size()});
        };
        Pairs<bfloat16> const strip = tile.part(rows, columns);
        PackedFactor images(Side::left, tiling_.features, views.images.data());
        images.pack(matrix_of(strip.image), Factor::plain);
        simd::multiply_packed(unit_, images, texts, corner(views.dots), 1, 0);
        sums += sum_pairs(strip, logits, corner(views.dots), corner(views.grad_logits));
        if (!tile.has_gradients()) return;
        simd::round_to_bfloat16(corner(views.grad_logits), corner(views.rounded));
        by_image.pack(corner(views.rounded), Factor::plain, rows.begin, columns.begin);
        by_text.pack(corner(views.rounded), Factor::transposed, columns.begin, rows.begin);
      });
    });
    if (!tile.has_gradients()) return sums;

    auto const add_gradient = [&](PackedFactor const& grad_logits, Matrix<bfloat16 const> other,
                                  Matrix<float> gradient) {
      for_pieces(other.columns, tiling_.gradient_width, [&](Range features) {
        PackedFactor factor(Side::right, other.rows, views.right_factor.data());
        factor.pack(other.block({0, other.rows}, features), Factor::plain);
        simd::multiply_packed(unit_, grad_logits, factor, gradient.block({0, gradient.rows}, features), 1, 1);
      });
    };
    add_gradient(by_image, matrix_of(tile.text), matrix_of(tile.grad_image));
    add_gradient(by_text, matrix_of(tile.image), matrix_of(tile.grad_text));
    return sums;
  }

  Tiling tiling_;
  simd::Bfloat16Unit unit_ = simd::best_bfloat16_unit();
};

}  // namespace

/// It has no other types for Entry::of to make.
Entry host_bfloat16() {
  using Class = HostBfloat16;
  return {"host_bfloat16", Kernel::simd, Class::applies, Class::pays, Class::memory, {nullptr, nullptr, Class::make}};
}

}  // namespace shardops::siglip
