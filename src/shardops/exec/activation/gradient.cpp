#include "shardops/exec/activation/gradient.hpp"

#include <algorithm>

#include "shardops/exec/activation/activation_simd.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/exec/team_reduce.hpp"

namespace shardops {

/// The derivative at x, times `gradient`. Where a relu is off, even a NaN is stopped, as in PyTorch.
template <class R>
KOKKOS_INLINE_FUNCTION R through_activation(Activation activation, R x, R gradient) {
  if (activation == Activation::relu) return x <= 0 ? 0 : gradient;
  if (activation == Activation::gelu) {
    R const density = R(0.39894228040143267794) * std::exp(-x * x / 2);
    return gradient * (std::erfc(x * R(-0.70710678118654752440)) / 2 + x * density);
  }
  R const share = 1 / (1 + std::exp(-x));
  return gradient * share * (1 + x * (1 - share));
}

template <class R>
void activate_values(Space const& space, Kernel form, Activation activation, Out<R, 1> values) {
  if (activation == Activation::none) return;
  if (form == Kernel::team) {
    return for_each(
        space, "shardops::activation", grid_of(values),
        KOKKOS_LAMBDA(Index i) { values(i) = activated(activation, values(i)); });
  }
  constexpr Index piece = Index{1} << 15;
  host_for("shardops::activation", ceil_div(side(values, 0), piece), [&](Index task, int /*worker*/) {
    simd::activate(activation, &values(task * piece), lesser(piece, side(values, 0) - task * piece));
  });
}

/// Calls `use(first, count, values)` with pieces of a row of the gradient before the activation.
template <class T, class Use>
void for_each_piece_of_row(Activation activation, Real<T> const* before, T const* grad_y, Index width, Use const& use) {
  using R = Real<T>;
  if (activation == Activation::none) return use(0, width, grad_y);
  constexpr Index piece = 512;
  R values[piece];
  for (Index first = 0; first < width; first += piece) {
    Index const count = lesser(piece, width - first);
    std::copy_n(before + first, count, values);
    simd::differentiate(activation, values, count);
    for (Index i = 0; i < count; ++i) {
      R const product = values[i] * static_cast<R>(grad_y[first + i]);
      values[i] = values[i] == 0 ? R{0} : product;
    }
    use(first, count, &values[0]);
  }
}

template <class T>
void undo_activation(Space const& space, Kernel form, Activation activation, Strided<Real<T> const, 5> before,
                     Strided<T const, 5> grad_y, Strided<T, 5> to) {
  using R = Real<T>;
  if (form == Kernel::team) {
    return for_each(
        space, "shardops::undo_activation", grid_of(to), KOKKOS_LAMBDA(Index b, Index c, Index t, Index h, Index w) {
          T const gradient = grad_y(b, c, t, h, w);
          to(b, c, t, h, w) = activation == Activation::none
                                  ? gradient
                                  : static_cast<T>(through_activation<R>(activation, before(b, c, t, h, w), gradient));
        });
  }
  if (to.size() == 0) return;
  auto const planes = grid(side(to, 0), side(to, 1), side(to, 2));
  host_for("shardops::undo_activation", planes.size(), [&](Index task, int /*worker*/) {
    planes.visit(task, [&](Index b, Index c, Index t) {
      for (Index h = 0; h < side(to, 3); ++h) {
        T* const row = &to(b, c, t, h, 0);
        for_each_piece_of_row(activation, activation == Activation::none ? nullptr : &before(b, c, t, h, 0),
                              &grad_y(b, c, t, h, 0), side(to, 4), [&](Index first, Index count, auto const* values) {
                                for (Index i = 0; i < count; ++i) row[first + i] = static_cast<T>(values[i]);
                              });
      }
    });
  });
}

template <class T>
double sum_of_row(T const* row, Index count) {
  constexpr Index lanes = 8;
  double sums[lanes] = {};
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
    for (Index lane = 0; lane < lanes; ++lane) sums[lane] += static_cast<Real<T>>(row[i + lane]);
  }
  for (; i < count; ++i) sums[0] += static_cast<Real<T>>(row[i]);
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

template <class T>
void ChannelSums<T>::clear(Space const& space) const {
  zero_bytes(space, parts_.data(), parts_.size() * Index{sizeof(double)});
}

template <class T>
void ChannelSums<T>::add(Space const& space, Kernel form, Activation activation, Strided<Real<T> const, 5> before,
                         Strided<T const, 5> values) const {
  if (values.size() == 0) return;
  Out<double, 2> const parts = view_of(parts_, side(values, 1), parts_per_channel);
  Index const frames = side(values, 2), height = side(values, 3), width = side(values, 4);
  Index const rows = side(values, 0) * frames * height;
  if (form == Kernel::simd) {
    return host_for("shardops::channel_sums", parts_.size(), [&](Index task, int /*worker*/) {
      Index const channel = task / parts_per_channel, part = task % parts_per_channel;
      Range const own = even_part(rows, parts_per_channel, part);
      double sum = 0;
      for (Index i = own.begin; i < own.end; ++i) {
        Index const b = i / height / frames, t = i / height % frames, h = i % height;
        for_each_piece_of_row(activation, activation == Activation::none ? nullptr : &before(b, channel, t, h, 0),
                              &values(b, channel, t, h, 0), width,
                              [&](Index /*first*/, Index count, auto const* row) { sum += sum_of_row(row, count); });
      }
      parts(channel, part) += sum;
    });
  }
  for_each_team(
      space, "shardops::channel_sums", grid_of(parts), 256, 0,
      KOKKOS_LAMBDA(Team const& team, Index channel, Index part) {
        double const sum = team_sum<double>(team, even_part(rows * width, side(parts, 1), part), [&](Index i) {
          Index const row = i / width, frame = row / height, b = frame / frames;
          Index const t = frame - b * frames, h = row - frame * height, w = i - row * width;
          Real<T> const value = values(b, channel, t, h, w);
          return activation == Activation::none ? value
                                                : through_activation(activation, before(b, channel, t, h, w), value);
        });
        if (team.team_rank() == 0) parts(channel, part) += sum;
      });
}

template <class T>
void ChannelSums<T>::store(Space const& space, Out<Real<T>, 1> sums) const {
  In<double, 2> const parts = view_of(parts_, side(sums, 0), parts_per_channel);
  for_each(
      space, "shardops::channel_sums::store", grid_of(sums), KOKKOS_LAMBDA(Index channel) {
        double sum = 0;
        for (Index part = 0; part < side(parts, 1); ++part) sum += parts(channel, part);
        sums(channel) = static_cast<Real<T>>(sum);
      });
}

template void activate_values<float>(Space const&, Kernel, Activation, Out<float, 1>);
template void activate_values<double>(Space const&, Kernel, Activation, Out<double, 1>);
template void undo_activation<float>(Space const&, Kernel, Activation, Strided<float const, 5>, Strided<float const, 5>,
                                     Strided<float, 5>);
template void undo_activation<double>(Space const&, Kernel, Activation, Strided<double const, 5>,
                                      Strided<double const, 5>, Strided<double, 5>);
template void undo_activation<bfloat16>(Space const&, Kernel, Activation, Strided<float const, 5>,
                                        Strided<bfloat16 const, 5>, Strided<bfloat16, 5>);
template class ChannelSums<float>;
template class ChannelSums<double>;
template class ChannelSums<bfloat16>;

}  // namespace shardops
