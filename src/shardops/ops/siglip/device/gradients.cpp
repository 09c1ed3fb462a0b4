#include "shardops/ops/siglip/device/gradients.hpp"

#include <limits>

#include "shardops/exec/octets.hpp"
#include "shardops/exec/team_reduce.hpp"

namespace shardops::siglip {

template <class R>
void add_rows(Space const& space, Out<R, 2> to, In<R, 2> from, R weight) {
  for_each_row(
      space, "shardops::siglip::add_gradient", side(to, 0), side(to, 1), KOKKOS_LAMBDA(Team const& lanes, Index i) {
        for_each_octet(lanes, side(to, 1), [&](Index j) {
          Octet<R> sums = load_octet(to, i, j);
          Octet<R> const terms = load_octet(from, i, j);
          for (int k = 0; k < octet; ++k) sums[k] += weight * terms[k];
          store_octet(to, i, j, sums);
        });
      });
}

/// `image` and `text` are one row each, and `found` is [2, teams].
template <class T>
void find_magnitudes(Space const& space, In<T, 2> image, In<T, 2> text, Out<Real<T>, 2> found) {
  using R = Real<T>;
  constexpr R infinity = std::numeric_limits<R>::infinity();
  Index const octets = ceil_div(side(image, 1), octet);
  Index const share = ceil_div(octets, side(found, 1));
  for_each_team(
      space, "shardops::siglip::largest", grid_of(found), 256, 0,
      KOKKOS_LAMBDA(Team const& team, Index which, Index part) {
        In<T, 2> const values = which == 0 ? image : text;
        R const largest = team_max<R>(team, intersect({part * share, (part + 1) * share}, {0, octets}), [&](Index n) {
          Octet<T> const loaded = load_octet(values, 0, n * octet);
          R most = 0;
          for (int k = 0; k < octet; ++k) {
            R const size = fabs(static_cast<R>(loaded[k]));
            most = greater<R>(most, lesser<R>(infinity, size));
          }
          return most;
        });
        if (team.team_rank() == 0) found(which, part) = largest;
      });
}

template <class T>
void MagnitudeSearch<T>::start(Space const& space, In<T, 2> image, In<T, 2> text) {
  teams_ = lesser<Index>(ceil_div(static_cast<Index>(image.size()), 4096), most_teams);
  if (teams_ == 0) return;
  find_magnitudes<T>(space, reshaped(image, 1, image.size()), reshaped(text, 1, text.size()),
                     view_of(found_, 2, teams_));
}

template <class T>
Magnitudes MagnitudeSearch<T>::result() const {
  Magnitudes largest{0, 0};
  for (Index part = 0; part < teams_; ++part) {
    largest.image = greater<double>(largest.image, found_.data()[part]);
    largest.text = greater<double>(largest.text, found_.data()[teams_ + part]);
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
  KOKKOS_FORCEINLINE_FUNCTION ExactRow(Team const& lanes, In<T, 2> const& all, Index row, bool unit)
      : rows(all), i(row), normalize(unit) {
    if (!normalize) return;
    double const unscaled = squares_of_row<T>(lanes, rows, i, 1);
    if (sizeof(T) == 8) factor = safe_factor(unscaled);
    double const length = sqrt(factor == 1 ? unscaled : squares_of_row<T>(lanes, rows, i, factor));
    inverse = length > 0 ? 1 / length : 0;
  }

  KOKKOS_FORCEINLINE_FUNCTION Octet<double> operator()(Index j) const {
    return widened_octet(widened_octet(load_octet(rows, i, j), factor), inverse);
  }

  In<T, 2> const& rows;
  Index i;
  bool normalize;
  double factor = 1;
  /// One over the length of the row times `factor`; 0 for a zero row.
  double inverse = 1;
};

/// `match` is the matching row, which was multiplied by `match_factor`, and `grad_logit` that of their pair.
template <class T>
KOKKOS_FORCEINLINE_FUNCTION void finish_row(Team const& lanes, ExactRow<T> const& row, ExactRow<T> const& match,
                                            double grad_logit, Backward const& backward, double match_factor,
                                            In<Real<T>, 1> const& scales, Out<Real<T>, 2> const& gradient,
                                            Out<int, 1> const& overflowed) {
  using R = Real<T>;
  Index const i = row.i;
  Index const features = side(gradient, 1);
  double const unscale = scales.size() > 0 && scales(i) > 0 ? 1.0 / scales(i) : 1;
  auto const sums_at = [&](Index j) {
    Octet<double> sums = widened_octet(load_octet(gradient, i, j), unscale);
    Octet<double> const other = match(j);
    for (int k = 0; k < octet; ++k) sums[k] += grad_logit * other[k];
    return sums;
  };
  // Normalising forgets a row's length, so its gradient loses its part along the row.
  auto const part_along = [&](Index j) { return dot_of_octets<double>(sums_at(j), row(j)); };
  double const along = row.normalize ? sum_of_octets(lanes, features, part_along) : 0;

  // scale / (N length) may overflow or vanish where the gradient does not, so its power of two comes in halves.
  int of_scale = 0;
  int of_rest = 0;
  double const rest = frexp(backward.logits.scale, &of_scale) / backward.count * row.inverse;
  double const fraction = frexp(rest, &of_rest);
  int const exponent = lesser(of_scale + of_rest + ilogb(row.factor) - ilogb(match_factor), 2040);
  double const half = ldexp(1.0, exponent / 2);
  double const other_half = ldexp(1.0, exponent - exponent / 2);
  for_each_octet(lanes, features, [&](Index j) {
    Octet<double> const sums = sums_at(j);
    Octet<double> const own = row.normalize ? row(j) : Octet<double>{};
    Octet<R> result;
    R zero = 0;
    for (int k = 0; k < octet; ++k) {
      result[k] = static_cast<R>((sums[k] - along * own[k]) * fraction * half * other_half);
      zero += 0 * result[k];
    }
    store_octet(gradient, i, j, result);
    if (zero != 0) overflowed(0) = 1;
  });
}

/// A matching pair outweighs the others, and where its rows are nearly parallel normalising cancels most of it.
template <class T>
void finish_gradients(Space const& space, Pairs<T> const& own, Backward const& backward, Out<int, 1> overflowed) {
  double const scale = backward.logits.scale / backward.image_factor / backward.text_factor;
  Index const features = side(own.image, 1);
  for_each_row(
      space, "shardops::siglip::finish_gradients", own.images(), features, KOKKOS_LAMBDA(Team const& lanes, Index i) {
        ExactRow<T> const image(lanes, own.image, i, backward.normalize);
        ExactRow<T> const text(lanes, own.text, i, backward.normalize);
        double const dot =
            sum_of_octets(lanes, features, [&](Index j) { return dot_of_octets<double>(image(j), text(j)); });
        double const grad_logit = pair_term(scale * dot + backward.logits.bias, true).grad_logit;
        finish_row(lanes, image, text, grad_logit, backward, backward.text_factor, own.image_scales, own.grad_image,
                   overflowed);
        finish_row(lanes, text, image, grad_logit * backward.text_weight, backward, backward.image_factor,
                   own.text_scales, own.grad_text, overflowed);
      });
}

template void add_rows<float>(Space const&, Out<float, 2>, In<float, 2>, float);
template void add_rows<double>(Space const&, Out<double, 2>, In<double, 2>, double);
template class MagnitudeSearch<float>;
template class MagnitudeSearch<double>;
template class MagnitudeSearch<bfloat16>;
template void scale_rows<float>(Space const&, In<float, 2>, double, Out<float, 2>);
template void scale_rows<double>(Space const&, In<double, 2>, double, Out<double, 2>);
template void scale_rows<bfloat16>(Space const&, In<bfloat16, 2>, double, Out<bfloat16, 2>);
template void finish_gradients(Space const&, Pairs<float> const&, Backward const&, Out<int, 1>);
template void finish_gradients(Space const&, Pairs<double> const&, Backward const&, Out<int, 1>);
template void finish_gradients(Space const&, Pairs<bfloat16> const&, Backward const&, Out<int, 1>);

}  // namespace shardops::siglip
