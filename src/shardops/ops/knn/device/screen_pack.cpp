#include <cmath>
#include <numeric>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/ops/knn/device/lanes.hpp"
#include "shardops/ops/knn/device/screen.hpp"

namespace shardops::knn {

using PackLanes = Lanes<32>;

/// The low part of a row's weight is stored times this, to keep it normal.
constexpr double low_shift = 256;

/// The power of two that brings a length just under 2^14.
KOKKOS_INLINE_FUNCTION double scale_for(double length) {
  int exponent = 0;
  frexp(length, &exponent);
  return ldexp(1.0, 14 - exponent);
}

/// Never subnormal: some matrix units flush those, and others align them with fewer bits.
KOKKOS_INLINE_FUNCTION float16 narrowed(double value) {
  return float16(fabs(value) < 0x1p-14 ? 0.0F : static_cast<float>(value));
}

/// The extra 1% covers this rounding, that of the lengths, and the sum's error on the error terms themselves.
KOKKOS_INLINE_FUNCTION float16 rounded_up(double value) { return narrowed(greater(1.01 * value, 0x1p-14)); }

KOKKOS_INLINE_FUNCTION double inverse_of(double length) { return length > 0 ? 1 / length : 0; }

/// One row of a packed matrix, as one of its lanes sees it.
struct PackedRow {
  Out<float16, 2> const& matrix;
  Index row;
  int features;
  int lane;
  /// Of the values, and of what rounding took from them.
  double length = 0;
  double residual = 0;

  template <class Term>
  KOKKOS_FUNCTION double sum(Term const& term) const {
    double part = 0;
    for (int j = lane; j < features; j += PackLanes::count) part += term(j);
    return PackLanes::sum(part);
  }

  template <class ValueAt>
  KOKKOS_FUNCTION void set_values(ValueAt const& value_at) {
    double lost = 0;
    length = sqrt(sum([&](int j) {
      double const value = value_at(j);
      float16 const narrow = narrowed(value);
      matrix(row, j) = narrow;
      lost += (value - narrow) * (value - narrow);
      return value * value;
    }));
    residual = sqrt(PackLanes::sum(lost));
  }

  KOKKOS_FUNCTION void set_tail(float16 const (&tail)[screen_tail]) const {
    if (lane > 0) return;
    Index const first = side(matrix, 1) - screen_tail;
    for (Index j = features; j < first; ++j) matrix(row, j) = float16{};
    for (int j = 0; j < screen_tail; ++j) matrix(row, first + j) = tail[j];
  }
};

/// Any centre gives right answers. This is the plan's if it has one, or else the mean of a sample.
template <class T>
void find_screen_center(Space const& space, TrainRows<T> const& train, ShuffledOrder order, Out<double, 1> center) {
  for_each(
      space, "shardops::knn::screen_center", grid(side(center, 0), Index{PackLanes::count}),
      KOKKOS_LAMBDA(Index j, Index lane) {
        double sum = 0;
        double count = 0;
        for (Index i = lane; i < lesser<Index>(order.count(), 256); i += PackLanes::count) {
          Index const row = order.place(i);
          double const term = train.terms(row);
          if (!(term >= 0)) continue;
          sum += static_cast<float>(train.rows(row, j)) * (train.metric == KnnMetric::cosine ? term : 1.0);
          count += 1;
        }
        double const mean = PackLanes::sum(sum) * inverse_of(PackLanes::sum(count));
        if (lane == 0) center(j) = train.center.size() > 0 ? train.center(j) : mean;
      });
}

/// No row is further from the centre.
template <class T>
double reach_of(Space const& space, TrainRows<T> const& train, double center_length) {
  if (train.metric == KnnMetric::cosine) return 1 + center_length;
  auto const terms = train.terms;
  float most = 0;
  Kokkos::parallel_reduce(
      "shardops::knn::screen_reach", Kokkos::RangePolicy<Space>(space, 0, side(terms, 0)),
      KOKKOS_LAMBDA(Index i, float& part) { part = greater(part, terms(i)); }, Kokkos::Max<float>(most));
  double const term = greater(most, 0.0F) + 0x1p-149;
  return (train.metric == KnnMetric::l2 ? std::sqrt(term) : term) + (train.center.size() > 0 ? 0 : center_length);
}

template <class T>
void pack_screen_rows(Space const& space, TrainRows<T> const& train, ShuffledOrder order, ScreenFrame const& frame,
                      Out<float16, 2> packed) {
  // A tensor core cuts off each term of a block of four or more, the running sum and the result, all below the last
  // place of the largest. That is under two units in that place for each term.
  double const summing = std::expm1(static_cast<double>(side(packed, 1)) * 0x1p-22);
  float16 const excluded(NAN);
  for_each(
      space, "shardops::knn::pack_rows", grid(side(packed, 0), Index{PackLanes::count}),
      KOKKOS_LAMBDA(Index place, Index lane) {
        PackedRow out{packed, place, static_cast<int>(side(train.rows, 1)), static_cast<int>(lane)};
        Index const row = place < order.count() ? order.place(place) : -1;
        if (row < 0 || !(train.terms(row) >= 0)) {
          out.set_values([](int /*j*/) { return 0.0; });
          return out.set_tail({excluded, {}, {}, {}, {}});
        }
        auto const given = [&](int j) -> double { return train.rows(row, j); };
        double const unit = frame.metric == KnnMetric::cosine
                                ? inverse_of(sqrt(out.sum([&](int j) { return given(j) * given(j); })))
                                : 1;
        auto const value = [&](int j) { return frame.scale * (unit * given(j) - frame.center(j)); };
        out.set_values(value);
        double const weight = frame.metric == KnnMetric::l2 ? -0x1p-14 * out.length * out.length : out.sum([&](int j) {
          return value(j) * frame.center(j);
        }) * inverse_of(frame.center_length);
        float16 const high = narrowed(weight);
        double const rest = low_shift * (weight - high);
        float16 const low = narrowed(rest);
        double const weight_error = fabs(rest - low) + summing * (fabs(low_shift * high) + fabs(1.0 * low));
        out.set_tail({high, low, rounded_up(out.residual + summing * (out.length + out.residual)),
                      rounded_up(out.length), rounded_up(weight_error)});
      });
}

template <class T>
void pack_screen_queries(Space const& space, ScreenFrame const& frame, In<T, 2> queries, Out<float16, 2> packed,
                         Out<ScreenQuery, 1> states) {
  // Covers all that float64 rounds, here and in the final score.
  double const slack = static_cast<double>(side(queries, 1) + 16) * 0x1p-48;
  double const reach = 0x1p14 / frame.scale;
  double const to_unit = inverse_of(frame.center_length);
  for_each(
      space, "shardops::knn::pack_queries", grid(side(queries, 0), Index{PackLanes::count}),
      KOKKOS_LAMBDA(Index query, Index lane) {
        PackedRow out{packed, query, static_cast<int>(side(queries, 1)), static_cast<int>(lane)};
        bool const l2 = frame.metric == KnnMetric::l2;
        auto const given = [&](int j) { return static_cast<float>(queries(query, j)) - (l2 ? frame.center(j) : 0); };
        double along = 0;
        double const norm = sqrt(out.sum([&](int j) {
          along += given(j) * frame.center(j);
          return given(j) * given(j);
        }));
        double const unit = frame.metric == KnnMetric::cosine ? inverse_of(norm) : 1;
        double const length = unit * norm;
        along = unit * PackLanes::sum(along);

        double const scale = scale_for(l2 ? greater(length, reach / 4) : length);
        double const wanted = l2 ? 0x1p13 * scale / frame.scale : scale * along * to_unit;
        bool const has_weight = fabs(wanted) >= 0x1p-14 * low_shift;
        float16 const weight = narrowed(has_weight ? wanted : 0);
        double const shift = l2 ? 0 : weight * to_unit;
        out.set_values([&](int j) { return scale * unit * given(j) - shift * frame.center(j); });
        out.set_tail({weight, narrowed(weight / low_shift), rounded_up(out.length + out.residual),
                      rounded_up(out.residual), rounded_up(fabs(weight / low_shift))});
        if (lane > 0) return;
        states(query) = {scale * frame.scale * bound_scale * (l2 ? 0.5 : 1),
                         l2 ? slack * (length + reach) * (length + reach) - length * length
                            : slack * length * (frame.center_length + reach) + along,
                         lowest_key, l2 && !has_weight ? 1 << 30 : 0};
      });
}

template <class T>
ScreenRows<T>::ScreenRows(Space const& space, TrainRows<T> const& train)
    : center_("shardops::knn::screen_center", side(train.rows, 1)),
      values_("shardops::knn::screen_rows", screen_rows(side(train.rows, 0)) * screen_depth(center_.size())),
      rows_(view_of(values_, screen_rows(side(train.rows, 0)), screen_depth(center_.size()))),
      order_(side(train.rows, 0)) {
  find_screen_center<T>(space, train, order_, view_of(center_));
  std::vector<double> const center = to_host(space, center_.data(), center_.size());
  double const length = std::sqrt(std::inner_product(center.begin(), center.end(), center.begin(), 0.0));
  frame_ = {train.metric, view_of(center_), length, scale_for(reach_of<T>(space, train, length))};
  pack_screen_rows<T>(space, train, order_, frame_, rows_);
}

template <class T>
void ScreenRows<T>::pack_queries(Space const& space, In<T, 2> queries, Out<float16, 2> packed,
                                 Out<ScreenQuery, 1> states) const {
  pack_screen_queries<T>(space, frame_, queries, packed, states);
}

template class ScreenRows<float>;
template class ScreenRows<bfloat16>;

}  // namespace shardops::knn
