#pragma once

#include "shardops/ops/disco/host/row_program.hpp"
#include "shardops/ops/disco/kernel.hpp"
#include "shardops/ops/disco/plan/lanes.hpp"

namespace shardops::disco {

/// Whether host_weights_first should beat filters that come first and save this much in Fourier space.
inline bool host_mixing_first_pays(Problem const& problem, double saving) {
  bool const folded = problem.psi.traits.mirrored && problem.geometry.in_step() == 1 && problem.azimuth_ranks == 1;
  return problem.mixing_first_pays(folded ? 0.9 : 1.6, host_tap_cost(problem.geometry, problem.psi.traits),
                                   2 * problem.psi.depth, saving);
}

RingLayout ring_layout(Problem const& problem, RingContent content, Index most_channels);

/// The base of the kernels that make a row at a time with vector instructions, so that nothing K-fold leaves the cache.
/// Output rows count from the rank's first.
template <class T>
class RingKernel : public DiscoKernel<T> {
 public:
  void set_psi(Space const& space, PsiRows const& psi, Arcs const& arcs) override;
  void set_weights(Space const& space, In<T, 3> weight) override;
  void share_weights(DiscoKernel<T> const& keeper) override {
    weight_ = static_cast<RingKernel const&>(keeper).weight_;
  }
  void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const override;

 protected:
  using R = Real<T>;

  /// One thread's memory, and what its ring holds.
  struct Worker {
    Worker(Workspace& workspace, RingLayout const& layout)
        : slot_rows(workspace.take<Index>(layout.slots).data()),
          ring(workspace.take<R>(layout.slots, layout.slot_stride).data()),
          factor(workspace.take<R>(layout.factor).data()),
          sums(workspace.take<R>(layout.sums).data()),
          cotangent(workspace.take<R>(layout.cotangent).data()),
          weight_totals(workspace.take<double>(layout.weight_totals).data()),
          block(workspace.take_part(layout.block_bytes)) {}

    Index* slot_rows;
    R* ring;
    R* factor;
    R* sums;
    R* cotangent;
    double* weight_totals;
    Workspace block;
    Operands<T> const* operands = nullptr;
    Index slab = -1;
    /// The input channels, and the ring's own: the same, or if it is mixed some outputs.
    Range inputs;
    Range channels;
  };

  RingKernel(Problem const& problem, RingLayout const& layout);
  /// For row programs with these many offsets and steps.
  static KernelMemory memory_with(Problem const& problem, RingLayout const& layout, double offsets, double steps);

  /// Makes tasks of these runs of rows. A kernel that leaves some out makes them in tasks of its own, which come first.
  void cut_into_bands(std::vector<Range> const& runs);
  virtual Index count_own_tasks(Pass const& /*pass*/) const { return 0; }
  virtual void run_own_task(Worker& /*worker*/, Index /*task*/, Progress& /*progress*/) const {}
  void make_band(Worker& worker, Index slab, Range band) const;

  /// Called when the worker has an empty ring and a band of output rows to make.
  virtual void preload(Worker const& /*worker*/, Range /*band*/) const {}
  /// Puts input row h into its slot of the ring.
  virtual void fill_slot(Worker const& worker, Index h) const = 0;
  virtual void make_row(Worker const& worker, Index row) const = 0;

  R* slot(Worker const& worker, Index h) const { return worker.ring + h % layout_.slots * layout_.slot_stride; }
  Index first_output(Worker const& worker) const { return worker.slab % geometry_.groups * geometry_.group_outputs(); }
  /// Writes row h of a channel as in_step() lines, which take its columns in turn.
  virtual void load_lines(Worker const& worker, Index h, Index channel, R* lines) const;
  /// On the only azimuth rank: writes row h of a plane whole, with zeros for any last columns that no filter reads.
  void load_circle(Operands<T> const& operands, Index h, Index plane, R* line) const;
  /// Runs one of a row's lists of steps for some channels, each of which is a row of `ring` and of `out`.
  virtual void execute(Index row, Index list, Matrix<R const> ring, Matrix<R> out) const;
  void wrap_or_carry(Step const& step, R* out) const;
  void multiply(Matrix<R const> a, Matrix<R const> b, Matrix<R> c, bool accumulate) const;
  /// Adds `step` lines, interleaved, to a row of the slab's output o, or for the first inputs to the bias. After the
  /// last inputs it applies the activation. It may change the lines.
  void store(Operands<T> const& operands, Index slab, Range inputs, Index row, Index o, R* lines, Index step) const;
  void store(Worker const& worker, Index row, Index o, R* lines) const {
    store(*worker.operands, worker.slab, worker.inputs, row, o, lines, geometry_.out_step());
  }

  Problem problem_;
  Geometry geometry_;
  RingLayout layout_;
  /// [O, C / groups, K], or where the ring holds mixtures [O, K, C / groups].
  Buffer<R> weight_;
  Reach reach_;
  Arcs arcs_;
  /// Their steps, offsets and factors have moved to the buffers below.
  std::vector<RowProgram<R>> programs_;
  RaggedRows<Step> steps_;
  RaggedRows<Index> offsets_;
  RaggedRows<R> factors_;
  Index workers_;

 private:
  static Index worker_bytes(RingLayout const& layout);
  static Index count_workers(Problem const& problem, RingLayout const& layout);
  static Index count_residuals(Problem const& problem, RingLayout const& layout) {
    return problem.needs_carries(layout.channels_per_store) ? problem.pass.slabs.size() * problem.slab_outputs() : 0;
  }
  void add_weight_totals(Workspace workspace, Out<double, 2> totals) const;

  /// [slabs of a pass, O / groups, rows, columns]: what the additions to y have lost, where they are many.
  Buffer<R> residuals_;
  /// A task is one band of output rows of one slab.
  std::vector<Range> bands_;
  /// Whether y should bypass the cache.
  bool streams_;
  /// Whether the BLAS is fastest on products small enough for it to skip packing.
  bool small_products_;
};

}  // namespace shardops::disco
