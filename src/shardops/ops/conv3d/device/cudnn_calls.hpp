#pragma once

// How operands go to cuDNN: in channels-last order, with their padding and halos.

#include "shardops/exec/conv/vendor_conv.hpp"
#include "shardops/ops/conv3d/device/common.hpp"
#include "shardops/ops/conv3d/device/samples.hpp"

namespace shardops::conv3d {

/// The positions of a box, numbered in row-major order. There are fewer than 2^31.
class FlatBox {
 public:
  FlatBox(Position const& first, Index batch, std::array<Index, 3> const& sides)
      : first_(first),
        frames_(sides[0]),
        rows_(sides[1]),
        columns_(sides[2]),
        size_(batch * frames_ * rows_ * columns_) {}

  KOKKOS_FORCEINLINE_FUNCTION Index size() const { return size_; }
  KOKKOS_FORCEINLINE_FUNCTION Position operator[](Index number) const {
    auto const i = static_cast<unsigned>(number);
    unsigned const row = i / columns_;
    unsigned const frame = row / rows_;
    return {first_.batch + frame / frames_, first_.t + frame % frames_, first_.h + row % rows_,
            first_.w + i % columns_};
  }

 private:
  Position first_;
  unsigned frames_;
  unsigned rows_;
  unsigned columns_;
  Index size_;
};

/// `to` is [position, group, channel], and gets the channels of each group from `first` on, with zeros after the last.
/// A team reads along positions and writes along channels.
template <class T>
void to_channels_last(Space const& space, Operands<T> const& operands, FlatBox const& box, Index first, Out<T, 3> to) {
  constexpr int width = 16 / sizeof(T);
  using Vector = Run<T, width>;
  constexpr int tile_positions = 128;
  constexpr int tile_vectors = 8;
  constexpr int pitch = tile_vectors + 1;
  constexpr int tile_bytes = tile_positions * pitch * sizeof(Vector);
  auto const in_group = static_cast<int>(side(to, 2) / width);
  Out<Vector, 2> const vectors = view_of(reinterpret_cast<Vector*>(to.data()), box.size(), side(to, 1) * in_group);
  for_each_team(
      space, "shardops::conv3d::to_channels_last",
      grid(ceil_div(box.size(), tile_positions), ceil_div(side(vectors, 1), tile_vectors)), tile_positions,
      tile_bytes + sizeof(Vector), KOKKOS_LAMBDA(Team const& team, Index down, Index across) {
        auto* const tile =
            static_cast<Vector*>(team.team_scratch(0).get_shmem_aligned(int{tile_bytes}, sizeof(Vector)));
        auto const rows = static_cast<int>(lesser<Index>(tile_positions, box.size() - down * tile_positions));
        auto const left = static_cast<int>(across * tile_vectors);
        auto const columns = static_cast<int>(lesser<Index>(tile_vectors, side(vectors, 1) - left));
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, rows), [&](int row) {
          Channels<T> const samples = operands.samples(box[down * tile_positions + row]);
          Vector loaded[tile_vectors];
          int group = left / in_group;
          int in_its_group = left % in_group;
          SHARDOPS_UNROLLED
          for (int column = 0; column < tile_vectors; ++column) {
            Index const c = first + in_its_group * width;
            auto const count = static_cast<int>(
                column < columns && samples.first != nullptr ? lesser<Index>(width, operands.geometry.inputs - c) : 0);
            Index at = (group * operands.geometry.inputs + c) * samples.step;
            SHARDOPS_UNROLLED
            for (int k = 0; k < width; ++k, at += samples.step)
              loaded[column].values[k] = k < count ? samples.first[at] : T{};
            if (++in_its_group < in_group) continue;
            in_its_group = 0;
            ++group;
          }
          SHARDOPS_UNROLLED
          for (int column = 0; column < tile_vectors; ++column) tile[row * pitch + column] = loaded[column];
        });
        team.team_barrier();
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, rows * columns), [&](int i) {
          int const row = columns == tile_vectors ? i / tile_vectors : i / columns;
          int const column = i - row * columns;
          vectors(down * tile_positions + row, left + column) = tile[row * pitch + column];
        });
      });
}

/// How a problem goes to the library: with a group's channels padded, and its inputs in runs, a call for each.
struct CudnnCalls {
  static constexpr Index unit = ConvShape::channel_unit;

  explicit CudnnCalls(Problem const& problem)
      : geometry(problem.geometry),
        tf32(problem.options.tf32 && problem.operand == Element::float32),
        // Tensor cores add 16 terms at a time.
        most_terms(tf32                                  ? 65536
                   : problem.operand == Element::float32 ? ConvShape::accurate_terms
                                                         : 2 * ConvShape::accurate_terms),
        inputs(round_up(geometry.inputs, unit)),
        outputs(round_up(geometry.outputs, unit)) {
    while (2 * run * geometry.taps() <= most_terms) run *= 2;
  }

  /// The call for the inputs from `first` on.
  ConvShape shape(Extent const& piece, Index first = 0) const {
    ConvShape shape{piece[0], geometry.groups, lesser(run, inputs - first), outputs};
    for (int i = 0; i < 3; ++i) {
      Axis const& axis = geometry.axes[i];
      shape.sides[i] = axis.reach(piece[1 + i]);
      shape.kernel[i] = axis.kernel;
      shape.stride[i] = piece[1 + i] > 1 ? axis.stride : 1;
      shape.dilation[i] = axis.kernel > 1 ? axis.dilation : 1;
    }
    shape.tf32 = tf32;
    return shape;
  }

  /// Of the larger of a call's x and y.
  double values(Extent const& piece) const {
    ConvShape const call = shape(piece);
    double const samples = positions_in({call.batch, call.sides[0], call.sides[1], call.sides[2]});
    return real(call.groups) * greater(samples * real(call.inputs), positions_in(piece) * real(outputs));
  }

  double weights() const { return real(geometry.groups * geometry.taps()) * real(outputs) * real(inputs); }

  Geometry geometry;
  bool tf32;
  Index most_terms;
  Index inputs;
  Index outputs;
  Index run = unit;
};

}  // namespace shardops::conv3d
