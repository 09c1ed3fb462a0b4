#include "shardops/nn/kernels.hpp"

#include <algorithm>

#include "shardops/exec/host.hpp"
#include "shardops/ops/tiled/host/rows_simd.hpp"

namespace shardops::nn {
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
void host_widen(Space const& /*space*/, In<T, 1> x, Out<Real<T>, 1> y) {
  auto const copy = [&](Range run) { std::copy_n(&x(run.begin), run.size(), &y(run.begin)); };
  for_each_run("shardops::layers::widen", side(x, 0), 1, copy);
}

template <class T>
void host_narrow(Space const& /*space*/, In<Real<T>, 1> x, Out<T, 1> y) {
  auto const store = simd::tiled_row_kernels<Real<T>>().store;
  for_each_run("shardops::layers::narrow", side(x, 0), 1,
               [&](Range run) { store(&x(run.begin), run.size(), element_of<T>(), &y(run.begin)); });
}

template <class T>
void host_group_norm(Space const& /*space*/, NormOperands<T> const& norm) {
  auto const kernels = simd::layer_kernels<Real<T>>();
  Index const groups = side(norm.x, 0);
  Index const chunks = norm.chunks();
  auto const values = reshaped(norm.x, groups, norm.group_size());
  auto const sum_chunk = [&](Index group, Index chunk, double unit) {
    Range const part = norm.values_of(chunk);
    norm.moments(group, chunk) = kernels.moments(&values(group, part.begin), part.size(), static_cast<Real<T>>(unit));
  };
  auto const merge = [&](Index group) {
    double offset = 0;
    double squares = 0;
    for (Index chunk = 0; chunk < chunks; ++chunk) offset += norm.offset_term(group, chunk);
    for (Index chunk = 0; chunk < chunks; ++chunk) squares += norm.squares_term(group, chunk, offset);
    return norm.moments(group, chunks) = norm.merged(group, offset, squares);
  };
  for_each_run("shardops::layers::moments", groups * chunks, norm.values_of(0).size(), [&](Range run) {
    for (Index i = run.begin; i < run.end; ++i) sum_chunk(i / chunks, i % chunks, 1);
  });
  for_each_run("shardops::layers::merge_moments", groups, chunks, [&](Range run) {
    for (Index group = run.begin; group < run.end; ++group) {
      double const unit = norm.better_unit(merge(group));
      if (unit == 1) continue;
      for (Index chunk = 0; chunk < chunks; ++chunk) sum_chunk(group, chunk, unit);
      merge(group);
    }
  });
  Index const samples = side(norm.x, 2);
  for_each_run("shardops::layers::normalize", groups * norm.group_size(), 1, [&](Range run) {
    for (Index plane = run.begin / samples; plane * samples < run.end; ++plane) {
      Range const part = intersect(run, {plane * samples, (plane + 1) * samples});
      auto const map = norm.affine(plane / side(norm.x, 1), plane % side(norm.x, 1));
      kernels.affine(norm.x.data() + part.begin, part.size(), map, norm.then_silu, norm.y.data() + part.begin);
    }
  });
}

template <class R>
void host_silu(Space const& /*space*/, In<R, 1> x, Out<R, 1> y) {
  auto const affine = simd::layer_kernels<R>().affine;
  for_each_run("shardops::layers::silu", side(x, 0), 1,
               [&](Range run) { affine(&x(run.begin), run.size(), {}, true, &y(run.begin)); });
}

template <class R>
void host_upsample(Space const& /*space*/, In<R, 3> x, std::array<Index, 3> const& factor, Out<R, 3> y) {
  auto const repeat = simd::layer_kernels<R>().repeat;
  for_each_run("shardops::layers::upsample", side(y, 0), side(y, 1) * side(y, 2), [&](Range run) {
    for (Index t = run.begin; t < run.end; ++t) {
      Index const frame = t / factor[0];
      for (Index h = 0; h < side(x, 1); ++h) {
        for (Index copy = 0; copy < factor[1]; ++copy) {
          repeat(&x(frame, h, 0), side(x, 2), factor[2], &y(t, h * factor[1] + copy, 0));
        }
      }
    }
  });
}

template <class R>
void host_add(Space const& /*space*/, In<R, 1> a, In<R, 1> b, Out<R, 1> y) {
  auto const add = simd::layer_kernels<R>().add;
  for_each_run("shardops::layers::add", side(y, 0), 1,
               [&](Range run) { add(&a(run.begin), &b(run.begin), run.size(), &y(run.begin)); });
}

}  // namespace

template <class T>
Kernels<T> host_kernels() {
  using R = Real<T>;
  return {host_widen<T>, host_narrow<T>, host_group_norm<T>, host_silu<R>, host_upsample<R>, host_add<R>};
}

template Kernels<float> host_kernels();
template Kernels<double> host_kernels();
template Kernels<bfloat16> host_kernels();

}  // namespace shardops::nn
