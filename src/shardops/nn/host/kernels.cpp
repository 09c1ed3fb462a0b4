#include <algorithm>

#include "shardops/exec/host.hpp"
#include "shardops/nn/kernels.hpp"
#include "shardops/ops/tiled/host/rows_simd.hpp"

namespace shardops::run::layers {
namespace {

constexpr Index values_per_task = Index{1} << 15;

/// Calls `visit` for runs of `count` items, each of `size` values.
void for_each_run(char const* label, Index count, Index size, FunctionRef<void(Range)> visit) {
  Index const per_task = greater<Index>(1, values_per_task / size);
  host_for(label, ceil_div(count, per_task), [&](Index task, int /*worker*/) {
    visit({task * per_task, lesser(count, (task + 1) * per_task)});
  });
}

template <class T>
void widen(Space const& /*space*/, T const* x, Index count, Real<T>* y) {
  for_each_run("shardops::layers::widen", count, 1,
               [&](Range run) { std::copy_n(x + run.begin, run.size(), y + run.begin); });
}

template <class T>
void narrow(Space const& /*space*/, Real<T> const* x, Index count, T* y) {
  auto const store = simd::tiled_row_kernels<Real<T>>().store;
  for_each_run("shardops::layers::narrow", count, 1,
               [&](Range run) { store(x + run.begin, run.size(), element_of<T>(), y, run.begin); });
}

template <class T>
void group_norm(Space const& /*space*/, GroupNorm<T> const& job) {
  auto const kernels = simd::layer_kernels<Real<T>>();
  NormSizes const& sizes = job.sizes;
  Index const chunk = lesser(NormSizes::chunk, sizes.group_size());
  for_each_run("shardops::layers::moments", sizes.groups * sizes.chunks, chunk, [&](Range run) {
    for (Index i = run.begin; i < run.end; ++i) {
      Range const values = sizes.values_of(i);
      job.of_chunks()[i] = kernels.moments(job.x + values.begin, values.size());
    }
  });
  for_each_run("shardops::layers::merge_moments", sizes.groups, sizes.chunks, [&](Range run) {
    for (Index group = run.begin; group < run.end; ++group) {
      simd::Moments& merged = job.scratch[group] = {};
      Index const first = group * sizes.chunks;
      for (Index i = first; i < first + sizes.chunks; ++i) merged.mean += job.mean_term(i);
      for (Index i = first; i < first + sizes.chunks; ++i) merged.squares += job.squares_term(i, merged.mean);
    }
  });
  for_each_run("shardops::layers::normalize", sizes.groups * sizes.group_size(), 1, [&](Range run) {
    for (Index plane = run.begin / sizes.plane; plane * sizes.plane < run.end; ++plane) {
      Range const part = intersect(run, {plane * sizes.plane, (plane + 1) * sizes.plane});
      auto const [mean, scale, shift] = job.affine(plane);
      kernels.affine(job.x + part.begin, part.size(), mean, scale, shift, job.then_silu, job.y + part.begin);
    }
  });
}

template <class R>
void silu(Space const& /*space*/, R const* x, Index count, R* y) {
  auto const affine = simd::layer_kernels<R>().affine;
  for_each_run("shardops::layers::silu", count, 1,
               [&](Range run) { affine(x + run.begin, run.size(), 0, 1, 0, true, y + run.begin); });
}

template <class R>
void upsample(Space const& /*space*/, Upsample<R> const& job) {
  auto const repeat = simd::layer_kernels<R>().repeat;
  Index const row = job.width * job.along_w;
  Index const frame = job.height * job.along_h * row;
  for_each_run("shardops::layers::upsample", job.frames * job.along_t, frame, [&](Range run) {
    for (Index t = run.begin; t < run.end; ++t) {
      R const* const source = job.x + t / job.along_t * job.height * job.width;
      for (Index h = 0; h < job.height; ++h) {
        for (Index copy = 0; copy < job.along_h; ++copy) {
          repeat(source + h * job.width, job.width, job.along_w, job.y + t * frame + (h * job.along_h + copy) * row);
        }
      }
    }
  });
}

template <class R>
void add(Space const& /*space*/, R const* a, R const* b, Index count, R* y) {
  auto const sum = simd::layer_kernels<R>().add;
  for_each_run("shardops::layers::add", count, 1,
               [&](Range run) { sum(a + run.begin, b + run.begin, run.size(), y + run.begin); });
}

}  // namespace

template <class T>
Kernels<T> host_kernels() {
  return {widen<T>, narrow<T>, group_norm<T>, silu<Real<T>>, upsample<Real<T>>, add<Real<T>>};
}

template Kernels<float> host_kernels();
template Kernels<double> host_kernels();
template Kernels<bfloat16> host_kernels();

}  // namespace shardops::run::layers
