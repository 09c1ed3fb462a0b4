#include "shardops/ops/conv3d/backward/input_gradient.hpp"

#include <algorithm>

#include "shardops/exec/team.hpp"

namespace shardops::conv3d {
namespace {

/// The most values that a piece of x of this extent takes of a class of phases, or without one of y's gradient.
Extent values_for(Problem const& forward, Extent const& piece, PhaseClass const* phases) {
  Extent values = piece;
  for (int i = 0; i < 3; ++i) {
    Axis const& axis = forward.geometry.axes[i];
    Index const taps = phases != nullptr ? phases->axes[i].first_taps.size() : axis.kernel;
    Index const span = piece[1 + i] + (forward.geometry.replicate ? 2 * axis.padding : 0) + (taps - 1) * axis.dilation;
    Index const beyond = phases != nullptr ? (phases->axes[i].taps - 1) * phases->axes[i].dilation : 0;
    values[1 + i] = lesser(ceil_div(span, axis.stride), forward.extent[1 + i] + beyond);
  }
  return values;
}

}  // namespace

InputGradientLayout::InputGradientLayout(Problem const& forward, bool adds)
    : in_place(!adds && !forward.geometry.replicate), piece(forward.extent), classes(phase_classes(forward.geometry)) {
  Geometry const& geometry = forward.geometry;
  for (int i = 0; i < 3; ++i) {
    in_place = in_place && geometry.axes[i].stride == 1;
    piece[1 + i] = lesser(geometry.axes[i].reach(forward.extent[1 + i]), geometry.axes[i].input);
  }
  auto const values = [&](Extent const& part) {
    auto const count = [&](Index channels, PhaseClass const* phases) {
      Extent const sides = values_for(forward, part, phases);
      return real(geometry.groups * channels) * real(sides[0]) * real(sides[1]) * real(sides[2]) * real(sides[3]);
    };
    std::array<double, 2> most{forward.options.activation != Activation::none ? count(geometry.outputs, nullptr) : 0};
    for (PhaseClass const& phases : classes) {
      if (!in_place) most[1] = greater(most[1], count(geometry.inputs * phases.count(), &phases));
    }
    return most;
  };
  // On a host, what a piece writes should still be in the cache when it is read.
  double const room = lesser(real(forward.workspace_limit()) / 2, runs_on_host() ? 3.2e7 : 1e9);
  piece = shrink(piece, [&](Extent const& part) {
    auto const [outputs, phases] = values(part);
    return outputs * real(size_of(forward.operand)) + phases * real(size_of(real_of(forward.operand))) <= room;
  });
  output_values = static_cast<Index>(lesser(values(piece)[0], 0x1p58));
  phase_values = static_cast<Index>(lesser(values(piece)[1], 0x1p58));

  for (PhaseClass const& phases : classes) {
    Problem problem{phases.convolution(geometry, forward.extent), values_for(forward, piece, &phases), forward.operand,
                    forward.options};
    problem.options.activation = Activation::none;
    if (!in_place || output_values > 0) problem.options.workspace_bytes -= forward.options.workspace_bytes / 2;
    convolutions.push_back(with_usable_kernel(kernels(), problem, forward));
  }
}

KernelMemory InputGradientLayout::memory() const {
  KernelMemory all;
  Index flipped = 0;
  Element const operand = convolutions[0].operand;
  for (Problem const& problem : convolutions) {
    KernelMemory const own = kernels().choose(problem).memory(problem);
    all.held_bytes +=
        own.held_bytes + real(problem.geometry.groups * problem.geometry.outputs * size_of(real_of(operand)));
    all.workspace_bytes = greater(all.workspace_bytes, own.workspace_bytes);
    flipped = greater(flipped, problem.geometry.weights() * size_of(operand));
  }
  all.workspace_bytes = greater(flipped, Workspace::bytes_for([&](Workspace& workspace) {
                                  workspace.take<char>(output_values, size_of(operand));
                                  workspace.take<char>(phase_values, size_of(real_of(operand)));
                                  workspace.take_part(all.workspace_bytes);
                                }));
  return all;
}

/// `to` is [group, input, phase, output, tap].
template <class T>
void flip_weights(Space const& space, In<T, 5> weight, PhaseClass const& phases, Out<T, 5> to) {
  for_each(
      space, "shardops::conv3d::flip_weights", grid(side(to, 0), side(to, 1), side(to, 2), side(to, 3)),
      KOKKOS_LAMBDA(Index group, Index input, Index phase, Index output) {
        auto const& t = phases.axes[0];
        auto const& h = phases.axes[1];
        auto const& w = phases.axes[2];
        Index const rows = h.first_taps.size(), columns = w.first_taps.size();
        Index tap = 0;
        for (Index i = t.taps - 1; i >= 0; --i) {
          for (Index j = h.taps - 1; j >= 0; --j) {
            for (Index k = w.taps - 1; k >= 0; --k) {
              to(group, input, phase, output, tap++) = weight(
                  group * side(to, 3) + output, input, t.first_taps.begin + phase / columns / rows + i * t.tap_step,
                  h.first_taps.begin + phase / columns % rows + j * h.tap_step,
                  w.first_taps.begin + phase % columns + k * w.tap_step);
            }
          }
        }
      });
}

/// Adds the values of a class of phases to the samples of a piece that they belong to. Threads share out a row.
template <class R>
struct AddPhases {
  PhaseClass phases;
  /// Its channels are [channel of x, phase].
  Subtensor<R const> values;
  Subtensor<R> to;
  Patch piece;
  Patch padded;
  Index lanes;
  /// This launch takes only the padding along W, all of which belongs to the first and the last column.
  bool takes_padding;

  /// Calls `visit(phase, q)` for the values along an axis whose samples are `sample` or copies of it.
  template <int Along, class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_value(Index sample, Visit const& visit) const {
    Range const own = piece.sides[Along];
    Range const samples{sample == own.begin ? padded.sides[Along].begin : sample,
                        sample == own.end - 1 ? padded.sides[Along].end : sample + 1};
    for (Index phase = 0; phase < phases.axes[Along].first_taps.size(); ++phase) {
      Range const found = values_in<Along>(phase, samples);
      for (Index q = found.begin; q < found.end; ++q) visit(phase, q);
    }
  }

  template <int Along>
  KOKKOS_FORCEINLINE_FUNCTION Range values_in(Index phase, Range samples) const {
    Axis const& axis = phases.axes[Along].axis;
    Index const first = axis.sample(0, phases.axes[Along].first_taps.begin + phase);
    Range const steps{greater<Index>(samples.begin - first, 0), greater<Index>(samples.end - first, 0)};
    return intersect(
        values.held(Along),
        axis.stride == 1 ? steps : Range{ceil_div(steps.begin, axis.stride), ceil_div(steps.end, axis.stride)});
  }

  KOKKOS_FUNCTION void add_row(Index channel, Index phase, Position const& value, Position const& sample,
                               Index lane) const {
    AxisPhases const& along = phases.axes[2];
    Range const own = piece.sides[2];
    R const* const from = &values(channel, value) - value.w;
    R* const row = &to(channel / phases.count(), sample) - sample.w;
    if (takes_padding) {
      Range const front = values_in<2>(phase, {padded.sides[2].begin, own.begin});
      Range const back = values_in<2>(phase, {own.end, padded.sides[2].end});
      for (Index q = front.begin; q < front.end; ++q) row[own.begin] += from[q];
      for (Index q = back.begin; q < back.end; ++q) row[own.end - 1] += from[q];
      return;
    }
    Range const inside = values_in<2>(phase, own);
    Index const first = along.axis.sample(0, along.first_taps.begin + phase), stride = along.axis.stride;
    if (stride == 1 && lanes == 1) {
      for (Index q = inside.begin; q < inside.end; ++q) row[first + q] += from[q];
    } else {
      for (Index q = inside.begin + lane; q < inside.end; q += lanes) row[first + q * stride] += from[q];
    }
  }

  KOKKOS_FUNCTION void operator()(Index b, Index channel, Index t, Index h, Index lane) const {
    Position const sample = position_in(piece, b, t, h);
    Index const rows = phases.axes[1].first_taps.size(), columns = phases.axes[2].first_taps.size();
    for_each_value<0>(sample.t, [&](Index frame_phase, Index frame) {
      for_each_value<1>(sample.h, [&](Index row_phase, Index row) {
        for (Index phase = 0; phase < columns; ++phase) {
          add_row(channel * phases.count() + (frame_phase * rows + row_phase) * columns + phase, phase,
                  {sample.batch, frame, row, values.origin.w}, sample, lane);
        }
      });
    });
  }

  void launch(Space const& space) const {
    Extent const extent = piece.extent();
    for_each(space, "shardops::conv3d::add_phases", grid(extent[0], side(to.view, 1), extent[1], extent[2], lanes),
             *this);
  }
};

template <class T>
InputGradient<T>::InputGradient(Space const& space, Problem const& forward, bool adds)
    : geometry_(forward.geometry), layout_(forward, adds) {
  for (Problem const& problem : layout_.convolutions) kernels_.emplace_back(space, problem);
}

template <class T>
void InputGradient<T>::set_weights(Space const& space, In<T, 5> weight, Workspace workspace) {
  for (std::size_t i = 0; i < kernels_.size(); ++i) {
    Geometry const& convolution = layout_.convolutions[i].geometry;
    PhaseClass const& phases = layout_.classes[i];
    auto const flipped = Workspace(workspace).take<T>(geometry_.groups, geometry_.inputs, phases.count(),
                                                      geometry_.outputs, convolution.taps());
    flip_weights<T>(space, weight, phases, flipped);
    kernels_[i].set_weights(space, shaped_view<5>(flipped.data(), convolution.weight_shape()), {});
  }
}

template <class T>
void InputGradient<T>::run(Space const& space, OutputGradient<T> const& gradient, Patch const& outputs,
                           Patch const& samples, Subtensor<Real<T>> const& to, Workspace workspace) const {
  using R = Real<T>;
  T* const output_room = workspace.take<T>(layout_.output_values).data();
  R* const phase_room = workspace.take<R>(layout_.phase_values).data();
  Tiling const pieces(samples, layout_.piece);
  for (Index number = 0; number < pieces.count(); ++number) {
    Patch const piece = pieces[number];
    Patch padded = piece, read = piece;
    for (int i = 0; i < 3; ++i) {
      padded.sides[i] = padded_samples(geometry_, i, piece.sides[i]);
      read.sides[i] = outputs_reading(geometry_.axes[i], outputs.sides[i], padded.sides[i]);
    }
    if (read.size() == 0) continue;
    // The convolutions count from the first output that is read.
    Subtensor<T const> input = gradient.on(space, read, output_room);
    input.origin = {read.batch.begin, 0, 0, 0};

    for (std::size_t k = 0; k < kernels_.size(); ++k) {
      PhaseClass const& phases = layout_.classes[k];
      Geometry const convolution = phases.convolution(geometry_, read.extent());
      Patch values = piece, patch = piece;
      for (int i = 0; i < 3; ++i) {
        values.sides[i] = phases.axes[i].values(read.sides[i], padded.sides[i]);
        patch.sides[i] = {values.sides[i].begin - read.sides[i].begin, values.sides[i].end - read.sides[i].begin};
      }
      if (values.size() == 0) continue;
      Index const channels = convolution.groups * convolution.outputs;
      Subtensor<R> const result = layout_.in_place ? Subtensor<R>{to.part(piece).view, position_in(patch)}
                                                   : subtensor(phase_room, channels, patch);
      Progress uncounted(1);
      kernels_[k].kernel->run(space, {convolution, {input}, kernels_[k].bias.view(), result, patch}, workspace,
                              uncounted);
      if (layout_.in_place) continue;
      Index const lanes = memory_is_host ? 1 : lesser<Index>(round_up(values.sides[2].size(), 8), 64);
      AddPhases<R> add{phases, subtensor<R const>(phase_room, channels, values), to, piece, padded, lanes, false};
      add.launch(space);
      add.lanes = 1, add.takes_padding = true;
      if (padded.sides[2] != piece.sides[2]) add.launch(space);
    }
  }
}

template class InputGradient<float>;
template class InputGradient<double>;
template class InputGradient<bfloat16>;

}  // namespace shardops::conv3d
