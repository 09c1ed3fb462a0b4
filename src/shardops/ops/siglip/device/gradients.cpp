#include "shardops/ops/siglip/device/gradients.hpp"

#include "shardops/exec/team_reduce.hpp"

namespace shardops::siglip {

template <class R>
void add_rows(Space const& space, Out<R, 2> to, In<R, 2> from) {
  for_each_team(
      space, "shardops::siglip::add_gradient", grid(side(to, 0)), memory_is_host ? 1 : 128, 0,
      KOKKOS_LAMBDA(Team const& team, Index i) {
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, side(to, 1)), [&](Index j) { to(i, j) += from(i, j); });
      });
}

template <class T>
double largest_magnitude(Space const& space, In<T, 2> rows) {
  using R = Real<T>;
  auto const values = reshaped(rows, rows.size());
  R largest = 0;
  for (Index first = 0; first < side(values, 0); first += detail::items_per_launch) {
    R found = 0;
    Kokkos::parallel_reduce(
        "shardops::siglip::largest",
        Kokkos::RangePolicy<Space, Kokkos::IndexType<Index>>(space, 0,
                                                             lesser(detail::items_per_launch, side(values, 0) - first)),
        KOKKOS_LAMBDA(Index i, R & most) { most = greater<R>(most, fabs(static_cast<R>(values(first + i)))); },
        Kokkos::Max<R>(found));
    largest = greater(largest, found);
    heartbeat();
  }
  return largest;
}

template <class T>
void scale_rows(Space const& space, In<T, 2> rows, double factor, Out<T, 2> scaled) {
  for_each(
      space, "shardops::siglip::scale", grid_of(rows),
      KOKKOS_LAMBDA(Index i, Index j) { scaled(i, j) = static_cast<T>(static_cast<Real<T>>(rows(i, j)) * factor); });
}

/// One row of image or text, as it enters the dot products: in float64, and with `normalize` of unit length.
template <class T>
struct ExactRow {
  KOKKOS_FUNCTION ExactRow(Team const& team, In<T, 2> const& all, Index row, bool unit)
      : rows(all), i(row), normalize(unit) {
    if (!normalize) return;
    auto const squares = [&] {
      return team_sum<double>(team, {0, side(rows, 1)}, [&](Index j) { return scaled(j) * scaled(j); });
    };
    double const unscaled = squares();
    factor = safe_factor(unscaled);
    length = sqrt(factor == 1 ? unscaled : squares());
  }

  KOKKOS_FUNCTION double scaled(Index j) const { return static_cast<Real<T>>(rows(i, j)) * factor; }
  KOKKOS_FUNCTION double operator()(Index j) const { return normalize && length > 0 ? scaled(j) / length : scaled(j); }

  In<T, 2> const& rows;
  Index i;
  bool normalize;
  double factor = 1;
  /// Of the row times `factor`.
  double length = 1;
};

/// `match` is the matching row, which was multiplied by `match_factor`, and `grad_logit` that of their pair.
template <class T>
KOKKOS_FUNCTION void finish_row(Team const& team, ExactRow<T> const& row, ExactRow<T> const& match, double grad_logit,
                                Backward const& backward, double match_factor, In<Real<T>, 1> const& scales,
                                Out<Real<T>, 2> const& gradient) {
  Index const i = row.i;
  Index const features = side(gradient, 1);
  double const unscale = scales.size() > 0 && scales(i) > 0 ? 1.0 / scales(i) : 1;
  auto const sum = [&](Index j) { return gradient(i, j) * unscale + grad_logit * match(j); };
  // Normalising forgets a row's length, so its gradient loses its part along the row.
  double const along =
      row.normalize ? team_sum<double>(team, {0, features}, [&](Index j) { return sum(j) * row(j); }) : 0;

  // scale / (N length) may overflow or vanish where the gradient does not, so its power of two comes in halves.
  int of_scale = 0;
  int of_rest = 0;
  double const rest = row.length > 0 ? frexp(backward.logits.scale, &of_scale) / backward.count / row.length : 0;
  double const fraction = frexp(rest, &of_rest);
  int const exponent = lesser(of_scale + of_rest + ilogb(row.factor / match_factor), 2040);
  double const half = ldexp(1.0, exponent / 2);
  double const other_half = ldexp(1.0, exponent - exponent / 2);
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, features), [&](Index j) {
    gradient(i, j) = static_cast<Real<T>>((sum(j) - along * row(j)) * fraction * half * other_half);
  });
}

/// A matching pair outweighs the others, and where its rows are nearly parallel normalising cancels most of it.
template <class T>
void finish_gradients(Space const& space, Kernel form, Pairs<T> const& own, Backward const& backward) {
  double const scale = backward.logits.scale / backward.image_factor / backward.text_factor;
  for_each_team(
      space, "shardops::siglip::finish_gradients", grid(own.images()), form == Kernel::team ? 64 : 1, 0,
      KOKKOS_LAMBDA(Team const& team, Index i) {
        ExactRow<T> const image(team, own.image, i, backward.normalize);
        ExactRow<T> const text(team, own.text, i, backward.normalize);
        auto const dot = team_sum<double>(team, {0, side(own.image, 1)}, [&](Index j) { return image(j) * text(j); });
        double const grad_logit = pair_term(scale * dot + backward.logits.bias, true).grad_logit;
        finish_row(team, image, text, grad_logit, backward, backward.text_factor, own.image_scales, own.grad_image);
        finish_row(team, text, image, grad_logit, backward, backward.image_factor, own.text_scales, own.grad_text);
      });
}

template void add_rows<float>(Space const&, Out<float, 2>, In<float, 2>);
template void add_rows<double>(Space const&, Out<double, 2>, In<double, 2>);
template double largest_magnitude<float>(Space const&, In<float, 2>);
template double largest_magnitude<double>(Space const&, In<double, 2>);
template double largest_magnitude<bfloat16>(Space const&, In<bfloat16, 2>);
template void scale_rows<float>(Space const&, In<float, 2>, double, Out<float, 2>);
template void scale_rows<double>(Space const&, In<double, 2>, double, Out<double, 2>);
template void scale_rows<bfloat16>(Space const&, In<bfloat16, 2>, double, Out<bfloat16, 2>);
template void finish_gradients(Space const&, Kernel, Pairs<float> const&, Backward const&);
template void finish_gradients(Space const&, Kernel, Pairs<double> const&, Backward const&);
template void finish_gradients(Space const&, Kernel, Pairs<bfloat16> const&, Backward const&);

}  // namespace shardops::siglip
