// Convolutions that stay at one place in the frame: a matrix product for each tap.

#include <algorithm>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/activation/activation_simd.hpp"
#include "shardops/nn/vae/host/host.hpp"

namespace shardops::vae {
namespace {

class HostLinear final : public Convolution {
 public:
  HostLinear(Kernels const& kernels, ConvProblem const& problem)
      : problem_(problem),
        inputs_(kernels.padded(problem.inputs)),
        outputs_(kernels.padded(problem.outputs)),
        depth_(lesser(inputs_, most_depth)),
        rows_(rows_in_cache(depth_ + strip, 24, 192)) {}

  bool folds() const override { return true; }

  KernelMemory memory() const override {
    return {static_cast<double>(problem_.taps * inputs_ * outputs_) * sizeof(float), host_workers() * worker_bytes()};
  }

  void set_weights(Space const& /*space*/, std::vector<float> const& weight) override {
    weights_ = Buffer<float>("shardops::vae::weights", problem_.taps * inputs_ * outputs_);
    host_for("shardops::vae::pack_weights", ceil_div(outputs_, panel_), [&](Index panel, int /*worker*/) {
      Index const first = panel * panel_, width = lesser(panel_, outputs_ - first);
      for (Index tap = 0; tap < problem_.taps; ++tap) {
        for (Index c = 0; c < inputs_; ++c) {
          float* const to = panel_weights(tap, c - c % depth_, first) + c % depth_ * width;
          for (Index o = first; o < first + width; ++o) {
            bool const is_real = o < problem_.outputs && c < problem_.inputs;
            to[o - first] = is_real ? weight[(o * problem_.inputs + c) * problem_.taps + tap] : 0;
          }
        }
      }
    });
  }

  void run(Space const& /*space*/, Canvas const& x, Window const& window, In<float, 1> bias, In<float, 4> residual,
           Out<float, 4> y, Workspace workspace) const override {
    Index const frames = side(y, 0), positions = side(y, 1) * side(y, 2), workers = host_workers();
    Index const blocks = ceil_div(positions, rows_), strips = ceil_div(outputs_, strip);
    Index const parts = lesser(strips, ceil_div(8 * workers, frames * blocks));
    host_for("shardops::vae::linear", frames * blocks * parts, [&](Index task, int worker) {
      Index const frame = task / parts / blocks;
      Range const rows = even_part(positions, blocks, task / parts % blocks),
                  own = even_part(strips, parts, task % parts);
      Range const columns{own.begin * strip, lesser(own.end * strip, outputs_)};
      Index const place = (frame * positions + rows.begin) * outputs_;
      Results results{y.data() + place, rows.size(), columns, bias.data(),
                      residual.size() > 0 ? residual.data() + place : nullptr};
      for (Index tap = 0; tap < problem_.taps; ++tap) {
        if (window[frame + tap] == frame_of_zeros) continue;
        float const* const from =
            reinterpret_cast<float const*>(x.from(window[frame + tap]).data) + rows.begin * inputs_;
        for (Index first = 0; first < inputs_; first += depth_) {
          add_product(from, tap, first, results, workspace.part(worker, worker_bytes()));
          results.bias = nullptr;
          results.earlier = results.y;
        }
      }
      if (results.bias != nullptr) {
        alignas(64) float const zeros[16] = {};
        add_strip({zeros, 0, {}}, results, columns);
      }
      simd::activate(problem_.activation, results.y + columns.begin, columns.size(), rows.size(), outputs_);
    });
  }

 private:
  static constexpr Index most_depth = 512;
  /// The outputs that are gathered before they go to their rows.
  static constexpr Index strip = 128;

  /// A block of y, and what its next product is added to.
  struct Results {
    float* y;
    Index rows;
    Range columns;
    float const* bias;
    float const* earlier;
  };

  Index worker_bytes() const { return rows_ * (round_up(depth_, 16) + strip) * Index{sizeof(float)}; }

  /// The weights are [tap][run of inputs][panel of outputs][input][output].
  float* panel_weights(Index tap, Index first_input, Index first_output) const {
    return weights_.data() + (tap * inputs_ + first_input) * outputs_ +
           first_output * lesser(depth_, inputs_ - first_input);
  }

  void add_strip(simd::Walk<float const> const& sums, Results const& results, Range columns) const {
    auto const from_first = [&](float const* row) { return row != nullptr ? row + columns.begin : nullptr; };
    simd::add_results({1, results.rows, columns.size() / lanes_}, sums, from_first(results.bias),
                      from_first(results.earlier), {results.y + columns.begin, 0, {0, outputs_, lanes_}});
  }

  void add_product(float const* x, Index tap, Index first_input, Results const& results, Workspace scratch) const {
    Index const rows = results.rows, pitch = rows * lanes_, vectors = lesser(depth_, inputs_ - first_input) / lanes_;
    float* const factor = scratch.take<float>(vectors, pitch).data();
    float* const sums = scratch.take<float>(rows, strip).data();
    simd::mix({1, 1, {{1}}}, {1, rows, vectors}, {x + first_input, 0, {0, inputs_, lanes_}},
              {factor, 0, {0, lanes_, pitch}});
    auto const product = simd::winograd_kernels<float>().multiply;
    for (Index begin = results.columns.begin; begin < results.columns.end; begin += strip) {
      Index const end = lesser(begin + strip, results.columns.end);
      for (Index first = begin; first < end; first += panel_) {
        product({factor,
                 panel_weights(tap, first_input, first),
                 sums + (first - begin) * rows,
                 rows,
                 vectors,
                 lesser(panel_, end - first) / lanes_,
                 {}});
      }
      add_strip({sums, 0, {0, lanes_, pitch}}, results, {begin, end});
      heartbeat();
    }
  }

  ConvProblem problem_;
  Index lanes_ = float_lanes();
  Index panel_ = simd::panel_vectors * lanes_;
  /// Padded.
  Index inputs_, outputs_;
  /// The inputs and the positions of one product.
  Index depth_, rows_;
  Buffer<float> weights_;
};

}  // namespace

std::unique_ptr<Convolution> host_linear(Kernels const& kernels, ConvProblem const& problem) {
  return std::make_unique<HostLinear>(kernels, problem);
}

}  // namespace shardops::vae
