#include "shardops/ops/knn/device/train_set.hpp"

#include <fmt/format.h>

#include <limits>

#include "shardops/core/error.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/exec/team_reduce.hpp"

namespace shardops::knn {

using Items = Kokkos::RangePolicy<Space, Kokkos::IndexType<Index>>;

template <class R>
ErrorModel error_model(Problem const& problem) {
  using Limits = std::numeric_limits<R>;
  // Each term may lose a whole unit in the last place, as tensor cores truncate. In float64 the lengths and the final
  // score are no better than the GEMM.
  double const roundings = static_cast<double>(problem.features + 16) * (std::is_same_v<R, double> ? 2 : 1);
  return {problem.options.metric, std::expm1(roundings * Limits::epsilon()),
          std::sqrt(Limits::min() / Limits::epsilon()), std::ldexp(1.0, Limits::digits - 3), 0};
}

/// A thread moves 16 values of a row of `from`, so that both sides use whole cache lines.
template <class T>
void transpose(Space const& space, In<T, 2> from, Out<T, 2> to) {
  Index const height = 16;
  for_each(
      space, "shardops::knn::transpose", grid(ceil_div(side(to, 0), height), side(to, 1)),
      KOKKOS_LAMBDA(Index strip, Index j) {
        for (Index i = strip * height; i < lesser(side(to, 0), (strip + 1) * height); ++i) to(i, j) = from(j, i);
      });
}

/// The place of the first value whose size is not within `limit`, or no_row.
template <class T>
Index first_beyond(Space const& space, In<T, 1> values, Range places, Real<T> limit) {
  Index first = no_row;
  Kokkos::parallel_reduce(
      "shardops::knn::check", Items(space, places.begin, places.end),
      KOKKOS_LAMBDA(Index i, Index & least) {
        Real<T> const value = values(i);
        if (!(value <= limit && value >= -limit)) least = lesser(least, i);
      },
      Kokkos::Min<Index>(first));
  return first;
}

/// Each column's median over a sample of rows: outliers do not move it, and whole numbers stay whole.
template <class T>
void find_center(Space const& space, In<T, 2> rows, Out<Real<T>, 1> center) {
  Index const samples = lesser<Index>(side(rows, 0), 63);
  if (samples == 0) return zero_bytes(space, center.data(), side(center, 0) * Index{sizeof(Real<T>)});
  Index const step = side(rows, 0) / samples;
  for_each(
      space, "shardops::knn::center", grid(samples, side(center, 0)), KOKKOS_LAMBDA(Index i, Index j) {
        Index before = 0;
        for (Index other = 0; other < samples; ++other) {
          before += beats<Real<T>>(rows(other * step, j), other, rows(i * step, j), i) ? 1 : 0;
        }
        if (before == samples / 2) center(j) = rows(i * step, j);
      });
}

/// Brings the largest value near 1 without rounding, so that no cosine overflows or vanishes.
template <class T>
KOKKOS_FUNCTION void scale_by_power_of_two(Team const& team, Out<T, 2> const& rows, Index i) {
  Index const features = side(rows, 1);
  auto const largest =
      team_max<double>(team, {0, features}, [&](Index j) { return fabs(static_cast<double>(rows(i, j))); });
  int exponent = 0;
  frexp(largest, &exponent);
  double const factor = ldexp(1.0, -greater(exponent, -1000));
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, features),
                       [&](Index j) { rows(i, j) = static_cast<T>(static_cast<Real<T>>(rows(i, j) * factor)); });
  team.team_barrier();
}

struct RowSize {
  double squares = 0;
  bool whole = true;
};

/// A row is summed in these many interleaved parts whatever the size of the team, so that its bits are always the same.
constexpr int row_lanes = 32;

/// Scales the row for cosine, and measures it as the GEMM will see it.
template <class T>
KOKKOS_FUNCTION RowSize prepare_row(Team const& team, KnnMetric metric, Out<T, 2> const& rows, Index i,
                                    In<Real<T>, 1> const& center) {
  if (metric == KnnMetric::cosine) scale_by_power_of_two<T>(team, rows, i);
  Scratch<RowSize> const lanes(team.team_scratch(0), row_lanes);
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, row_lanes), [&](int lane) {
    RowSize size;
    for (Index j = lane; j < side(rows, 1); j += row_lanes) {
      Real<T> const given = rows(i, j);
      double const value = center.size() > 0 ? given - center(j) : given;
      size.squares += value * value;
      size.whole = size.whole && floor(static_cast<double>(given)) == given;
    }
    lanes(lane) = size;
  });
  team.team_barrier();
  RowSize size;
  for (int lane = 0; lane < row_lanes; ++lane)
    size = {size.squares + lanes(lane).squares, size.whole && lanes(lane).whole};
  return size;
}

/// A team for each row. `simd` leaves a row to one thread.
template <class Body>
void for_each_row(Space const& space, Kernel form, char const* label, Index rows, Body const& body) {
  for_each_team(space, label, rows, form == Kernel::team ? row_lanes : 1, scratch_bytes<RowSize>(row_lanes), body);
}

KOKKOS_INLINE_FUNCTION double row_term(ErrorModel const& model, double squares) {
  if (model.metric == KnnMetric::l2) return squares;
  if (model.metric == KnnMetric::cosine) return squares > 0 ? 1 / sqrt(squares) : 0;
  return greater(sqrt(squares), model.least_length);
}

template <class R>
KOKKOS_FUNCTION QueryTerms<R> query_terms(ErrorModel const& model, RowSize size) {
  double const term = row_term(model, size.squares);
  bool const zero = size.whole && size.squares == 0;
  if (model.metric == KnnMetric::cosine) {
    auto const error = static_cast<R>(zero ? 0 : model.relative);
    return {static_cast<R>(term), {0, -error}, {0, error}, size.squares};
  }
  if (model.metric == KnnMetric::inner_product) {
    bool const exact = zero || (size.whole && term * sqrt(model.whole_squares) < model.exact_below);
    auto const error = static_cast<R>(exact ? 0 : model.relative * term);
    return {1, {-error, 0}, {error, 0}, size.squares};
  }
  bool const exact = size.whole && term + model.whole_squares < model.exact_below;
  double const relative = exact ? 0 : model.relative;
  double const error = relative * (term + 8 * model.least_length * model.least_length);
  return {2,
          {static_cast<R>(-1 - relative), static_cast<R>(-term - error)},
          {static_cast<R>(-1 + relative), static_cast<R>(-term + error)},
          size.squares};
}

/// Returns ErrorModel::whole_squares for these rows.
template <class T>
double prepare_train(Space const& space, Kernel form, ErrorModel model, Out<T, 2> rows, In<Real<T>, 1> center,
                     Out<Real<T>, 1> terms) {
  Buffer<double> const result("shardops::knn::whole_squares", 1);
  auto const most = view_of(result);
  zero_bytes(space, most.data(), sizeof(double));
  for_each_row(
      space, form, "shardops::knn::prepare_train", side(rows, 0), KOKKOS_LAMBDA(Team const& team, Index i) {
        RowSize const size = prepare_row<T>(team, model.metric, rows, i, center);
        if (team.team_rank() > 0) return;
        terms(i) = static_cast<Real<T>>(row_term(model, size.squares));
        Kokkos::atomic_fetch_max(&most(0), size.whole ? size.squares : HUGE_VAL);
      });
  return to_host(space, most.data(), 1)[0];
}

template <class T>
void prepare_queries(Space const& space, Kernel form, ErrorModel model, Out<T, 2> rows, In<Real<T>, 1> center,
                     Out<QueryTerms<Real<T>>, 1> terms) {
  for_each_row(
      space, form, "shardops::knn::prepare_queries", side(rows, 0), KOKKOS_LAMBDA(Team const& team, Index i) {
        RowSize const size = prepare_row<T>(team, model.metric, rows, i, center);
        if (team.team_rank() == 0) terms(i) = query_terms<Real<T>>(model, size);
      });
}

template <class T>
TrainSet<T>::TrainSet(Space const& space, Problem const& problem, Kernel form, In<T, 2> train, In<Index, 1> labels,
                      Index first_id)
    : form_(form),
      model_(error_model<Real<T>>(problem)),
      rows_("shardops::knn::train", checked_product(problem.rows, problem.features)),
      terms_("shardops::knn::row_terms", problem.rows),
      center_("shardops::knn::center", problem.centered() ? problem.features : 0),
      labels_("shardops::knn::train_labels", problem.labelled ? problem.rows : 0) {
  auto const rows = view_of(rows_, problem.rows, problem.features);
  train_ = {problem.options.metric, problem.listed(), first_id,        rows,
            view_of(terms_),        view_of(center_), view_of(labels_)};

  Index const length = rows_per_launch(problem.features);
  if (problem.options.train_transposed) {
    transpose<T>(space, train, rows);
  } else {
    for_pieces(problem.rows, length, [&](Range part) {
      copy_bytes(space, rows_of(rows, part).data(), rows_of(train, part).data(),
                 part.size() * problem.features * Index{sizeof(T)});
      heartbeat();
    });
  }
  copy_bytes(space, labels_.data(), labels.data(), labels_.size() * Index{sizeof(Index)});
  require_scorable(space, "train", rows, first_id);
  find_center<T>(space, rows, view_of(center_));
  for_pieces(problem.rows, length, [&](Range part) {
    double const squares = prepare_train<T>(space, form_, model_, rows_of(rows, part), train_.center,
                                            Kokkos::subview(view_of(terms_), span(part)));
    model_.whole_squares = greater(model_.whole_squares, squares);
  });
  exclude_duplicates<T>(space, rows, train_.k, view_of(terms_));
  space.fence();
}

template <class T>
void TrainSet<T>::require_scorable(Space const& space, char const* key, In<T, 2> rows, Index first_row) const {
  using R = Real<T>;
  Index const features = side(rows, 1);
  R const most = std::numeric_limits<R>::max();
  R const limit = model_.metric == KnnMetric::cosine ? most : std::sqrt(most / static_cast<R>(256 * features));
  for_pieces(side(rows, 0), rows_per_launch(features), [&](Range part) {
    Index const place =
        first_beyond<T>(space, reshaped(rows, rows.size()), {part.begin * features, part.end * features}, limit);
    if (place == no_row) return heartbeat();
    Index const row = place / features;
    require_finite<T>(space, form_, key, rows_of(rows, {row, row + 1}), first_row + row);
    throw InputError(key, fmt::format("row {} of {} holds {:g}, but scores can overflow {} with values beyond {:.3g}: "
                                      "scale the data down",
                                      first_row + row, key, R{to_host(space, rows.data() + place, 1)[0]},
                                      name_of(element_of<R>()), limit));
  });
}

template <class T>
Queries<T> TrainSet<T>::prepare(Space const& space, Out<T, 2> queries, Out<QueryTerms<Real<T>>, 1> terms) const {
  prepare_queries<T>(space, form_, model_, queries, train_.center, terms);
  return {queries, terms};
}

template class TrainSet<float>;
template class TrainSet<double>;
template class TrainSet<bfloat16>;

}  // namespace shardops::knn
