#pragma once

#include "shardops/exec/conv/vendor_conv.hpp"
#include "shardops/exec/quad.hpp"

namespace shardops::nn {

/// A channels-last convolution of one group: by the vendor's library, or else by im2col and GEMM.
template <class T>
class DenseConv {
 public:
  DenseConv() = default;
  /// For shapes up to `largest`. The columns of im2col stay within `limit` bytes, as far as one row of outputs does.
  DenseConv(ConvShape const& largest, Index limit);

  Index workspace_bytes() const { return workspace_bytes_; }
  /// Spares the first run with this shape the vendor's planning.
  void plan(ConvShape const& shape) const;
  void run(Space const& space, ConvShape const& shape, In<Quad<T>, 5> x, T const* weight, float* y,
           Workspace workspace) const;

 private:
  /// The rows of outputs that im2col takes at a time, or 0 for the vendor's library.
  Index rows_ = 0;
  Index workspace_bytes_ = 0;
};

}  // namespace shardops::nn
