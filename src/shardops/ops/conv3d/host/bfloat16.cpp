// Any convolution on the processor's bfloat16 unit. A task unfolds a block of x a few terms at a time, and multiplies
// packed weights by it. Nothing is rounded again.

#include <vector>

#include "shardops/exec/gemm/packed_bfloat16_simd.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/exec/rows.hpp"
#include "shardops/ops/conv3d/host/common.hpp"

namespace shardops::conv3d {
namespace {

using simd::block_side;
using simd::PackedFactor;

/// Terms go by tap and then by channel, so that neighbours are read in one copy.
Index terms_of(Geometry const& geometry) { return geometry.taps() * geometry.inputs; }

/// A task's share of the product.
struct UnfoldedBlock {
  struct Views {
    Out<float, 2> sums;
    Out<bfloat16, 2> samples;
    Out<bfloat16, 1> unfolded;
  };

  explicit UnfoldedBlock(Problem const& problem)
      : outputs(even_sizes(problem.geometry.outputs, block_side, {8}).front()),
        terms(even_sizes(terms_of(problem.geometry), block_side, {16}).front()) {
    double const tasks = real(problem.geometry.groups) * real(ceil_div(problem.geometry.outputs, outputs));
    double const share = tasks * positions_in(problem.extent) / host_workers();
    extent = shrink(problem.extent, [&](Extent const& tried) {
      double const count = positions_in(tried);
      // With 384 positions, the sums and the unfolded samples fill 768 KiB of the level-2 cache at most.
      if (tried[0] > 1 || count > 384) return false;
      positions = static_cast<Index>(count);
      return positions <= block_side || (count <= share && bytes() <= problem.workspace_limit() / host_workers());
    });
  }

  Views take(Workspace& workspace) const {
    return {workspace.take<float>(outputs, odd_pitch(positions)),
            workspace.take<bfloat16>(block_side, round_up(positions, block_side)),
            workspace.take<bfloat16>(PackedFactor::values(positions, terms))};
  }

  Index bytes() const {
    return round_up(Workspace::bytes_for([&](Workspace& workspace) { take(workspace); }), 64);
  }

  Index outputs;
  Index terms;
  Index positions = 1;
  Extent extent{};
};

/// Copies what the outputs `patch` read for some terms of a group, as a row for each term.
void unfold_terms(Operands<bfloat16> const& operands, Patch const& patch, Index group, Range terms,
                  Matrix<bfloat16> const& to) {
  Geometry const& geometry = operands.geometry;
  Extent const extent = patch.extent();
  for (Index term = terms.begin; term < terms.end;) {
    Index const input = term % geometry.inputs;
    Index const channels = lesser(geometry.inputs - input, terms.end - term);
    std::array<Samples, 3> samples{};
    Index tap = term / geometry.inputs;
    for (int axis = 2; axis >= 0; --axis) {
      Axis const& along = geometry.axes[axis];
      Index const count = extent[axis + 1];
      samples[axis] = {along.sample(patch.sides[axis].begin, tap % along.kernel), count > 1 ? along.stride : 1, count,
                       count};
      tap /= along.kernel;
    }
    Index const first = group * geometry.inputs + input;
    read_samples(operands, patch.batch.begin, {first, first + channels}, samples,
                 Planes<bfloat16>{to.row(term - terms.begin), to.stride, extent[2] * extent[3], extent[3]});
    term += channels;
  }
}

class HostBfloat16 final : public Conv3dKernel<bfloat16> {
 public:
  static bool applies(Problem const& problem) {
    return problem.operand == Element::bfloat16 && problem.options.algorithm != Conv3dAlgorithm::winograd &&
           terms_of(problem.geometry) <= simd::most_packed_depth;
  }

  /// Fewer outputs would not repay the unfolding, and fewer terms or positions would be mostly zeros.
  static bool pays(Problem const& problem) {
    return problem.geometry.outputs >= 4 * block_side && terms_of(problem.geometry) >= 2 * block_side &&
           UnfoldedBlock(problem).positions >= block_side && simd::best_bfloat16_unit().pays &&
           memory(problem).workspace_bytes <= problem.workspace_limit();
  }

  static KernelMemory memory(Problem const& problem) {
    Geometry const& geometry = problem.geometry;
    return {real(geometry.groups) * real(round_up(geometry.outputs, block_side)) *
                real(round_up(terms_of(geometry), block_side)) * sizeof(bfloat16),
            host_workers() * UnfoldedBlock(problem).bytes()};
  }

  static std::unique_ptr<Conv3dKernel<bfloat16>> make(Space const& /*space*/, Problem const& problem) {
    return std::make_unique<HostBfloat16>(problem);
  }

  explicit HostBfloat16(Problem const& problem)
      : geometry_(problem.geometry),
        block_(problem),
        weights_("shardops::conv3d::packed_weights",
                 static_cast<Index>(lesser(memory(problem).held_bytes / sizeof(bfloat16), 0x1p61))),
        filters_(geometry_.groups * parts() * runs(), PackedFactor(simd::Side::left, 0, nullptr)) {}

  std::string method() const override { return std::string("direct, bfloat16 products (simd), ") + unit_.name; }

  void set_weights(Space const& /*space*/, In<bfloat16, 5> weight) override {
    Index const all_terms = terms_of(geometry_);
    host_for("shardops::conv3d::pack_weights", static_cast<Index>(filters_.size()), [&](Index i, int /*worker*/) {
      Index const group = i / runs() / parts();
      Range const outputs = outputs_of(i / runs() % parts());
      Range const terms = terms_in(i % runs());
      Index const earlier_rows = group * round_up(geometry_.outputs, block_side) + outputs.begin;
      bfloat16* const room = weights_.data() + PackedFactor::values(earlier_rows, all_terms) +
                             PackedFactor::values(outputs.size(), terms.begin);
      filters_[i] = PackedFactor(simd::Side::left, terms.size(), room);
      Matrix<bfloat16 const> const filters(weight.data() + (group * geometry_.outputs + outputs.begin) * all_terms,
                                           outputs.size(), all_terms);
      pack_filters(filters, terms, filters_[i]);
    });
  }

  void run(Space const& /*space*/, Operands<bfloat16> const& operands, Workspace workspace,
           Progress& progress) const override {
    Tiling const tiling(operands.patch, block_.extent);
    Workers const workers{true, workspace, block_.bytes()};
    Index const tasks = geometry_.groups * tiling.count() * parts();
    workers.run("shardops::conv3d::bfloat16", tasks, [&](Index i, Workspace own) {
      Patch const patch = tiling[i / parts() % tiling.count()];
      run_task(operands, patch, i / parts() / tiling.count(), i % parts(), block_.take(own));
      progress.advance(patch.size() * outputs_of(i % parts()).size());
    });
  }

 private:
  /// A group's outputs are cut into parts, and its terms into runs.
  Index parts() const { return ceil_div(geometry_.outputs, block_.outputs); }
  Index runs() const { return ceil_div(terms_of(geometry_), block_.terms); }
  Range outputs_of(Index part) const {
    return {part * block_.outputs, lesser((part + 1) * block_.outputs, geometry_.outputs)};
  }
  Range terms_in(Index run) const {
    return {run * block_.terms, lesser((run + 1) * block_.terms, terms_of(geometry_))};
  }

  /// `filters` has a row of [channel, tap] for each output.
  void pack_filters(Matrix<bfloat16 const> const& filters, Range terms, PackedFactor& to) const {
    for_pieces(filters.rows, block_side, [&](Range rows) {
      for_pieces(terms.size(), block_side, [&](Range some) {
        bfloat16 values[simd::block_values];
        Matrix<bfloat16> const reordered(values, rows.size(), some.size());
        for (Index k = 0; k < some.size(); ++k) {
          Index const term = terms.begin + some.begin + k;
          Index const stored = term % geometry_.inputs * geometry_.taps() + term / geometry_.inputs;
          for (Index i = 0; i < rows.size(); ++i) reordered(i, k) = filters(rows.begin + i, stored);
        }
        to.pack(reordered, Factor::plain, rows.begin, some.begin);
      });
    });
  }

  void run_task(Operands<bfloat16> const& operands, Patch const& patch, Index group, Index part,
                UnfoldedBlock::Views const& views) const {
    Range const outputs = outputs_of(part);
    Matrix<float> const sums = matrix_of(views.sums).block({0, outputs.size()}, {0, patch.size()});
    for (Index run = 0; run < runs(); ++run) {
      Range const terms = terms_in(run);
      PackedFactor unfolded(simd::Side::right, terms.size(), views.unfolded.data());
      for_pieces(terms.size(), block_side, [&](Range some) {
        Matrix<bfloat16> const samples = matrix_of(views.samples).block({0, some.size()}, {0, patch.size()});
        unfold_terms(operands, patch, group, {terms.begin + some.begin, terms.begin + some.end}, samples);
        unfolded.pack(samples, Factor::plain, 0, some.begin);
      });
      simd::multiply_packed(unit_, filters_[(group * parts() + part) * runs() + run], unfolded, sums, 1,
                            run == 0 ? 0 : 1);
      heartbeat();
    }
    Index const first = group * geometry_.outputs;
    Extent const extent = patch.extent();
    write_results<float>({sums.data, sums.stride, extent[2] * extent[3], extent[3]},
                         {first + outputs.begin, first + outputs.end}, patch, operands.bias, operands.activation,
                         operands.y);
  }

  Geometry geometry_;
  UnfoldedBlock block_;
  simd::Bfloat16Unit unit_ = simd::best_bfloat16_unit();
  Buffer<bfloat16> weights_;
  /// [group, part, run], in `weights_`.
  std::vector<PackedFactor> filters_;
};

}  // namespace

/// It has no other types for Entry::of to make.
Entry host_bfloat16() {
  using Class = HostBfloat16;
  return {"host_bfloat16", Kernel::simd, Class::applies, Class::pays, Class::memory, {nullptr, nullptr, Class::make}};
}

}  // namespace shardops::conv3d
