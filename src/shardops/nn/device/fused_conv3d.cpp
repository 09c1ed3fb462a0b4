#include "shardops/nn/device/fused_conv3d.hpp"

#include "shardops/exec/team.hpp"

namespace shardops::nn {

/// `folded` is [run, phase and output, kt, kh, kw, input].
template <class T>
void fold_weights(Space const& space, In<T, 5> weight, Format const& format, Sides const& doubled, Out<T, 6> folded) {
  Index const pitch = format.pitch, phases_h = format.phases[1], phases_w = format.phases[2];
  Index const along_t = doubled[0], along_h = doubled[1], along_w = doubled[2];
  for_each(
      space, "shardops::layers::fold_weights", grid_of(folded),
      KOKKOS_LAMBDA(Index run, Index row, Index kt, Index kh, Index kw, Index in_run) {
        Index const output = row % pitch, phase = row / pitch, input = run * side(folded, 5) + in_run;
        auto const taps = [&](int axis, Index tap, Index factor, Index own_phase) {
          return intersect({tap * factor - own_phase, (tap + 1) * factor - own_phase}, {0, side(weight, 2 + axis)});
        };
        Range const ts = taps(0, kt, along_t, phase / phases_w / phases_h);
        Range const hs = taps(1, kh, along_h, phase / phases_w % phases_h);
        Range const ws = taps(2, kw, along_w, phase % phases_w);
        double sum = 0;
        for (Index t = ts.begin; t < ts.end && output < side(weight, 0) && input < side(weight, 1); ++t) {
          for (Index h = hs.begin; h < hs.end; ++h) {
            for (Index w = ws.begin; w < ws.end; ++w) sum += static_cast<float>(weight(output, input, t, h, w));
          }
        }
        folded(run, row, kt, kh, kw, in_run) = static_cast<T>(sum);
      });
}

inline Index taps_of(ConvShape const& shape) { return shape.kernel[0] * shape.kernel[1] * shape.kernel[2]; }

/// Of one call. Where operands are rounded, that hides the errors of a far longer sum.
template <class T>
Index most_terms(ConvShape const& shape) {
  return sizeof(T) == 2 || shape.tf32 ? 65536 : ConvShape::accurate_terms;
}

template <class T>
FusedConv3d<T>::FusedConv3d(Chain<T> const& input, ConvWeights<T> const& conv) : input_(input), conv_(conv) {
  Conv3dOptions const& options = conv.options;
  Index const outputs = side(conv.weight, 0);
  Index phases = 1;
  for (int axis = 2; axis >= 0; --axis) {
    Index kernel = side(conv.weight, 2 + axis), stride = options.stride[axis];
    Index front = axis == 0 && options.causal ? options.dilation[0] * (kernel - 1) : options.padding[axis];
    bool const is_plain = kernel == 3 && stride == 1 && options.dilation[axis] == 1;
    if (is_plain && input_.factor[axis] % 2 == 0) {
      input_.factor[axis] /= 2;
      kernel = doubled_[axis] = format_.phases[axis] = 2;
      format_.shift[axis] = front % 2;
      front = ceil_div(front, 2);
    } else if (is_plain && input_.norm && phases * outputs <= 16) {
      // Few outputs would leave most of a matrix product idle, so pairs of them become phases, of four taps. The tap of
      // zeros cannot spread a NaN, which the norm has already spread over the whole item.
      kernel = 4;
      stride = format_.phases[axis] = 2;
    }
    phases *= format_.phases[axis];
    folded_.kernel[axis] = kernel;
    folded_.stride[axis] = stride;
    folded_.padding[axis] = front;
  }
  format_.pitch = round_up(outputs, phases > 1 ? 4 : ConvShape::channel_unit);
  folded_.outputs = phases * format_.pitch;
  folded_.dilation = options.dilation;
  folded_.tf32 = options.tf32 && std::is_same_v<T, float>;
  Index const units = ceil_div(side(conv.weight, 1), ConvShape::channel_unit);
  runs_ = ceil_div(units, greater<Index>(1, most_terms<T>(folded_) / ConvShape::channel_unit / taps_of(folded_)));
  folded_.inputs = ceil_div(units, runs_) * ConvShape::channel_unit;
}

/// Without tensor cores Winograd's kernel needs a quarter of the products, which on a large tensor outweighs the
/// changes of layout.
template <class T>
bool FusedConv3d<T>::pays(Shape const& source) const {
  if (folded_.inputs * taps_of(folded_) > most_terms<T>(folded_) || runs_ > 128) return false;
  Sides const ones{1, 1, 1};
  bool const suits_winograd = conv_.options.algorithm == Conv3dAlgorithm::automatic &&
                              folded_.kernel == Sides{3, 3, 3} && folded_.stride == ones && folded_.dilation == ones;
  bool const is_large = lesser(runs_ * folded_.inputs, folded_.outputs) >= 64 &&
                        volume(output_shape({source})) / greater<Index>(source[0], 1) >= Index{1} << 20;
  return sizeof(T) == 2 || folded_.tf32 || !suits_winograd || !is_large;
}

template <class T>
Shape FusedConv3d<T>::output_shape(Shapes const& x) const {
  Shape shape = input_.output_shape(x[0]);
  for (int axis = 0; axis < 3; ++axis) shape[2 + axis] *= doubled_[axis];
  return conv3d_output_shape(shape, shape_of(conv_.weight), conv_.options);
}

template <class T>
ConvShape FusedConv3d<T>::shape_for(Shape const& source, bool all_padded) const {
  Shape const x = input_.output_shape(source);
  Shape const y = format_.stored_shape(output_shape({source}));
  ConvShape shape = folded_;
  shape.batch = source[0];
  for (int axis = 0; axis < 3; ++axis) {
    Index const reach = (y[1 + axis] - 1) * shape.stride[axis] + (shape.kernel[axis] - 1) * shape.dilation[axis] + 1;
    shape.sides[axis] = x[2 + axis];
    bool const fits = x[2 + axis] + 2 * shape.padding[axis] >= reach && shape.output_side(axis) == y[1 + axis];
    if (fits && !all_padded && conv_.options.padding_mode == Conv3dPadding::zeros) continue;
    shape.sides[axis] = reach + (all_padded ? shape.stride[axis] - 1 : 0);
    shape.padding[axis] = 0;
  }
  return shape;
}

template <class T>
Out<Quad<T>, 5> take_operand(Workspace& workspace, ConvShape const& shape, Index runs) {
  return workspace.take<Quad<T>>(runs * shape.batch, shape.sides[0], shape.sides[1], shape.sides[2], shape.inputs / 4);
}

inline Shape weight_shape(ConvShape const& shape, Index runs) {
  return {runs, shape.outputs, shape.kernel[0], shape.kernel[1], shape.kernel[2], shape.inputs};
}

template <class T>
LayerMemory FusedConv3d<T>::memory(Shapes const& largest) const {
  ConvShape const shape = shape_for(largest[0], true);
  return {static_cast<double>(volume(weight_shape(shape, runs_))) * sizeof(T),
          Workspace::bytes_for([&](Workspace& workspace) {
            take_operand<T>(workspace, shape, runs_);
            workspace.take_part(greater(chain_workspace_bytes(input_.norm.has_value(), largest[0]),
                                        DenseConv<T>(shape, conv_.options.workspace_bytes / 2).workspace_bytes()));
          })};
}

template <class T>
void FusedConv3d<T>::prepare(Space const& space, Shapes const& largest) {
  weights_ = Buffer<T>("shardops::layers::weights", volume(weight_shape(folded_, runs_)));
  fold_weights<T>(space, conv_.weight, format_, doubled_,
                  shaped_view<6>(weights_.data(), weight_shape(folded_, runs_)));
  product_ = DenseConv<T>(shape_for(largest[0], true), conv_.options.workspace_bytes / 2);
  ConvShape shape = shape_for(largest[0]);
  product_.plan(shape);
  shape.accumulates = runs_ > 1;
  product_.plan(shape);
}

template <class T>
void FusedConv3d<T>::run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace workspace) const {
  ConvShape shape = shape_for(shape_of(x[0]));
  ChainOutput<T> operand{take_operand<T>(workspace, shape, runs_)};
  for (int axis = 0; axis < 3; ++axis) operand.front[axis] = folded_.padding[axis] - shape.padding[axis];
  operand.replicate = conv_.options.padding_mode == Conv3dPadding::replicate;
  write_chain<T, T>(space, {input_, x[0]}, nullptr, operand, workspace);
  for (Index run = 0; run < runs_; ++run, shape.accumulates = true) {
    Quad<T> const* const samples = operand.channels_last.data() + run * shape.batch * operand.channels_last.stride(0);
    product_.run(space, shape,
                 view_of(samples, shape.batch, shape.sides[0], shape.sides[1], shape.sides[2], shape.inputs / 4),
                 weights_.data() + run * (weights_.size() / runs_), y.data(), workspace);
  }
}

template class FusedConv3d<float>;
template class FusedConv3d<bfloat16>;

}  // namespace shardops::nn
