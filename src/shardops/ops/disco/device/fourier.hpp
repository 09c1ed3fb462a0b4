#pragma once

#include "shardops/ops/disco/device/multiply_spectra.hpp"
#include "shardops/ops/disco/device/transform.hpp"
#include "shardops/ops/disco/kernel.hpp"

namespace shardops::disco {

/// Whether each rank has whole circles that a team can transform.
bool fourier_applies(Problem const& problem);
/// Whether enough rows gain from Fourier space, and their spectra take no undue memory.
bool fourier_pays(Problem const& problem);

/// The spectra of psi for the output rows that go through Fourier space, and the tables of the transforms.
template <class R>
class FourierRows {
 public:
  FourierRows() = default;
  /// `starts` says where in a plane of the window each of Reach::rows begins, and the window has `rows` rows.
  FourierRows(Space const& space, Problem const& problem, PsiRows const& psi, std::vector<Index> const& starts,
              Index rows);
  static double held_bytes(Problem const& problem, Index rows);

  /// Decides which rows are `direct` for these planes, and makes the spectra that the others read.
  template <class From>
  void forward(Space const& space, In<From, 2> planes, Out<Complex<R>, 3> spectra, DirectRows const& direct) const {
    mark_narrow_rows(space, direct);
    LineLane<R>::launch(space, "shardops::disco::transform",
                        ForwardTransform<From>{in_.fft(), planes, spectra, view_of(readers_), direct, small_share_},
                        side(spectra, 1), side(spectra, 0));
  }

  ArcSpectra<R> psi() const;

  /// Adds the band to the planes of y [planes, rows, W'] from `first_plane` on, or to `bias` if there is one.
  void inverse(Space const& space, Band<R> const& band, Out<R, 3> y, Index first_plane, In<R, 1> bias,
               Activation activation) const;

  void mark_narrow_rows(Space const& space, DirectRows const& direct) const;

 private:
  struct Tables {
    int width = 0;
    Buffer<FftPass> passes;
    Buffer<Complex<R>> roots;

    Fft<R> fft() const { return {width, static_cast<int>(passes.size()), passes.data(), roots.data()}; }
  };

  Geometry geometry_;
  R small_share_ = 0;
  int most_terms_ = 0;
  Tables in_;
  Tables out_;
  Buffer<Range> terms_;
  Buffer<Range> readers_;
  Buffer<int> rows_;
  Buffer<Complex<R>> spectra_;
};

}  // namespace shardops::disco
