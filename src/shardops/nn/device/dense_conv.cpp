#include "shardops/nn/device/dense_conv.hpp"

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/exec/team.hpp"

namespace shardops::nn {

/// Rows count over the batch and the frames.
inline Index output_rows(ConvShape const& shape) { return shape.batch * shape.output_side(0) * shape.output_side(1); }

/// [row, column, kt, kh, kw, channel / 4]
template <class T>
Out<Quad<T>, 6> take_columns(Workspace& workspace, ConvShape const& shape, Index rows) {
  return workspace.take<Quad<T>>(rows, shape.output_side(2), shape.kernel[0], shape.kernel[1], shape.kernel[2],
                                 shape.inputs / 4);
}

struct Stencil {
  Index stride, padding, dilation;
  KOKKOS_FUNCTION Index sample(Index output, Index tap) const { return output * stride - padding + tap * dilation; }
};

template <class T>
void unfold_rows(Space const& space, ConvShape const& shape, In<Quad<T>, 5> x, Index first, Out<Quad<T>, 6> columns) {
  auto const along = [&](int axis) { return Stencil{shape.stride[axis], shape.padding[axis], shape.dilation[axis]}; };
  Stencil const along_t = along(0), along_h = along(1), along_w = along(2);
  Index const frames = shape.output_side(0), height = shape.output_side(1);
  for_each(
      space, "shardops::layers::im2col", grid(side(columns, 0), side(columns, 1), side(columns, 2), side(columns, 5)),
      KOKKOS_LAMBDA(Index row, Index column, Index kt, Index quad) {
        Index const frame = (first + row) / height, b = frame / frames, t = along_t.sample(frame - b * frames, kt);
        for (Index kh = 0; kh < side(columns, 3); ++kh) {
          Index const h = along_h.sample(first + row - frame * height, kh);
          for (Index kw = 0; kw < side(columns, 4); ++kw) {
            Index const w = along_w.sample(column, kw);
            Quad<T> values{};
            if (t >= 0 && t < side(x, 1) && h >= 0 && h < side(x, 2) && w >= 0 && w < side(x, 3))
              values = x(b, t, h, w, quad);
            columns(row, column, kt, kh, kw, quad) = values;
          }
        }
      });
}

template <class T>
DenseConv<T>::DenseConv(ConvShape const& largest, Index limit) {
  constexpr Index enough_bytes = Index{256} << 20;
  double const inputs =
      static_cast<double>(largest.batch * largest.inputs) * largest.sides[0] * largest.sides[1] * largest.sides[2];
  double const outputs = static_cast<double>(output_rows(largest)) * largest.output_side(2) * largest.outputs;
  if (has_vendor_conv() && greater(inputs, outputs) <= ConvShape::most_values) {
    workspace_bytes_ = vendor_conv_workspace_bytes(largest);
    return;
  }
  auto const bytes = [&](Index rows) {
    return Workspace::bytes_for([&](Workspace& workspace) { take_columns<T>(workspace, largest, rows); });
  };
  rows_ = greater<Index>(1, lesser(output_rows(largest), lesser(limit, enough_bytes) / bytes(1)));
  workspace_bytes_ = bytes(rows_);
}

template <class T>
void DenseConv<T>::plan(ConvShape const& shape) const {
  if (rows_ == 0 && shape.batch > 0) plan_vendor_conv<T, float>(shape);
}

template <class T>
void DenseConv<T>::run(Space const& space, ConvShape const& shape, In<Quad<T>, 5> x, T const* weight, float* y,
                       Workspace workspace) const {
  if (rows_ == 0)
    return vendor_conv<T, float>(space, shape, reinterpret_cast<T const*>(x.data()), weight, y, workspace);
  Index const width = shape.output_side(2), rows = output_rows(shape), pieces = ceil_div(rows, rows_);
  Index const terms = shape.kernel[0] * shape.kernel[1] * shape.kernel[2] * shape.inputs;
  for (Index piece = 0; piece < pieces; ++piece) {
    Range const part = even_part(rows, pieces, piece);
    Workspace room = workspace;
    Out<Quad<T>, 6> const columns = take_columns<T>(room, shape, part.size());
    unfold_rows<T>(space, shape, x, part.begin, columns);
    Product<T, float> const product{{reinterpret_cast<T const*>(columns.data()), part.size() * width, terms},
                                    Factor::plain,
                                    {weight, shape.outputs, terms},
                                    Factor::transposed,
                                    {y + part.begin * width * shape.outputs, part.size() * width, shape.outputs},
                                    1,
                                    shape.accumulates ? 1.0F : 0.0F};
    if constexpr (std::is_same_v<T, float>) {
      if (shape.tf32) {
        gemm_tf32(space, product);
        continue;
      }
    }
    gemm<T>(space, product);
  }
}

template class DenseConv<float>;
template class DenseConv<bfloat16>;

}  // namespace shardops::nn
