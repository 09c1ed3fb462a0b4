// The schemes of plan/pairs.hpp along all three axes. A task copies a block of x with its channels in lanes, and takes
// it through one pair of terms along T and H at a time, whose products stay in the level-2 cache.

#include "shardops/ops/conv3d/plan/pairs.hpp"

#include <algorithm>

#include <cmath>
#include "shardops/exec/host.hpp"
#include "shardops/ops/conv3d/host/copy_simd.hpp"
#include "shardops/ops/conv3d/host/direct.hpp"
#include "shardops/ops/conv3d/host/pairs_simd.hpp"
#include "shardops/ops/conv3d/host/winograd_simd.hpp"
#include "shardops/ops/conv3d/plan/winograd.hpp"

namespace shardops::conv3d {
namespace {

/// A block is one tile along T, by some along H and W.
struct PairBlock {
  PairBlock(Geometry const& geometry, Index vector_lanes)
      : t(geometry.axes[0]),
        h(geometry.axes[1]),
        w(geometry.axes[2]),
        lanes(vector_lanes),
        inputs(round_up(geometry.inputs, lanes)),
        outputs(round_up(geometry.outputs, lanes)) {}

  Index tiles() const { return height * width; }
  Extent extent() const { return {1, t.outputs, height * h.outputs, width * w.outputs}; }
  /// The positions of one frame.
  Index frame_in() const { return odd_pitch(h.samples(height) * w.samples(width)); }
  Index frame_out() const { return odd_pitch(height * h.outputs * width * w.outputs); }
  Index weights() const { return t.blend_count() * h.blend_count() * w.blend_count() * inputs * outputs; }

  PairScheme t, h, w;
  Index lanes;
  /// Padded.
  Index inputs, outputs;
  /// In tiles.
  Index height = 1, width = 1;
};

/// `samples` and `sums` are [vector of channels][frame][position][lane], and the next two [term along
/// W][vector][tile][lane].
template <class R>
struct PairViews {
  PairViews(PairBlock const& block, Workspace& workspace)
      : samples(workspace.take<R>(block.inputs, block.t.reach, block.frame_in()).data()),
        sums(workspace.take<R>(block.outputs, block.t.outputs, block.frame_out()).data()),
        factors(workspace.take<R>(block.w.term_count(), block.inputs, block.tiles()).data()),
        products(workspace.take<R>(block.w.term_count(), simd::panel_vectors * block.lanes, block.tiles()).data()),
        planes(workspace.take<R>(block.lanes + 1, greater(block.frame_in(), block.frame_out())).data()),
        magnitudes(workspace.take<R>(block.t.reach, block.frame_in()).data()) {}

  R *samples, *sums, *factors, *products, *planes, *magnitudes;
};

template <class T>
class HostPairs final : public Conv3dKernel<T> {
 public:
  using R = Real<T>;

  static bool applies(Problem const& problem) {
    Geometry const& geometry = problem.geometry;
    return problem.options.algorithm == Conv3dAlgorithm::automatic && geometry.taps() > 1 &&
           !geometry.suits_winograd() &&
           std::all_of(std::begin(geometry.axes), std::end(geometry.axes), PairScheme::suits);
  }

  static bool pays(Problem const& problem) {
    PairBlock const block = block_for(problem);
    double const terms = real(block.t.term_count() * block.h.term_count() * block.w.term_count());
    double const vectors = real(block.inputs + block.outputs) / real(block.lanes);
    double const products =
        0.55 * real(block.inputs * block.outputs / block.lanes) * greater(real(block.tiles() + 1), 8.0);
    double const copies = 12 * real(block.inputs * block.t.reach * block.frame_in() +
                                    block.outputs * block.t.outputs * block.frame_out());
    double const each = terms * (products + vectors * (6 * real(block.tiles()) + 60)) + copies / real(block.lanes);
    Index const tasks = problem.geometry.groups * Tiling(patch_of(problem.extent), block.extent()).count();
    return real(ceil_div(tasks, host_workers())) * each < choose_direct_blocks(problem).cycles &&
           memory(problem).workspace_bytes <= problem.workspace_limit();
  }

  static KernelMemory memory(Problem const& problem) {
    return {
        HostDirect<T>::memory(problem).held_bytes +
            real(problem.geometry.groups) * real(block_for(problem).weights() + block_for(problem).inputs) * sizeof(R),
        host_workers() * worker_bytes(problem)};
  }

  HostPairs(Space const& space, Problem const& problem)
      : geometry_(problem.geometry),
        block_(block_for(problem)),
        worker_bytes_(worker_bytes(problem)),
        weights_("shardops::conv3d::pair_weights", checked_product(geometry_.groups, block_.weights())),
        gains_("shardops::conv3d::pair_gains", geometry_.groups * block_.inputs),
        direct_(space, problem) {}

  std::string method() const override { return "pairs of outputs that share products (simd)"; }

  void set_weights(Space const& space, In<T, 5> weight) override {
    direct_.set_weights(space, weight);
    std::fill_n(gains_.data(), gains_.size(), R{0});
    T const* tap = weight.data();
    for (Index filter = 0; filter < side(weight, 0) * geometry_.inputs; ++filter) {
      R& gain =
          gains_.data()[filter / geometry_.inputs / geometry_.outputs * block_.inputs + filter % geometry_.inputs];
      for (Index i = 0; i < geometry_.taps(); ++i) gain = greater(gain, std::abs(static_cast<R>(*tap++)));
    }
    Index const panel = simd::panel_vectors * block_.lanes, panels = ceil_div(block_.outputs, panel);
    host_for("shardops::conv3d::blend_taps", geometry_.groups * panels, [&](Index task, int /*worker*/) {
      Index const first = task % panels * panel;
      blend_taps(weight, task / panels, {first, lesser(first + panel, block_.outputs)});
    });
  }

  void run(Space const& /*space*/, Operands<T> const& operands, Workspace workspace,
           Progress& progress) const override {
    Tiling const tiling(operands.patch, block_.extent());
    Workers{true, workspace, worker_bytes_}.run(
        "shardops::conv3d::pairs", geometry_.groups * tiling.count(), [&](Index task, Workspace own) {
          Operands<T> part = operands;
          part.patch = tiling[task % tiling.count()];
          Index const group = task / tiling.count();
          if (!run_block(part, group, own))
            return direct_.run_groups(part, {group, group + 1}, {false, own, worker_bytes_}, progress);
          progress.advance(part.patch.size() * geometry_.outputs);
        });
  }

 private:
  static PairBlock block_for(Problem const& problem) {
    PairBlock block(problem.geometry, lanes_of(problem.operand));
    if (block.t.step == 4 && PairScheme::triples().products(problem.extent[1]) < block.t.products(problem.extent[1]))
      block.t = PairScheme::triples();
    Index const tile_bytes =
        (block.w.term_count() * block.inputs + block.t.outputs * block.h.outputs * block.w.outputs * block.outputs) *
        Index{sizeof(R)};
    Index const tiles = clamped<Index>(level2_cache_bytes() * 3 / 4 / tile_bytes, 36, 144);
    auto const even = [](Index all, Index most) { return ceil_div(all, ceil_div(all, most)); };
    block.width = even(ceil_div(greater<Index>(problem.extent[3], 1), block.w.outputs), lesser<Index>(tiles, 48));
    block.height = even(ceil_div(greater<Index>(problem.extent[2], 1), block.h.outputs), ceil_div(tiles, block.width));
    return block;
  }

  static Index worker_bytes(Problem const& problem) {
    Index const own =
        Workspace::bytes_for([&](Workspace& workspace) { return PairViews<R>(block_for(problem), workspace); });
    return greater(round_up(own, 64), choose_direct_blocks(problem).worker_bytes);
  }

  /// The weights are [group][blend along T and H][panel of outputs][blend along W][input][output].
  R* panel_weights(Index group, Index along_t, Index along_h, Index first_output) const {
    Index const plane = (group * block_.t.blend_count() + along_t) * block_.h.blend_count() + along_h;
    return weights_.data() + (plane * block_.outputs + first_output) * block_.w.blend_count() * block_.inputs;
  }

  void blend_taps(In<T, 5> weight, Index group, Range outputs) const {
    auto const& axes = geometry_.axes;
    for (Index blend = 0; blend < block_.t.blend_count() * block_.h.blend_count(); ++blend) {
      Index const along_t = blend / block_.h.blend_count(), along_h = blend % block_.h.blend_count();
      R* const to = panel_weights(group, along_t, along_h, outputs.begin);
      for (Index i = 0; i < block_.inputs * outputs.size(); ++i) {
        Index const c = i / outputs.size(), o = outputs.begin + i % outputs.size();
        double row[3] = {};
        for (Index t = 0; t < axes[0].kernel && c < geometry_.inputs && o < geometry_.outputs; ++t) {
          for (Index h = 0; h < axes[1].kernel; ++h) {
            double const share = block_.t.blends[along_t][t] * block_.h.blends[along_h][h];
            for (Index w = 0; w < axes[2].kernel && share != 0; ++w)
              row[w] += share * static_cast<R>(weight(group * geometry_.outputs + o, c, t, h, w));
          }
        }
        for (Index along_w = 0; along_w < block_.w.blend_count(); ++along_w) {
          auto const& shares = block_.w.blends[along_w];
          to[along_w * block_.inputs * outputs.size() + i] =
              static_cast<R>(shares[0] * row[0] + shares[1] * row[1] + shares[2] * row[2]);
        }
      }
      heartbeat();
    }
  }

  Range channels(Index group, Index in_group, Index first) const {
    return {group * in_group + first, group * in_group + lesser(first + block_.lanes, in_group)};
  }

  void read_block(Operands<T> const& operands, Index group, PairBlock const& block, PairViews<R> const& views) const {
    auto const along = [&](int axis, Index skipped, Index count) {
      Axis const& own = operands.geometry.axes[axis];
      Range const side = operands.patch.sides[axis];
      Index const needed = own.kernel == 1 ? side.size() : own.reach(side.size());
      return Samples{own.sample(side.begin) + skipped, own.kernel == 1 ? own.stride : 1, count,
                     clamped<Index>(needed - skipped, 0, count)};
    };
    Index const rows = block.h.samples(block.height), columns = block.w.samples(block.width), pitch = block.frame_in();
    R* const largest = views.planes + block.lanes * pitch;
    std::fill_n(views.magnitudes, block.t.reach * pitch, R{0});
    for (Index first = 0; first < block.inputs; first += block.lanes) {
      Range const present = channels(group, geometry_.inputs, first);
      std::fill(views.planes + present.size() * pitch, views.planes + block.lanes * pitch, R{0});
      for (Index frame = 0; frame < block.t.reach; ++frame) {
        read_samples(operands, operands.patch.batch.begin, present,
                     {along(0, frame, 1), along(1, 0, rows), along(2, 0, columns)}, {views.planes, pitch, 0, columns});
        copy_.interleave(views.planes, pitch, round_up(rows * columns, block.lanes),
                         views.samples + (first * block.t.reach + frame * block.lanes) * pitch,
                         gains_.data() + group * block.inputs + first, largest);
        R* const merged = views.magnitudes + frame * pitch;
        for (Index i = 0; i < rows * columns && block.t.outputs == 3; ++i) merged[i] = greater(merged[i], largest[i]);
      }
    }
  }

  /// Whether the errors that travel within a triple would drown one of its first `frames` outputs.
  static bool is_drowned(PairBlock const& block, PairViews<R> const& views, Index frames) {
    bool drowned = false;
    for (Index i = 0; block.t.outputs == 3 && i < block.h.samples(block.height) * block.w.samples(block.width); ++i) {
      auto const at = [&](Index frame) { return views.magnitudes[frame * block.frame_in() + i]; };
      drowned |= at(4) > most_dynamic_range * std::max({at(0), at(1), at(2)});
      drowned |= frames == 3 && at(2) > most_dynamic_range * std::max({at(4), at(5), at(6)});
    }
    return drowned;
  }

  static void gather(PairBlock const& block, PairViews<R> const& views, PairScheme::Term const& t,
                     PairScheme::Term const& h) {
    Index const lanes = block.lanes, row = block.w.samples(block.width) * lanes, frame = block.frame_in() * lanes;
    for (Index first = 0; first < block.inputs; first += lanes) {
      R* to = views.factors + first * block.tiles();
      for (PairScheme::Term const& w : block.w.terms) {
        simd::VectorSum<R> sum{{block.height, block.width},
                               {block.h.step * row, block.w.step * lanes},
                               to,
                               {block.width * lanes, lanes},
                               false};
        for (int corner = 0; corner < 8; ++corner) {
          bool const in_t = (corner & 4) != 0, in_h = (corner & 2) != 0, in_w = (corner & 1) != 0;
          int const sign = (in_t ? t.sign : 1) * (in_h ? h.sign : 1) * (in_w ? w.sign : 1);
          if (sign == 0) continue;
          sum.add(views.samples + first * block.t.reach * block.frame_in() + (in_t ? t.second : t.first) * frame +
                      (in_h ? h.second : h.first) * row + (in_w ? w.second : w.first) * lanes,
                  sign);
        }
        simd::sum_vectors(sum);
        to += block.inputs * block.tiles();
      }
    }
  }

  /// Adds the products of one vector of outputs, whose terms lie `apart`, to its sums.
  static void scatter(PairBlock const& block, PairScheme::Term const& t, PairScheme::Term const& h, R const* products,
                      Index apart, R* sums) {
    Index const lanes = block.lanes, row = block.width * block.w.outputs * lanes;
    for (int corner = 0; corner < 4 * block.t.outputs; ++corner) {
      int const in_t = corner / 4, in_h = corner / 2 % 2, in_w = corner % 2, sign = t.shares[in_t] * h.shares[in_h];
      if (sign == 0 || in_w >= block.w.outputs) continue;
      simd::VectorSum<R> sum{{block.height, block.width},
                             {block.width * lanes, lanes},
                             sums + (in_t * block.frame_out() + in_w) * lanes + in_h * row,
                             {block.h.outputs * row, block.w.outputs * lanes},
                             true};
      for (Index i = 0; i < block.w.term_count(); ++i) {
        if (int const share = block.w.terms[i].shares[in_w]; share != 0) sum.add(products + i * apart, sign * share);
      }
      simd::sum_vectors(sum);
    }
  }

  void multiply(PairBlock const& block, PairViews<R> const& views, Index group, PairScheme::Term const& t,
                PairScheme::Term const& h) const {
    Index const lanes = block.lanes, tiles = block.tiles(), panel = simd::panel_vectors * lanes;
    for (Index first = 0; first < block.outputs; first += panel) {
      Index const width = lesser(panel, block.outputs - first);
      for (Index i = 0; i < block.w.term_count(); ++i) {
        product_({views.factors + i * block.inputs * tiles,
                  panel_weights(group, t.blend, h.blend, first) + block.w.terms[i].blend * block.inputs * width,
                  views.products + i * panel * tiles,
                  tiles,
                  block.inputs / lanes,
                  width / lanes,
                  {}});
      }
      for (Index o = 0; o < width; o += lanes)
        scatter(block, t, h, views.products + o * tiles, panel * tiles,
                views.sums + (first + o) * block.t.outputs * block.frame_out());
    }
    heartbeat();
  }

  /// Returns whether the results are good. An infinity would come out as a NaN.
  bool run_block(Operands<T> const& operands, Index group, Workspace workspace) const {
    Patch const& patch = operands.patch;
    PairBlock block = block_;
    block.height = ceil_div(patch.sides[1].size(), block.h.outputs);
    block.width = ceil_div(patch.sides[2].size(), block.w.outputs);
    PairViews<R> const views(block, workspace);
    read_block(operands, group, block, views);
    if (is_drowned(block, views, patch.sides[0].size())) return false;
    Index const pitch = block.frame_out(), columns = block.width * block.w.outputs;
    std::fill_n(views.sums, block.outputs * block.t.outputs * pitch, R{0});
    for (PairScheme::Term const& t : block.t.terms) {
      if (!PairScheme::serves(t, patch.sides[0].size())) continue;
      for (PairScheme::Term const& h : block.h.terms) {
        gather(block, views, t, h);
        multiply(block, views, group, t, h);
      }
    }
    bool finite = true;
    for (Index first = 0; first < block.outputs; first += block.lanes) {
      for (Index frame = 0; frame < patch.sides[0].size(); ++frame) {
        copy_.separate(views.sums + (first * block.t.outputs + frame * block.lanes) * pitch, pitch, views.planes,
                       pitch);
        Patch one = patch;
        one.sides[0] = {patch.sides[0].begin + frame, patch.sides[0].begin + frame + 1};
        finite &= write_results<R>({views.planes, pitch, 0, columns}, channels(group, geometry_.outputs, first), one,
                                   operands.bias, operands.activation, operands.y);
      }
    }
    return finite;
  }

  Geometry geometry_;
  PairBlock block_;
  Index worker_bytes_;
  Buffer<R> weights_;
  /// The largest |weight| of each padded input channel.
  Buffer<R> gains_;
  HostDirect<T> direct_;
  simd::CopyKernels<T> copy_ = simd::copy_kernels<T>();
  void (*product_)(simd::PanelProduct<R> const&) = simd::winograd_kernels<R>().multiply;
};

}  // namespace

Entry host_pairs() { return Entry::of<HostPairs>("host_pairs", Kernel::simd); }

}  // namespace shardops::conv3d
