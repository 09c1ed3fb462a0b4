#pragma once

// One thread's work in Fourier space: the output rows of a block of slabs, from a ring of x's spectra.

#include "shardops/core/function_ref.hpp"
#include "shardops/ops/disco/host/row_spectra.hpp"
#include "shardops/ops/disco/kernel.hpp"
#include "shardops/ops/disco/plan/lanes.hpp"

namespace shardops::disco {

template <class R>
struct FftTables {
  explicit FftTables(Index line) : width(static_cast<int>(line)), passes(fft_passes(line)), roots(fft_roots<R>(line)) {}
  Fft<R> fft() const { return {width, static_cast<int>(passes.size()), passes.data(), roots.data()}; }

  int width;
  std::vector<FftPass> passes;
  std::vector<Complex<R>> roots;
};

/// What all blocks of a kernel have in common.
struct SpectralLayout {
  Geometry geometry;
  Lanes lanes;
  /// The most input rows from the first to the last that one output row reads.
  Index slots;
  bool weight_gradient;
};

template <class R>
class SpectralBlock {
 public:
  /// Reads or writes a whole row of one channel, or one output, of a slab.
  using Line = FunctionRef<void(Index slab, Index plane, R* line)>;

  static Index bytes(SpectralLayout const& layout);

  SpectralBlock(SpectralLayout const& layout, Fft<R> const& in, Fft<R> const& out, Pass const& block,
                Workspace workspace);

  /// From weight [O, C / groups * K].
  void set_weights(Matrix<R const> weight);
  /// Puts input row h into the ring, unless it is there. This and the next return false for a row that must not be
  /// transformed.
  bool load_input(Index h, Line const& read);
  bool load_cotangent(Line const& read);
  /// Filters these input rows of the ring. The results go into y's spectra, the gradient of the weights, or both.
  void filter(std::vector<int> const& rows, RowSpectra<R> const& spectra, R const* factors, bool makes_y,
              bool makes_gradient);
  void store_output(Line const& write);
  /// Moves the gradient into `totals`, which is laid out as the weights. Until `at_end` it waits for enough terms.
  void add_gradient(Matrix<double> totals, bool at_end);

 private:
  struct Views {
    Views(SpectralLayout const& layout, Workspace& workspace);

    Out<Index, 1> slot_rows;
    Out<bool, 1> slot_is_tame;
    Out<Index, 1> terms;
    /// [slots, frequencies * aliases * vectors * 2 * lanes]
    Out<R, 2> ring;
    Out<R, 2> lines;
    Out<R, 1> scratch;
    /// Two rows for each of a few frequencies.
    Out<R, 2> filtered;
    /// These have a row for each vector of outputs.
    Out<R, 2> weights, gradient, sums, cotangent;
  };

  /// Calls `visit(lane, slab, plane)` for those lanes of a block's vector that have one of a slab's `planes`.
  template <class Visit>
  void for_each_lane(Index vector, Index per_unit, Range planes, Visit const& visit) const;
  /// Calls `visit(packed, row, column)` with each weight's place in `weights` and among the layer's.
  template <class Visit>
  void for_each_weight(Visit const& visit) const;
  bool analyse(Fft<R> const& fft, Index vector, Index per_unit, Range planes, Line const& read,
               simd::SpectrumPlaces<R> const& to);

  Geometry g_;
  Lanes lanes_;
  Fft<R> in_, out_;
  Pass block_;
  Index units_;
  Views views_;
  simd::FourierKernels<R> kernels_ = simd::fourier_kernels<R>();
  /// How many products `gradient` holds the sum of.
  Index additions_ = 0;
};

}  // namespace shardops::disco
