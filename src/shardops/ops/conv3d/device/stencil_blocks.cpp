// Each thread keeps a block of outputs of a 3 x 3 x 3 filter in registers, reading x where it lies.

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/conv3d/device/common.hpp"
#include "shardops/ops/conv3d/device/samples.hpp"

namespace shardops::conv3d {

/// Adds the terms of a group's channels `inputs` to y, or to the bias if they are the first. `weights` is
/// [group, block of outputs, input, tap, output].
template <int Outputs, int Frames, int Rows, int Columns, class T>
void apply_in_blocks(Space const& space, Operands<T> const& operands, In<Real<T>, 5> weights, Range inputs) {
  using R = Real<T>;
  auto const [batch, frames, rows, columns] = operands.patch.extent();
  for_each(
      space, "shardops::conv3d::stencil_blocks",
      grid(side(weights, 0), batch, ceil_div(frames, Frames), side(weights, 1), ceil_div(rows, Rows),
           ceil_div(columns, Columns)),
      KOKKOS_LAMBDA(Index group, Index b, Index frame, Index block, Index row, Index column) {
        Position const corner = position_in(operands.patch, b, frame * Frames, row * Rows, column * Columns);
        Window<Rows + 2, Columns + 2> const window(operands, corner);
        Run<R, Columns> sums[Outputs][Frames][Rows] = {};
        for (Index c = inputs.begin; c < inputs.end; ++c) {
          auto const* const filter = reinterpret_cast<Run<R, Outputs> const*>(&weights(group, block, c, 0, 0));
          SHARDOPS_UNROLLED
          for (int t = 0; t < Frames + 2; ++t) {
            R samples[(Rows + 2) * (Columns + 2)];
            window.load(operands, group * operands.geometry.inputs + c, t, samples);
            SHARDOPS_UNROLLED
            for (int tap = 0; tap < 27; ++tap) {
              int const kt = tap / 9;
              if (t < kt || t - kt >= Frames) continue;
              Run<R, Outputs> const weight = filter[tap];
              SHARDOPS_UNROLLED
              for (int k = 0; k < Outputs * Rows * Columns; ++k) {
                int const o = k / Columns / Rows;
                int const i = k / Columns % Rows;
                int const j = k % Columns;
                sums[o][t - kt][i].values[j] +=
                    weight.values[o] * samples[(i + tap / 3 % 3) * (Columns + 2) + j + tap % 3];
              }
            }
          }
        }

        Patch const& patch = operands.patch;
        Subtensor<R> const& y = operands.y;
        Index const room = patch.sides[2].end - corner.w;
        SHARDOPS_UNROLLED
        for (int o = 0; o < Outputs; ++o) {
          if (block * Outputs + o >= operands.geometry.outputs) continue;
          Index const output = group * operands.geometry.outputs + block * Outputs + o;
          R const bias = operands.bias(output);
          R* const first = &y(output, corner);
          SHARDOPS_UNROLLED
          for (int k = 0; k < Frames * Rows; ++k) {
            if (corner.t + k / Rows >= patch.sides[0].end || corner.h + k % Rows >= patch.sides[1].end) continue;
            R* const to = first + k / Rows * y.stride(2) + k % Rows * y.stride(3);
            Run<R, Columns>& run = sums[o][k / Rows][k % Rows];
            SHARDOPS_UNROLLED
            for (int j = 0; j < Columns; ++j) run.values[j] += inputs.begin > 0 && j < room ? to[j] : bias;
            if (inputs.end == operands.geometry.inputs) activate_all(operands.activation, run.values);
            store_run(to, run, room);
          }
        }
      });
}

template <class T>
void order_for_blocks(Space const& space, In<T, 5> weight, Out<Real<T>, 5> blocks) {
  Index const outputs = side(weight, 0) / side(blocks, 0);
  In<T, 4> const filters = reshaped(weight, side(blocks, 0), outputs, side(weight, 1), 27);
  for_each(
      space, "shardops::conv3d::order_weights", grid_of(blocks),
      KOKKOS_LAMBDA(Index group, Index block, Index input, Index tap, Index o) {
        Index const output = block * side(blocks, 4) + o;
        blocks(group, block, input, tap, o) = output < outputs ? filters(group, output, input, tap) : T{};
      });
}

template <class T>
class DeviceStencilBlocks final : public Conv3dKernel<T> {
  using R = Real<T>;
  /// A long sum goes in runs of so many channels, and in at most so many runs.
  static constexpr Index run_channels = 28;
  static constexpr Index most_runs = 128;

 public:
  static bool applies(Problem const& problem) {
    return problem.options.algorithm != Conv3dAlgorithm::winograd && problem.geometry.suits_winograd() &&
           problem.geometry.inputs <= run_channels * most_runs;
  }

  static bool pays(Problem const& problem) {
    Geometry const& geometry = problem.geometry;
    bool const may_round = problem.operand == Element::bfloat16 || problem.options.tf32;
    return lesser(geometry.inputs, geometry.outputs) < (may_round && has_tensor_cores() ? 8 : 32);
  }

  static KernelMemory memory(Problem const& problem) {
    return {real(volume(shape_for(problem.geometry))) * sizeof(R), 0};
  }

  DeviceStencilBlocks(Space const& /*space*/, Problem const& problem)
      : buffer_("shardops::conv3d::weights", volume(shape_for(problem.geometry))),
        weights_(shaped_view<5>(buffer_.data(), shape_for(problem.geometry))),
        piece_(piece_of_terms(problem, 1e11)) {}

  std::string method() const override { return "direct, stencil in register blocks (team)"; }

  void set_weights(Space const& space, In<T, 5> weight) override { order_for_blocks<T>(space, weight, weights_); }

  void run(Space const& space, Operands<T> const& operands, Workspace /*workspace*/,
           Progress& progress) const override {
    for_each_piece(operands, piece_, progress, [&](Operands<T> const& piece) {
      for (Index first = 0; first < piece.geometry.inputs; first += run_channels) {
        Range const inputs{first, lesser(first + run_channels, piece.geometry.inputs)};
        if (side(weights_, 4) == 1) {
          apply_in_blocks<1, 4, 4, 2>(space, piece, weights_, inputs);
        } else {
          apply_in_blocks<4, 1, 4, 2>(space, piece, weights_, inputs);
        }
      }
    });
  }

 private:
  static Shape shape_for(Geometry const& geometry) {
    Index const block = geometry.outputs <= 2 ? 1 : 4;
    return {geometry.groups, ceil_div(geometry.outputs, block), geometry.inputs, 27, block};
  }

  Buffer<R> buffer_;
  Out<R, 5> weights_;
  Extent piece_;
};

Entry device_stencil_blocks() { return Entry::of<DeviceStencilBlocks>("device_stencil_blocks", Kernel::team); }

}  // namespace shardops::conv3d
