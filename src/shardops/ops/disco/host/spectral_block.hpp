#pragma once

// Rows with wide arcs, in Fourier space. The filtered spectra of a few frequencies go from the cache into the product
// with the weights.

#include "shardops/ops/disco/host/lane_block.hpp"

namespace shardops::disco {

/// An even filter's spectra are real and an odd one's imaginary, which halves their size and their multiplications.
template <class R>
RowFilters<R> row_spectra(Geometry const& geometry, std::vector<Tap> const& taps);

template <class R>
struct FftTables {
  explicit FftTables(Index line) : width(static_cast<int>(line)), passes(fft_passes(line)), roots(fft_roots<R>(line)) {}
  Fft<R> fft() const { return {width, static_cast<int>(passes.size()), passes.data(), roots.data()}; }

  int width;
  std::vector<FftPass> passes;
  std::vector<Complex<R>> roots;
};

template <class R>
class SpectralBlock final : public LaneBlock<R> {
  using Base = LaneBlock<R>;

 public:
  static Index bytes(BlockLayout const& layout);

  SpectralBlock(BlockLayout const& layout, Fft<R> const& in, Fft<R> const& out, Pass const& block, Workspace workspace)
      : Base(layout, block, workspace, 0, R{1} / 512), in_(in), out_(out), views_(layout, workspace) {}

  void filter(RowFilters<R> const& filters, bool makes_y, bool makes_gradient) override;

 private:
  using Base::common_, Base::g_, Base::kernels_, Base::lanes_, Base::units_;

  struct Views {
    Views(BlockLayout const& layout, Workspace& workspace);

    Out<Index, 1> terms;
    /// [slot][frequency, alias, vector, part][lane]
    Out<R, 2> ring;
    /// Two rows for each of a few frequencies.
    Out<R, 2> filtered;
    /// These have a row for each vector of outputs.
    Out<R, 2> sums, cotangent;
  };

  void transform_input(RowFilters<R> const& filters, R* line, Index slot, Index vector) override;
  void transform_cotangent(RowFilters<R> const& filters, R* line, Index vector) override;
  R const* transform_output(RowFilters<R> const& filters, Index vector) override;

  Fft<R> in_, out_;
  Views views_;
};

}  // namespace shardops::disco
