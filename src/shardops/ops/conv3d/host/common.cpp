#include "shardops/ops/conv3d/host/common.hpp"

#include "shardops/exec/activation/activation_simd.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/exec/target_simd.hpp"
#include "shardops/ops/conv3d/host/copy_simd.hpp"

namespace shardops::conv3d {
namespace {

/// Consecutive samples that lie evenly spaced in one block of x, or are all zero.
struct Span {
  Range samples;
  bool zero;
  Index first;
  Index step;
};

/// At most: padding, three blocks, padding, and what is not needed.
struct Spans {
  Span items[6];
  int count = 0;

  Span const* begin() const { return items; }
  Span const* end() const { return items + count; }
};

Spans spans_of(Samples const& samples, Index input, Range own, bool replicate) {
  Spans spans;
  Index done = 0;
  auto const add = [&](Index end, bool zero, Index first, Index step) {
    if (end <= done) return;
    spans.items[spans.count++] = {{done, end}, zero, first, end - done > 1 ? step : 0};
    done = end;
  };
  auto const below = [&](Index limit) {
    return lesser(samples.needed, ceil_div(greater<Index>(limit - samples.first, 0), samples.step));
  };
  add(below(0), !replicate, 0, 0);
  for (Index const limit : {own.begin, own.end, input}) {
    add(below(limit), false, samples.first + done * samples.step, samples.step);
  }
  add(samples.needed, !replicate, input - 1, 0);
  add(samples.count, true, 0, 0);
  return spans;
}

template <class T, class To>
auto reader() {
  if constexpr (std::is_same_v<To, bfloat16>) {
    return &simd::read_unwidened;
  } else {
    return simd::copy_kernels<T>().read;
  }
}

}  // namespace

template <class T, class To>
void read_samples(Operands<T> const& operands, Index batch, Range channels, std::array<Samples, 3> const& samples,
                  Planes<To> const& to) {
  if (channels.empty()) return;
  HaloedInput<T> const& x = operands.x;
  auto const along = [&](int axis) {
    return spans_of(samples[axis], operands.geometry.axes[axis].input, x.own.held(axis), operands.geometry.replicate);
  };
  Spans const frames = along(0);
  Spans const rows = along(1);
  Spans const columns = along(2);
  auto const read = reader<T, To>();
  T const zero(0.0F);
  for (Span const& t : frames) {
    for (Span const& h : rows) {
      for (Span const& w : columns) {
        simd::StridedCopy<T, To> copy{
            {channels.size(), t.samples.size(), h.samples.size(), w.samples.size()},
            &zero,
            {},
            to.data + t.samples.begin * to.frame_pitch + h.samples.begin * to.row_pitch + w.samples.begin,
            {to.channel_pitch, to.frame_pitch, to.row_pitch}};
        if (!t.zero && !h.zero && !w.zero) {
          Position const first{batch, t.first, h.first, w.first};
          auto const& holder = x.holder_of(first);
          copy.from = &holder(channels.begin, first);
          copy.from_strides[0] = holder.stride(1);
          copy.from_strides[1] = t.step * holder.stride(2);
          copy.from_strides[2] = h.step * holder.stride(3);
          copy.from_strides[3] = w.step;
        }
        read(copy);
      }
    }
  }
}

template <class R>
bool write_results(Planes<R const> const& from, Range channels, Patch const& patch, In<R, 1> const& bias,
                   Activation activation, Subtensor<R> const& y) {
  simd::StridedCopy<R, R> const copy{
      {channels.size(), patch.sides[0].size(), patch.sides[1].size(), patch.sides[2].size()},
      from.data,
      {from.channel_pitch, from.frame_pitch, from.row_pitch, 1},
      &y(channels.begin, position_in(patch)),
      {y.stride(1), y.stride(2), y.stride(3)}};
  bool const finite = simd::copy_kernels<R>().write(copy, &bias(channels.begin));
  for (Index c = 0; activation != Activation::none && c < copy.sides[0]; ++c) {
    for (Index t = 0; t < copy.sides[1]; ++t) {
      simd::activate(activation, copy.to + c * y.stride(1) + t * y.stride(2), copy.sides[3], copy.sides[2],
                     y.stride(3));
    }
  }
  return finite;
}

Index Workers::count() const { return all ? host_workers() : 1; }

void Workers::run(char const* label, Index tasks, FunctionRef<void(Index, Workspace)> work) const {
  if (all)
    return host_for(label, tasks, [&](Index task, int worker) { work(task, workspace.part(worker, bytes_each)); });
  for (Index task = 0; task < tasks; ++task) work(task, workspace.part(0, bytes_each));
}

Index lanes_of(Element operand) { return greater<Index>(1, simd::vector_bytes() / size_of(real_of(operand))); }

HostMachine::HostMachine(Problem const& problem)
    : real_bytes(size_of(real_of(problem.operand))),
      lanes(lanes_of(problem.operand)),
      workers(host_workers()),
      cache_bytes(static_cast<double>(level2_cache_bytes())),
      scratch_bytes(real(problem.workspace_limit())) {}

template void read_samples(Operands<float> const&, Index, Range, std::array<Samples, 3> const&, Planes<float> const&);
template void read_samples(Operands<double> const&, Index, Range, std::array<Samples, 3> const&, Planes<double> const&);
template void read_samples(Operands<bfloat16> const&, Index, Range, std::array<Samples, 3> const&,
                           Planes<float> const&);
template void read_samples(Operands<bfloat16> const&, Index, Range, std::array<Samples, 3> const&,
                           Planes<bfloat16> const&);
template bool write_results(Planes<float const> const&, Range, Patch const&, In<float, 1> const&, Activation,
                            Subtensor<float> const&);
template bool write_results(Planes<double const> const&, Range, Patch const&, In<double, 1> const&, Activation,
                            Subtensor<double> const&);

}  // namespace shardops::conv3d
