#include "shardops/ops/knn/train_set.hpp"

#include <fmt/core.h>

#include <limits>

#include "shardops/core/error.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/exec/rows.hpp"
#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {

using Items = Kokkos::RangePolicy<Space, Kokkos::IndexType<Index>>;

template <class R>
ErrorModel error_model(Job const& job) {
  using Limits = std::numeric_limits<R>;
  // Each term may lose a whole unit in the last place, as tensor cores truncate. In float64 the lengths and the final
  // score are no better than the GEMM.
  double const roundings = static_cast<double>(job.features + 16) * (std::is_same_v<R, double> ? 2 : 1);
  return {job.options.metric, std::expm1(roundings * Limits::epsilon()), std::sqrt(Limits::min() / Limits::epsilon()),
          std::ldexp(1.0, Limits::digits - 3), 0};
}

/// Calls `launch` for runs of rows that are short enough for one kernel.
template <class Launch>
void for_row_runs(Index rows, Index features, Launch const& launch) {
  Index const length = rows_per_launch(features);
  for (Index run = 0; run * length < rows; ++run) {
    launch(piece({0, rows}, length, run));
    heartbeat();
  }
}

template <class T>
void transpose(Space const& space, Matrix<T const> from, Matrix<T> to) {
  constexpr Index side = 16;
  Index const across = ceil_div(to.columns, side);
  for_each(
      space, "shardops::knn::transpose", ceil_div(to.rows, side) * across * side * side, KOKKOS_LAMBDA(Index item) {
        Index const square = item / (side * side);
        Index const i = square / across * side + item / side % side;
        Index const j = square % across * side + item % side;
        if (i < to.rows && j < to.columns) to(i, j) = from(j, i);
      });
}

/// The place of the first value whose size is not within `limit`, or no_row.
template <class T>
Index first_beyond(Space const& space, T const* values, Range places, Real<T> limit) {
  Index first = no_row;
  Kokkos::parallel_reduce(
      "shardops::knn::check", Items(space, places.begin, places.end),
      KOKKOS_LAMBDA(Index i, Index & least) {
        Real<T> const value = values[i];
        if (!(value <= limit && value >= -limit)) least = lesser(least, i);
      },
      Kokkos::Min<Index>(first));
  return first;
}

/// Each column's median over a sample of rows: outliers do not move it, and whole numbers stay whole.
template <class T>
void find_center(Space const& space, Matrix<T const> rows, Real<T>* center) {
  Index const samples = lesser<Index>(rows.rows, 63);
  if (samples == 0) return zero_bytes(space, center, rows.columns * Index{sizeof(Real<T>)});
  Matrix<T const> const sample(rows.data, samples, rows.columns, rows.rows / samples * rows.stride);
  for_each(
      space, "shardops::knn::center", samples * rows.columns, KOKKOS_LAMBDA(Index item) {
        Index const i = item / sample.columns;
        Index const j = item % sample.columns;
        Index before = 0;
        for (Index other = 0; other < samples; ++other) {
          before += beats<Real<T>>(sample(other, j), other, sample(i, j), i) ? 1 : 0;
        }
        if (before == samples / 2) center[j] = sample(i, j);
      });
}

/// Brings the largest value near 1 without rounding, so that no cosine overflows or vanishes.
template <class T>
KOKKOS_FUNCTION void scale_by_power_of_two(Team const& team, T* row, Index features) {
  auto const largest =
      team_max<double>(team, {0, features}, [&](Index j) { return fabs(static_cast<double>(row[j])); });
  int exponent = 0;
  frexp(largest, &exponent);
  double const factor = ldexp(1.0, -greater(exponent, -1000));
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, features),
                       [&](Index j) { row[j] = static_cast<T>(static_cast<Real<T>>(row[j] * factor)); });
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
KOKKOS_FUNCTION RowSize prepare_row(Team const& team, KnnMetric metric, T* row, Real<T> const* center, Index features) {
  if (metric == KnnMetric::cosine) scale_by_power_of_two(team, row, features);
  Scratch<RowSize> const lanes(team.team_scratch(0), row_lanes);
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, row_lanes), [&](int lane) {
    RowSize size;
    for (Index j = lane; j < features; j += row_lanes) {
      Real<T> const given = row[j];
      double const value = center != nullptr ? given - center[j] : given;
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
void for_each_row(Space const& space, Kernel kernel, char const* label, Index rows, Body const& body) {
  for_each_team(space, label, rows, kernel == Kernel::team ? row_lanes : 1, scratch_bytes<RowSize>(row_lanes), body);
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
double prepare_train(Space const& space, Kernel kernel, ErrorModel model, Matrix<T> rows, Real<T> const* center,
                     Real<T>* terms) {
  Buffer<double> const result("shardops::knn::whole_squares", 1);
  double* const most = result.data();
  zero_bytes(space, most, sizeof(double));
  for_each_row(
      space, kernel, "shardops::knn::prepare_train", rows.rows, KOKKOS_LAMBDA(Team const& team, Index i) {
        RowSize const size = prepare_row(team, model.metric, rows.row(i), center, rows.columns);
        if (team.team_rank() > 0) return;
        terms[i] = static_cast<Real<T>>(row_term(model, size.squares));
        Kokkos::atomic_fetch_max(most, size.whole ? size.squares : HUGE_VAL);
      });
  return to_host(space, most, 1)[0];
}

template <class T>
void prepare_queries(Space const& space, Kernel kernel, ErrorModel model, Matrix<T> rows, Real<T> const* center,
                     QueryTerms<Real<T>>* terms) {
  for_each_row(
      space, kernel, "shardops::knn::prepare_queries", rows.rows, KOKKOS_LAMBDA(Team const& team, Index i) {
        RowSize const size = prepare_row(team, model.metric, rows.row(i), center, rows.columns);
        if (team.team_rank() == 0) terms[i] = query_terms<Real<T>>(model, size);
      });
}

template <class T>
TrainSet<T>::TrainSet(Job const& job, T const* train, Index const* labels, Index first_id)
    : kernel_(job.options.kernel),
      model_(error_model<Real<T>>(job)),
      rows_("shardops::knn::train", checked_product(job.rows, job.features)),
      terms_("shardops::knn::row_terms", job.rows),
      center_("shardops::knn::center", job.centered() ? job.features : 0),
      labels_("shardops::knn::train_labels", job.labelled ? job.rows : 0) {
  Space const space;
  Matrix<T> const rows(rows_.data(), job.rows, job.features);
  Real<T>* const center = job.centered() ? center_.data() : nullptr;
  shard_ = {job.options.metric,
            job.options.k,
            first_id,
            rows,
            terms_.data(),
            center,
            job.labelled ? labels_.data() : nullptr};

  if (job.options.train_transposed) {
    transpose<T>(space, {train, job.features, job.rows}, rows);
  } else {
    for_row_runs(job.rows, job.features, [&](Range run) {
      copy_bytes(space, rows.row(run.begin), train + run.begin * job.features,
                 run.size() * job.features * Index{sizeof(T)});
    });
  }
  copy_bytes(space, labels_.data(), labels, labels_.size() * Index{sizeof(Index)});
  require_scorable(space, "train", rows, first_id);
  if (center != nullptr) find_center<T>(space, rows, center);
  for_row_runs(job.rows, job.features, [&](Range run) {
    double const squares = prepare_train(space, kernel_, model_, rows.block(run), center, terms_.data() + run.begin);
    model_.whole_squares = greater(model_.whole_squares, squares);
  });
  strike_surplus_copies<T>(space, rows, job.options.k, terms_.data());
  space.fence();
}

template <class T>
void TrainSet<T>::require_scorable(Space const& space, char const* key, Matrix<T const> rows, Index first_row) const {
  using R = Real<T>;
  R const most = std::numeric_limits<R>::max();
  R const limit = model_.metric == KnnMetric::cosine ? most : std::sqrt(most / static_cast<R>(256 * rows.columns));
  for_row_runs(rows.rows, rows.columns, [&](Range run) {
    Index const place = first_beyond(space, rows.data, {run.begin * rows.columns, run.end * rows.columns}, limit);
    if (place == no_row) return;
    Index const row = place / rows.columns;
    require_finite<T>(space, kernel_, key, view_of(rows.block({row, row + 1})), first_row + row);
    throw InputError(key, fmt::format("row {} of {} holds {:g}, but scores can overflow {} with values beyond {:.3g}: "
                                      "scale the data down",
                                      first_row + row, key, R{to_host(space, rows.data + place, 1)[0]},
                                      name_of(element_of<R>()), limit));
  });
}

template <class T>
Queries<T> TrainSet<T>::prepare(Space const& space, Matrix<T> queries, QueryTerms<Real<T>>* terms) const {
  prepare_queries(space, kernel_, model_, queries, shard_.center, terms);
  return {queries, terms};
}

template class TrainSet<float>;
template class TrainSet<double>;
template class TrainSet<bfloat16>;

}  // namespace shardops::knn
