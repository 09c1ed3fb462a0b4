#include <algorithm>
#include <cmath>
#include <utility>

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/siglip/device/fused_terms.hpp"
#include "shardops/ops/siglip/device/partial_sums.hpp"
#include "shardops/ops/siglip/device/split_rows.hpp"
#include "shardops/ops/siglip/plan/tile_grid.hpp"

namespace shardops::siglip {

namespace {

/// Beyond this the vendor's faster GEMM makes up for writing the logits and reading them again.
constexpr Index most_fused_depth = 1280;

/// The sizes of the largest tile, and what a tile takes from the workspace.
template <class N>
struct NarrowTiling {
  static constexpr bool splits = std::is_same_v<N, float16>;

  struct Views {
    Out<N, 2> split_image;
    Out<N, 2> split_text;
    Out<float, 2> dots;
    Out<N, 3> grad_logits;
  };

  NarrowTiling(Problem const& problem, Index most)
      : rows(fitted(most, problem.rows)),
        columns(fitted(most, problem.most_rows + 1)),
        depth(splits ? sections * round_up(problem.features, octet) : problem.features),
        gradients(problem.options.gradients),
        fuses(has_fused_terms() && depth % octet == 0 && depth <= most_fused_depth) {}

  Views take(Workspace& workspace) const { return take(workspace, rows, columns); }

  Views take(Workspace& workspace, Index images, Index texts) const {
    Index const pitch = round_up(texts, tile_unit);
    return {workspace.take<N>(splits ? images : 0, depth), workspace.take<N>(splits ? texts : 0, depth),
            workspace.take<float>(fuses ? 0 : images, pitch),
            workspace.take<N>(gradients ? (splits ? 2 : 1) : 0, images, pitch)};
  }

  Index rows;
  Index columns;
  /// Of the product that gives the logits.
  Index depth;
  bool gradients;
  bool fuses;
};

/// Every product has 16-bit factors. In bfloat16 a tile takes three, as the gradients by its logits are rounded. In
/// float32 each factor has two float16 parts, and each of the three takes three. Data that does not suit this goes to
/// `device_tiles`.
template <class T>
class DeviceTensorCores final : public SiglipKernel<T> {
  using N = Narrow<T>;
  using Tiling = NarrowTiling<N>;

 public:
  static bool pays(Problem const& problem) {
    auto const rows = static_cast<double>(problem.most_rows);
    bool const outweighs_launches = rows * rows * static_cast<double>(problem.features) >= 3e8;
    return has_tensor_cores() &&
           (!Tiling::splits || (outweighs_launches && bytes_of(Tiling(problem, 512)) <= problem.kernel_budget()));
  }

  static KernelMemory memory(Problem const& problem) {
    KernelMemory const fallback = device_tiles().memory(problem);
    return {fallback.held_bytes + 2.0 * sum_places * sizeof(PairSums),
            greater(fallback.workspace_bytes, bytes_of(tiling_of(problem)))};
  }

  DeviceTensorCores(Space const& space, Problem const& problem)
      : tiling_(tiling_of(problem)),
        fallback_(device_tiles().make<T>(space, problem)),
        unit_rows_(problem.options.normalize) {}

  std::string method() const override {
    return std::string(Tiling::splits ? "team, GEMM tiles of split float16" : "team, GEMM tiles of bfloat16") +
           (tiling_.fuses ? ", fused loss" : "");
  }

  bool can_overwrite() const override { return true; }

  void expect(Magnitudes const& largest, bool needs_full_range) override {
    largest_ = largest;
    needs_full_range_ = needs_full_range;
  }

  void begin(Space const& space) override {
    if (!places_are_zero_) zero_bytes(space, places_.data(), places_.size() * Index{sizeof(PairSums)});
    places_are_zero_ = false;
    fell_back_ = false;
    unmatched_pairs_ = 0;
  }

  void run(Space const& space, Pairs<T> const& pairs, Logits const& logits, Workspace workspace,
           Progress& progress) override {
    if (!suits(pairs, logits)) {
      if (!std::exchange(fell_back_, true)) fallback_->begin(space);
      if (pairs.overwrite) clear_gradients(space, pairs);
      return fallback_->run(space, pairs, logits, workspace, progress);
    }
    TileGrid const tiles(pairs.images(), pairs.texts(), tiling_.rows, tiling_.columns, 1, false);
    for (Index number = 0; number < tiles.size(); ++number) {
      run_tile(space, pairs, tiles.tile(number), logits, workspace);
      progress.advance(tiles.tile(number).rows.size() * tiles.tile(number).columns.size());
    }
    add_matches(space, pairs, logits, places(1));
    Range const matches = intersect({0, pairs.images()}, {-pairs.diagonal, pairs.texts() - pairs.diagonal});
    unmatched_pairs_ += pairs.images() * pairs.texts() - matches.size();
  }

  PairSums sums(Space const& space) override {
    collect_sums(space, view_of(places_, 2, sum_places), view_of(totals_));
    space.fence();
    places_are_zero_ = true;
    PairSums total = fell_back_ ? fallback_->sums(space) : PairSums{};
    PairSums unmatched = totals_.data()[0];
    if (unmatched_pairs_ > 0) unmatched.grad_scale /= factor_of(largest_.image) * factor_of(largest_.text);
    total += unmatched;
    return total += totals_.data()[1];
  }

  /// Down to a mean of 2^-32, the gradients by the logits keep 19 bits.
  bool lost_tiny_terms() const override {
    return Tiling::splits && tiling_.gradients &&
           totals_.data()[0].grad_bias < 0x1p-32 * static_cast<double>(unmatched_pairs_);
  }

 private:
  /// A launch stays short, so that signals are noticed, however many features there are.
  static Tiling tiling_of(Problem const& problem) {
    return largest_tiling<Tiling>(problem, 16384, problem.kernel_budget(), 1e12);
  }

  /// The power of two that takes a tensor to the top of float16's range.
  static double factor_of(double largest) { return Tiling::splits ? std::ldexp(1.0, 14 - std::ilogb(largest)) : 1; }

  /// A split value is off by 2^-39 of its tensor's largest at the least, which must not show in a logit.
  bool suits(Pairs<T> const& pairs, Logits const& logits) const {
    if (!Tiling::splits) {
      return !tiling_.fuses || (is_aligned_for_octets(pairs.image.data()) && is_aligned_for_octets(pairs.text.data()));
    }
    auto const [least, most] = std::minmax(largest_.image, largest_.text);
    double const root = std::sqrt(static_cast<double>(side(pairs.image, 1)));
    return !needs_full_range_ && least > 0x1p-60 && most < 0x1p60 &&
           std::fabs(logits.scale) * least * most * root < 0x1p18;
  }

  Out<PairSums, 1> places(int which) const { return view_of(places_.data() + which * sum_places, sum_places); }

  void run_tile(Space const& space, Pairs<T> const& all, Tile const& tile, Logits const& logits,
                Workspace workspace) const {
    Pairs<T> const pairs = all.part(tile.rows, tile.columns);
    auto const views = tiling_.take(workspace, pairs.images(), pairs.texts());
    double const image_factor = factor_of(largest_.image);
    double const text_factor = factor_of(largest_.text);
    In<N, 2> image = views.split_image;
    In<N, 2> text = views.split_text;
    if constexpr (Tiling::splits) {
      double const root = std::sqrt(static_cast<double>(side(pairs.image, 1)));
      auto const reach = [&](double largest) { return std::fabs(logits.scale) * (unit_rows_ ? 1 : largest * root); };
      // Tiles come row by row, and find the images where the last one left them.
      if (tile.columns.begin == 0) {
        split_rows(space, pairs.image, Side::image, image_factor, reach(largest_.text), views.split_image);
      }
      split_rows(space, pairs.text, Side::text, text_factor, reach(largest_.image), views.split_text);
    } else {
      image = pairs.image;
      text = pairs.text;
    }

    TileTerms<N> const terms{static_cast<int>(pairs.images()),
                             static_cast<int>(pairs.texts()),
                             static_cast<int>(clamped(pairs.diagonal, -pairs.images(), pairs.texts())),
                             static_cast<float>(logits.scale / image_factor / text_factor),
                             static_cast<float>(logits.bias),
                             reshaped(pairs.image_scales, 1, pairs.image_scales.size()),
                             reshaped(pairs.text_scales, 1, pairs.text_scales.size()),
                             views.grad_logits};
    Range const texts{0, pairs.texts()};
    if (tiling_.fuses) {
      add_fused_terms<N>(space, terms, image, text, places(0));
    } else {
      Matrix<float> const dots = matrix_of(views.dots).block({0, pairs.images()}, texts);
      Product<N, float> const product{matrix_of(image), Factor::plain, matrix_of(text), Factor::transposed, dots};
      // Split rows leave tensor cores nothing to cut off.
      (Tiling::splits || tiling_.depth <= most_fused_depth ? gemm_in_long_runs<N> : gemm<N>)(space, product, {});
      add_terms<N>(space, terms, views.dots, places(0));
    }
    if (!pairs.has_gradients()) return;
    auto const grad_logits = Kokkos::subview(views.grad_logits, Kokkos::ALL(), Kokkos::ALL(), span(texts));
    add_gradient(space, grad_logits, Side::text, text, text_factor, pairs.grad_image,
                 all.overwrite && tile.columns.begin == 0);
    add_gradient(space, grad_logits, Side::image, image, image_factor, pairs.grad_text,
                 all.overwrite && tile.rows.begin == 0);
  }

  /// Adds the gradients by the logits times the `rows` of the `other` side, which were multiplied by `factor`.
  static void add_gradient(Space const& space, Strided<N, 3> const& grad_logits, Side other, In<N, 2> rows,
                           double factor, Out<float, 2> gradient, bool overwrite) {
    auto const product = [&](int part, int section, double alpha, bool adds) {
      Index const first = section * (side(rows, 1) / sections);
      return Product<N, float>{matrix_of(Kokkos::subview(grad_logits, part, Kokkos::ALL(), Kokkos::ALL())),
                               other == Side::text ? Factor::plain : Factor::transposed,
                               matrix_of(rows).block({0, side(rows, 0)}, {first, first + side(gradient, 1)}),
                               Factor::plain,
                               matrix_of(gradient),
                               static_cast<float>(alpha),
                               adds ? 1.0F : 0.0F};
    };
    if (!Tiling::splits) return gemm_in_long_runs<N>(space, product(0, 0, 1, !overwrite));
    double const alpha = 1 / factor / high_gain;
    gemm_in_long_runs<N>(space, product(1, high_section, alpha / low_gain, !overwrite));
    gemm_in_long_runs<N>(space, product(0, low_section(other), alpha, true));
    gemm<N>(space, product(0, high_section, alpha, true));
  }

  Tiling tiling_;
  std::unique_ptr<SiglipKernel<T>> fallback_;
  bool unit_rows_;
  /// [2, sum_places]: for the pairs that do not match, and for those that do.
  Buffer<PairSums> places_{"shardops::siglip::sums", 2 * sum_places};
  Buffer<PairSums> totals_{"shardops::siglip::totals", 2, Where::pinned};
  Magnitudes largest_;
  Index unmatched_pairs_ = 0;
  bool needs_full_range_ = false;
  bool places_are_zero_ = false;
  bool fell_back_ = false;
};

template <class T>
std::unique_ptr<SiglipKernel<T>> make_tensor_cores(Space const& space, Problem const& problem) {
  return std::make_unique<DeviceTensorCores<T>>(space, problem);
}

}  // namespace

/// There is no float64 form for Entry::of to make.
Entry device_tensor_cores() {
  using Split = DeviceTensorCores<float>;
  using Rounded = DeviceTensorCores<bfloat16>;
  return {"device_tensor_cores",
          Kernel::team,
          [](Problem const& p) { return p.operand != Element::float64; },
          [](Problem const& p) { return p.operand == Element::float32 ? Split::pays(p) : Rounded::pays(p); },
          [](Problem const& p) { return p.operand == Element::float32 ? Split::memory(p) : Rounded::memory(p); },
          {make_tensor_cores<float>, nullptr, make_tensor_cores<bfloat16>}};
}

}  // namespace shardops::siglip
