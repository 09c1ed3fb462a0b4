#include "shardops/ops/conv3d/host/blocks.hpp"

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

}  // namespace

template <class T>
void read_samples(Job<T> const& job, Index batch, Range channels, std::array<Samples, 3> const& samples,
                  Planes<Real<T>> const& to) {
  Source<T> const& x = job.x;
  auto const along = [&](int axis) {
    return spans_of(samples[axis], job.geometry.axes[axis].input, x.own.held.sides[axis], job.geometry.replicate);
  };
  Spans const frames = along(0);
  Spans const rows = along(1);
  Spans const columns = along(2);
  auto const read = simd::copy_kernels<T>().read;
  T const zero(0.0F);
  for (Span const& t : frames) {
    for (Span const& h : rows) {
      for (Span const& w : columns) {
        simd::Brick<T, Real<T>> brick{
            {channels.size(), t.samples.size(), h.samples.size(), w.samples.size()},
            &zero,
            {},
            to.data + t.samples.begin * to.frame_pitch + h.samples.begin * to.row_pitch + w.samples.begin,
            {to.channel_pitch, to.frame_pitch, to.row_pitch}};
        if (!t.zero && !h.zero && !w.zero) {
          Position const first{batch, t.first, h.first, w.first};
          Index const place = x.axis == 0 ? t.first : x.axis == 1 ? h.first : w.first;
          Range const own = x.own.held.sides[x.axis];
          Block<T const> const& block = place < own.begin ? x.before : place < own.end ? x.own : x.after;
          brick.from = block.at(channels.begin, first);
          brick.from_strides[0] = block.channel_stride;
          brick.from_strides[1] = t.step * block.frame_stride;
          brick.from_strides[2] = h.step * block.row_stride;
          brick.from_strides[3] = w.step;
        }
        read(brick);
      }
    }
  }
}

template <class R>
bool write_results(Planes<R const> const& from, Range channels, Patch const& patch, R const* bias, Block<R> const& y) {
  simd::Brick<R, R> const brick{{channels.size(), patch.sides[0].size(), patch.sides[1].size(), patch.sides[2].size()},
                                from.data,
                                {from.channel_pitch, from.frame_pitch, from.row_pitch, 1},
                                y.at(channels.begin, position_in(patch, 0)),
                                {y.channel_stride, y.frame_stride, y.row_stride}};
  return simd::copy_kernels<R>().write(brick, bias + channels.begin);
}

void Crew::run(char const* label, Index tasks, FunctionRef<void(Index, char*)> work) const {
  if (everyone) return host_for(label, tasks, [&](Index task, int worker) { work(task, scratch + worker * pitch); });
  for (Index task = 0; task < tasks; ++task) work(task, scratch);
}

Index lanes_of(Element operand) { return greater<Index>(1, simd::vector_bytes() / size_of(real_of(operand))); }

Host::Host(Element operand, Index scratch_limit)
    : real_bytes(size_of(real_of(operand))),
      lanes(lanes_of(operand)),
      workers(host_workers()),
      cache_bytes(static_cast<double>(level2_cache_bytes())),
      scratch_bytes(static_cast<double>(scratch_limit)) {}

template void read_samples(Job<float> const&, Index, Range, std::array<Samples, 3> const&, Planes<float> const&);
template void read_samples(Job<double> const&, Index, Range, std::array<Samples, 3> const&, Planes<double> const&);
template void read_samples(Job<bfloat16> const&, Index, Range, std::array<Samples, 3> const&, Planes<float> const&);
template bool write_results(Planes<float const> const&, Range, Patch const&, float const*, Block<float> const&);
template bool write_results(Planes<double const> const&, Range, Patch const&, double const*, Block<double> const&);

}  // namespace shardops::conv3d
