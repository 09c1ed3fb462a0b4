// Winograd's convolution on channels-last frames, a block of tiles at a time. The weights are kept transformed along H
// and W alone. Along T a panel of them is transformed as it is needed, by whichever scheme suits the window.

#include <algorithm>

#include "shardops/core/heartbeat.hpp"
#include "shardops/nn/vae/host/host.hpp"
#include "shardops/nn/vae/host/toom_cook.hpp"

namespace shardops::vae {
namespace {

class HostWinograd final : public Convolution {
 public:
  HostWinograd(Kernels const& kernels, ConvProblem const& problem)
      : problem_(problem),
        inputs_(kernels.padded(problem.inputs)),
        outputs_(kernels.padded(problem.outputs)),
        plane_(scheme_for(problem.enlarge == 1 ? std::vector{0, 1, 2, 3, 4, 5} : std::vector{0, 1, 1, 2, 2, 3}, 3)),
        span_(plane_.terms()),
        slots_(lesser<Index>(problem.frames, 4) + problem.taps - 1),
        terms_(problem.frames + problem.taps - 1),
        group_(rows_in_cache(lesser<Index>(terms_, 6) * inputs_, 24, 192)),
        run_(clamped<Index>(1024 / greater(inputs_, outputs_), 2, 16)) {
    // Enough tiles to repay reading the weights, and to give each worker something.
    Index const wanted = round_up(greater<Index>(96, 3 * Index{host_workers()}), group_);
    Index const tile_bytes = span_ * span_ * (slots_ * inputs_ + problem.frames * outputs_) * Index{sizeof(float)};
    block_ = lesser(ceil_div(problem.rows, tile) * ceil_div(problem.columns, tile),
                    clamped<Index>(kernels.settings.workspace_bytes / tile_bytes, 6, wanted + wanted / 4));
  }

  bool folds() const override { return true; }
  Index tile_side() const override { return tile; }

  KernelMemory memory() const override {
    return {static_cast<double>(weight_count()) * sizeof(float), Workspace::bytes_for([&](Workspace& workspace) {
              take_points(workspace);
              workspace.take_part(host_workers() * worker_bytes());
            })};
  }

  void set_weights(Space const& /*space*/, std::vector<float> const& weight) override {
    weights_ = Buffer<float>("shardops::vae::winograd_weights", weight_count());
    host_for("shardops::vae::transform_weights", ceil_div(outputs_, panel_),
             [&](Index panel, int /*worker*/) { transform_panel(weight, panel * panel_); });
  }

  void run(Space const& /*space*/, Canvas const& x, Window const& window, In<float, 1> bias, In<float, 4> residual,
           Out<float, 4> y, Workspace workspace) const override {
    Block block{scheme_for(window, problem_.taps), take_points(workspace), {}, ceil_div(side(y, 2), tile)};
    Index const tiles = ceil_div(side(y, 1), tile) * block.across, blocks = ceil_div(tiles, block_);
    Index const bytes = worker_bytes();
    auto const each = [&](char const* label, Index tasks, auto const& work) {
      host_for(label, tasks, [&](Index task, int worker) { work(task, workspace.part(worker, bytes)); });
    };
    for (Index number = 0; number < blocks; ++number) {
      block.tiles = even_part(tiles, blocks, number);
      Index const pieces = ceil_div(block.tiles.size(), run_),
                  groups = ceil_div(block.tiles.size(), group_ + group_ / 4);
      each("shardops::vae::winograd_input", block.time.forward.inputs * pieces, [&](Index task, Workspace scratch) {
        block.for_each_run(pieces, task % pieces,
                           [&](Range run) { transform_input(block, x, task / pieces, run, scratch); });
      });
      Index const panels = ceil_div(outputs_, panel_), points = span_ * span_;
      Index const parts = lesser(panels, ceil_div(4 * Index{host_workers()}, points * groups));
      each("shardops::vae::winograd_products", points * parts * groups, [&](Index task, Workspace scratch) {
        multiply(block, task / groups / parts, even_part(panels, parts, task / groups % parts),
                 even_part(block.tiles.size(), groups, task % groups), scratch);
      });
      each("shardops::vae::winograd_output", side(y, 0) * pieces, [&](Index task, Workspace scratch) {
        block.for_each_run(pieces, task % pieces,
                           [&](Range run) { transform_output(block, task / pieces, run, bias, residual, y, scratch); });
      });
    }
  }

 private:
  static constexpr Index tile = 4;

  /// Both are [point][frame][tile][channel].
  struct Points {
    Out<float, 3> inputs, outputs;
  };

  struct Block {
    /// Cuts a piece of the tiles where their rows end.
    template <class Use>
    void for_each_run(Index pieces, Index piece, Use const& use) const {
      Range const own = even_part(tiles.size(), pieces, piece);
      for (Index first = tiles.begin + own.begin, end = 0; first < tiles.begin + own.end; first = end) {
        end = lesser(tiles.begin + own.end, (first / across + 1) * across);
        use(Range{first, end});
      }
    }

    Scheme time;
    Points points;
    Range tiles;
    /// The tiles in a row.
    Index across;
  };

  /// An odd number of cache lines, so that the streams of a transform do not meet in one set of a cache.
  static Index spaced(Index floats) { return (ceil_div(floats, 16) | 1) * 16; }

  Index weight_count() const { return checked_product(span_ * span_ * problem_.taps * inputs_, outputs_); }

  Points take_points(Workspace& workspace) const {
    return {workspace.take<float>(span_ * span_, slots_ | 1, spaced(block_ * inputs_)),
            workspace.take<float>(span_ * span_, problem_.frames | 1, spaced(block_ * outputs_))};
  }

  Index worker_bytes() const {
    Index const rows = lesser(block_, group_ + group_ / 4) | 1;
    Index const for_products = terms_ * (spaced(rows * inputs_) + spaced(inputs_ * panel_) + spaced(rows * panel_));
    Index const for_tiles = (span_ + tile) * spaced((run_ * tile + 2) * greater(inputs_, outputs_));
    return greater(for_products, for_tiles) * Index{sizeof(float)};
  }

  /// The weights are [point][panel of outputs][tap][input][output].
  float* panel_weights(Index point, Index first_output) const {
    return weights_.data() + (point * outputs_ + first_output) * problem_.taps * inputs_;
  }

  void transform_panel(std::vector<float> const& weight, Index first) const {
    constexpr Index most_width = 16 * simd::panel_vectors, batch = 8;
    Index const width = lesser(panel_, outputs_ - first), taps = problem_.taps, vectors = batch * width / lanes_;
    alignas(64) float filters[9][batch * most_width], halfway[3 * 6][batch * most_width];
    for (Index tap = 0; tap < taps; ++tap) {
      for (Index c = 0; c < inputs_; c += batch) {
        std::fill_n(filters[0], 9 * batch * most_width, 0.0F);
        for (Index o = 0; o < lesser(width, problem_.outputs - first); ++o) {
          for (Index i = 0; i < lesser(batch, problem_.inputs - c); ++i) {
            float const* const filter = &weight[(((first + o) * problem_.inputs + c + i) * taps + tap) * 9];
            for (Index k = 0; k < 9; ++k) filters[k][i * width + o] = filter[k];
          }
        }
        constexpr Index line = batch * most_width;
        Index const point = outputs_ * taps * inputs_;
        simd::mix(plane_.taps, {1, 3, vectors}, {filters[0], 3 * line, {0, line, lanes_}},
                  {halfway[0], 3 * line, {0, line, lanes_}});
        simd::mix(plane_.taps, {1, span_, vectors}, {halfway[0], line, {0, 3 * line, lanes_}},
                  {panel_weights(0, first) + (tap * inputs_ + c) * width, point, {0, span_ * point, lanes_}});
      }
    }
  }

  void transform_input(Block const& block, Canvas const& x, Index slot, Range run, Workspace scratch) const {
    Index const step = tile / problem_.enlarge, row = x.columns * inputs_, vectors = inputs_ / lanes_;
    Index const columns = run.size() * step + 2, line = spaced(columns * inputs_);
    float const* const corner = reinterpret_cast<float const*>(x.from(slot).data) +
                                step * (run.begin / block.across * row + run.begin % block.across * inputs_);
    float* const halfway = scratch.take<float>(span_, line).data();
    auto const point = static_cast<Index>(block.points.inputs.stride(0));
    plane_.to_terms({1, 1, columns * vectors}, {corner, row, {0, 0, lanes_}}, {halfway, line, {0, 0, lanes_}});
    plane_.to_terms({span_, run.size(), vectors}, {halfway, inputs_, {line, step * inputs_, lanes_}},
                    {&block.points.inputs(0, slot, (run.begin - block.tiles.begin) * inputs_),
                     point,
                     {span_ * point, inputs_, lanes_}});
  }

  void multiply(Block const& block, Index point, Range panels, Range tiles, Workspace scratch) const {
    Scheme const& time = block.time;
    Index const terms = time.terms(), rows = tiles.size(), pitch = rows * lanes_, vectors = inputs_ / lanes_;
    Index const factor_size = spaced(rows * inputs_), weight_size = spaced(inputs_ * panel_);
    Index const product_size = spaced(rows * panel_);
    float* const factors = scratch.take<float>(terms, factor_size).data();
    float* const weights = scratch.take<float>(terms, weight_size).data();
    float* const products = scratch.take<float>(terms, product_size).data();
    Points const& points = block.points;
    time.to_terms({1, rows, vectors},
                  {&points.inputs(point, 0, tiles.begin * inputs_), side(points.inputs, 2), {0, inputs_, lanes_}},
                  {factors, factor_size, {0, lanes_, pitch}});

    // A term that is one tap as it stands needs no transform.
    simd::Shares blends{0, time.taps.inputs};
    int own_tap[simd::most_mixed];
    for (Index term = 0; term < terms; ++term) {
      float const* const shares = time.taps.of[term];
      bool const is_one = std::count(shares, shares + 3, 0.0F) == 2 && std::count(shares, shares + 3, 1.0F) == 1;
      own_tap[term] = is_one ? static_cast<int>(std::find(shares, shares + 3, 1.0F) - shares) : -1;
      if (!is_one) std::copy_n(shares, 3, blends.of[blends.outputs++]);
    }

    auto const product = simd::winograd_kernels<float>().multiply;
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      Index const first = panel * panel_, width = lesser(panel_, outputs_ - first), tap_size = inputs_ * width;
      float const* const taps = panel_weights(point, first);
      if (blends.outputs > 0) {
        simd::mix(blends, {1, 1, tap_size / lanes_}, {taps, tap_size, {0, 0, lanes_}},
                  {weights, weight_size, {0, 0, lanes_}});
      }
      Index const share = problem_.taps * tap_size / terms;
      float const* blended = weights;
      for (Index term = 0; term < terms; ++term) {
        float const* const factor = own_tap[term] < 0 ? blended : taps + own_tap[term] * tap_size;
        if (own_tap[term] < 0) blended += weight_size;
        simd::Lookahead const next{
            taps + lesser(problem_.taps * tap_size + term * share, weights_.data() + weights_.size() - taps),
            share * Index{sizeof(float)}};
        product({factors + term * factor_size,
                 factor,
                 products + term * product_size,
                 rows,
                 vectors,
                 width / lanes_,
                 {next, {}}});
      }
      time.to_outputs(
          {1, rows, width / lanes_}, {products, product_size, {0, lanes_, pitch}},
          {&points.outputs(point, 0, tiles.begin * outputs_ + first), side(points.outputs, 2), {0, outputs_, lanes_}});
    }
    heartbeat();
  }

  void transform_output(Block const& block, Index frame, Range run, In<float, 1> bias, In<float, 4> residual,
                        Out<float, 4> y, Workspace scratch) const {
    Index const vectors = outputs_ / lanes_, columns = run.size() * tile, line = spaced(columns * outputs_);
    float* const halfway = scratch.take<float>(span_, line).data();
    float* const results = scratch.take<float>(tile, line).data();
    auto const point = static_cast<Index>(block.points.outputs.stride(0));
    plane_.to_outputs({span_, run.size(), vectors},
                      {&block.points.outputs(0, frame, (run.begin - block.tiles.begin) * outputs_),
                       point,
                       {span_ * point, outputs_, lanes_}},
                      {halfway, outputs_, {line, tile * outputs_, lanes_}});
    plane_.to_outputs({1, 1, columns * vectors}, {halfway, line, {0, 0, lanes_}}, {results, line, {0, 0, lanes_}});
    Index const top = run.begin / block.across * tile, left = run.begin % block.across * tile;
    Index const height = side(y, 1), width = side(y, 2);
    simd::add_results({lesser(tile, height - top), lesser(columns, width - left), vectors},
                      {results, 0, {line, outputs_, lanes_}}, bias.data(),
                      residual.size() > 0 ? &residual(frame, top, left, 0) : nullptr,
                      {&y(frame, top, left, 0), 0, {width * outputs_, outputs_, lanes_}});
  }

  ConvProblem problem_;
  Index lanes_ = float_lanes();
  Index panel_ = simd::panel_vectors * lanes_;
  /// Padded.
  Index inputs_, outputs_;
  /// Along H and along W, and its terms.
  Scheme plane_;
  Index span_;
  /// The most frames that a window reads, and the most terms that it has.
  Index slots_, terms_;
  /// The tiles of one product, of one transform, and of a block.
  Index group_, run_, block_ = 0;
  Buffer<float> weights_;
};

}  // namespace

std::unique_ptr<Convolution> host_winograd(Kernels const& kernels, ConvProblem const& problem) {
  return std::make_unique<HostWinograd>(kernels, problem);
}

}  // namespace shardops::vae
