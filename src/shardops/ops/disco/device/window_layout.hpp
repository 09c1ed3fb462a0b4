#pragma once

#include "shardops/ops/disco/kernel.hpp"
#include "shardops/ops/disco/plan/fft.hpp"

namespace shardops::disco {

/// The window is some planes of x, each with the arcs of all its rows end to end. Whole circles have no padding.
struct WindowLayout {
  WindowLayout(Problem const& problem, bool is_mixed, bool is_fourier);

  /// Whether the taps read the K mixtures of a plane and add up all filters.
  bool mixed;
  /// Whether rows with wide arcs go through Fourier space.
  bool fourier;
  /// Whether it is x itself, or else a working copy.
  bool borrowed;
  /// The rows and points of one plane.
  Index rows = 0;
  Index points = 0;
  /// The values in a row that the filters make.
  Index pitch;
  /// How many filters share a list of taps, and how many lists a phase of an output row has.
  int block_filters = 1;
  Index blocks = 1;
  /// The largest of the parts of a pass that it holds in turn.
  Pass pass;
  /// The most planes that are filtered at once: that part, or if it is mixed some slabs and outputs.
  Pass filtered;
  /// The most output rows that are filtered at once.
  Index band;
  /// The tasks that a band may have beyond one for each list of taps, and the most that all bands have.
  Index spare_tasks;
  Index tasks;
  /// The size of the totals of a slab of y, or 0 where it takes few parts.
  Index totals;
  /// Whether the weights go through ThinProducts.
  bool thin;
};

/// What a run takes from the workspace. Those that a kernel does not need are empty.
template <class T>
struct Temporaries {
  Temporaries(Workspace& workspace, Problem const& problem, WindowLayout const& layout) {
    Geometry const& g = problem.geometry;
    Index const planes = layout.filtered.planes();
    Index const slabs = layout.filtered.slabs.size();
    window = workspace.take<T>(layout.borrowed ? 0 : layout.pass.planes() * layout.points);
    mixtures = workspace.take<Real<T>>(layout.mixed ? planes * g.filters * layout.points : 0);
    u = workspace.take<T>(layout.mixed ? 0 : planes * g.filters * layout.band * layout.pitch);
    dots = workspace.take<Real<T>>(problem.weight_gradient ? planes * g.filters * layout.band * g.group_outputs() : 0);
    if (!layout.fourier) return;
    spectra = workspace.take<Complex<Real<T>>>(planes * (layout.mixed ? g.filters : 1) * layout.rows *
                                               spectrum_pitch(g.width));
    direct = workspace.take<int>((layout.mixed ? planes : slabs) * problem.patch.out_rows.size());
    sums = workspace.take<Real<T>>((layout.mixed ? planes : slabs * g.group_outputs()) * layout.band * layout.pitch);
  }

  Out<T, 1> window;
  Out<Real<T>, 1> mixtures;
  Out<T, 1> u;
  /// The gradient of the weights, for each row of a band.
  Out<Real<T>, 1> dots;
  Out<Complex<Real<T>>, 1> spectra;
  Out<int, 1> direct;
  /// A band of y, before its spectra are transformed back.
  Out<Real<T>, 1> sums;
};

}  // namespace shardops::disco
