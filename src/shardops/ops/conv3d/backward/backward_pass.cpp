#include "shardops/ops/conv3d/backward/backward_pass.hpp"

#include <utility>

#include "shardops/exec/team.hpp"

namespace shardops::conv3d {

/// Rounds the totals, into the rows and columns of `to` from the given ones on.
template <class R>
void store_totals(Space const& space, In<double, 2> totals, Out<R, 2> to, Index first_row, Index first_column) {
  for_each(
      space, "shardops::conv3d::store_totals", grid_of(totals), KOKKOS_LAMBDA(Index row, Index column) {
        to(first_row + row, first_column + column) = static_cast<R>(totals(row, column));
      });
}

template <class T>
BackwardPass<T>::BackwardPass(Space const& space, ForwardPass<T> const& forward, std::vector<Range> const& held,
                              bool has_weight_sum)
    : forward_(forward),
      decomposition_(forward.decomposition),
      weight_box_(decomposition_.weight_box(forward.rank)),
      weight_totals_("shardops::conv3d::weight_totals", volume(weight_box_)),
      bias_totals_(weight_box_[0].size()),
      gathered_("shardops::conv3d::gathered_gradient", decomposition_.gathered_values()),
      own_channels_(held.empty() ? Range{} : held[forward.rank]),
      shared_(shared_channels(held, forward.rank)),
      input_sum_(own_channels_.size() * decomposition_.whole().axes[0].input * decomposition_.whole().axes[1].input *
                     decomposition_.whole().axes[2].input,
                 decomposition_.ranks()),
      parameters_("shardops::conv3d::parameter_sums",
                  has_weight_sum ? decomposition_.whole().weights() + decomposition_.whole().weight_shape()[0] : 0),
      parameter_sum_(parameters_.size(), forward.comm.size()) {
  for (auto const& part : forward.parts) {
    parts_.emplace_back(space, decomposition_.gradient_problem(part.piece, forward.rank),
                        decomposition_.has_gradient_rounds());
  }
  if (auto const& blocks = decomposition_.blocks()) halos_.emplace(*blocks, forward.first_rank, forward.rank);
}

template <class T>
void BackwardPass<T>::set_weights(Space const& space, In<T, 5> weight) {
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    Piece const& piece = forward_.parts[i].piece;
    T const* const first = weight.data() + piece.output * piece.geometry.inputs * piece.geometry.taps();
    parts_[i].input.set_weights(space, shaped_view<5>(first, piece.geometry.weight_shape()),
                                Workspace(forward_.workspace));
  }
}

template <class T>
void BackwardPass<T>::run(Space const& space, In<T, 5> x, In<T, 5> grad_y, Conv3dGradients<T> const& gradients) const {
  Patch const samples = decomposition_.input_patch(forward_.rank), outputs = decomposition_.output_patch(forward_.rank);
  Activation const activation = decomposition_.options().activation;
  R* const y = gradients.y ? gradients.y->data() : nullptr;
  Progress progress((gradients.y ? 3 : 2) * outputs.size() * weight_box_[0].size());
  Run const run{space,
                gradients,
                subtensor(x.data(), side(x, 1), samples),
                {subtensor(grad_y.data(), side(grad_y, 1), outputs), subtensor<R const>(y, side(grad_y, 1), outputs),
                 activation, forward_.form},
                subtensor(gradients.x ? gradients.x->data() : nullptr, side(x, 1), samples),
                subtensor(y, side(grad_y, 1), outputs),
                progress};
  zero_bytes(space, weight_totals_.data(), weight_totals_.size() * Index{sizeof(double)});
  bias_totals_.clear(space);
  if (gradients.x && !overwrites_all_of(run.grad_x)) {
    zero_bytes(space, gradients.x->data(), static_cast<Index>(x.size() * sizeof(R)));
  }

  if (halos_) {
    run_with_halos(run);
  } else {
    if (gradients.y) forward_.run(space, run.x, run.y, Activation::none, progress);
    gathered_.size() > 0 ? run_with_gathers(run) : add_terms(run, {run.x}, run.gradient, outputs);
  }
  if (gradients.y) activate_values<R>(space, forward_.form, activation, view_of(y, grad_y.size()));
  if (gradients.x && gradients.sum_over_ranks) sum_shared_inputs(space, *gradients.x);
  store_parameters(space, gradients);
}

template <class T>
bool BackwardPass<T>::overwrites_all_of(Subtensor<R> const& grad_x) const {
  Patch const own = decomposition_.input_patch(forward_.rank);
  Patch const read = decomposition_.whole().needed(decomposition_.output_patch(forward_.rank));
  return parts_.size() == 1 && parts_[0].input.in_place() && intersect(own, read).size() == own.size() &&
         forward_.inputs_of(forward_.parts[0].piece).size() == side(grad_x.view, 1);
}

template <class T>
void BackwardPass<T>::run_with_halos(Run const& run) const {
  BlockGrid const& blocks = forward_.halos->blocks();
  for (Index round = 0; round < blocks.rounds(); ++round) {
    Patch const slab = blocks.slab(forward_.rank, round);
    HaloedInput<T> x{run.x};
    if (run.wanted.y || run.wanted.weight) {
      x = forward_.run_round(run.space, run.x, run.wanted.y ? &run.y : nullptr, round, Activation::none, run.progress);
    }
    Transfer returned;
    if (run.wanted.x) {
      returned = halos_->start(run.space, forward_.comm, round, [&](Patch const& halo, Subtensor<R> const& to) {
        add_input_terms(run.space, run.gradient, slab, halo, to);
      });
    }
    add_terms(run, x, run.gradient, slab);
    returned.wait();
    if (run.wanted.x) halos_->add_to(run.space, run.grad_x, round);
  }
}

template <class T>
void BackwardPass<T>::run_with_gathers(Run const& run) const {
  Tiling const slabs = decomposition_.slabs();
  Index const channels = weight_box_[0].size();
  auto const room = [&](Index slab) { return gathered_.data() + slab % 2 * (gathered_.size() / 2); };
  auto const start = [&](Index slab) {
    Index const positions = slabs[slab].size();
    Range const own = decomposition_.summed_by(forward_.rank, positions);
    run.gradient.write(
        run.space, subtensor(room(slab) + own.begin, own.size() / positions, slabs[slab], AxisOrder::channels_first),
        slabs[slab]);
    return start_all_gather(run.space, forward_.comm, decomposition_, forward_.first_rank, room(slab), positions);
  };
  Transfer gather = start(0);
  for (Index slab = 0; slab < slabs.count(); ++slab) {
    gather.wait();
    if (slab + 1 < slabs.count()) gather = start(slab + 1);
    Subtensor<T const> const whole = subtensor<T const>(room(slab), channels, slabs[slab], AxisOrder::channels_first);
    add_terms(run, {run.x}, {whole, {}, Activation::none, forward_.form}, slabs[slab]);
  }
}

template <class T>
void BackwardPass<T>::add_terms(Run const& run, HaloedInput<T> const& x, OutputGradient<T> const& gradient,
                                Patch const& outputs) const {
  if (outputs.size() == 0) return;
  if (run.wanted.x) {
    Patch const read = intersect(decomposition_.whole().needed(outputs), decomposition_.input_patch(forward_.rank));
    add_input_terms(run.space, gradient, outputs, read, run.grad_x);
  }
  run.progress.advance(outputs.size() * weight_box_[0].size());
  for (std::size_t i = 0; run.wanted.weight && i < parts_.size(); ++i) {
    Piece const& piece = forward_.parts[i].piece;
    Range const channels = forward_.outputs_of(piece);
    Index const terms = piece.geometry.inputs * piece.geometry.taps();
    Operands<T> operands{piece.geometry, x, {}, {}, outputs};
    operands.x.own = x.own.channels(forward_.inputs_of(piece));
    parts_[i].add_weight_terms(run.space, operands, gradient.channels(channels),
                               view_of(weight_totals_.data() + channels.begin * terms, channels.size(), terms),
                               Workspace(forward_.workspace));
  }
  if (run.wanted.bias) {
    Subtensor<R const> const before =
        gradient.activation == Activation::none ? gradient.before : gradient.before.part(outputs);
    bias_totals_.add(run.space, forward_.form, gradient.activation, before.view, gradient.grad_y.part(outputs).view);
  }
  run.progress.advance(outputs.size() * weight_box_[0].size());
}

template <class T>
void BackwardPass<T>::add_input_terms(Space const& space, OutputGradient<T> const& gradient, Patch const& outputs,
                                      Patch const& samples, Subtensor<R> const& to) const {
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    Piece const& piece = forward_.parts[i].piece;
    parts_[i].input.run(space, gradient.channels(forward_.outputs_of(piece)), outputs, samples,
                        to.channels(forward_.inputs_of(piece)), Workspace(forward_.workspace));
  }
}

template <class T>
void BackwardPass<T>::sum_shared_inputs(Space const& space, Out<R, 5> grad_x) const {
  Index const positions = side(grad_x, 2) * side(grad_x, 3) * side(grad_x, 4);
  for (SharedChannels part : shared_) {
    for (int& rank : part.ranks) rank += forward_.first_rank;
    for (Index sample = 0; sample < side(grad_x, 0); ++sample) {
      Index const first = sample * side(grad_x, 1) + part.channels.begin - own_channels_.begin;
      input_sum_.run(space, forward_.comm, part.ranks,
                     view_of(grad_x.data() + first * positions, part.channels.size() * positions));
    }
  }
}

template <class T>
void BackwardPass<T>::store_parameters(Space const& space, Conv3dGradients<T> const& wanted) const {
  Geometry const& all = decomposition_.whole();
  Range const outputs = weight_box_[0];
  Index const terms = weight_box_[1].size() * all.taps();
  In<double, 2> const totals = view_of(weight_totals_, outputs.size(), terms);
  if (!wanted.sum_over_ranks || parameters_.size() == 0) {
    if (wanted.weight) store_totals<R>(space, totals, view_of(wanted.weight->data(), outputs.size(), terms), 0, 0);
    if (wanted.bias) bias_totals_.store(space, *wanted.bias);
    return;
  }
  R* const biases = parameters_.data() + all.weights();
  zero_bytes(space, parameters_.data(), parameters_.size() * Index{sizeof(R)});
  store_totals<R>(space, totals, view_of(parameters_, all.groups * all.outputs, all.inputs * all.taps()), outputs.begin,
                  weight_box_[1].begin * all.taps());
  // Ranks that split the input channels have each found the whole of their replica's bias gradient.
  if (forward_.rank == 0 || !splits_input_channels(decomposition_.partition())) {
    bias_totals_.store(space, view_of(biases + outputs.begin, outputs.size()));
  }
  R* const first = wanted.weight ? parameters_.data() : biases;
  Index const count = wanted.weight || wanted.bias ? parameters_.data() + parameters_.size() - first : 0;
  parameter_sum_.run(space, forward_.comm, Range{0, forward_.comm.size()}, view_of(first, count));
  if (wanted.weight) {
    copy_box(space, wanted.weight->data(), weight_box_, parameters_.data(), whole(all.weight_shape()), weight_box_,
             sizeof(R));
  }
  if (wanted.bias) copy_bytes(space, wanted.bias->data(), biases + outputs.begin, outputs.size() * Index{sizeof(R)});
}

template class BackwardPass<float>;
template class BackwardPass<double>;
template class BackwardPass<bfloat16>;

}  // namespace shardops::conv3d
