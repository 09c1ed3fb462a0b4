#pragma once

// The float16 screen. Rows and queries are packed so that their product is an upper bound on a rising function of their
// score. docs/knn.md derives it.

#include "shardops/core/float16.hpp"
#include "shardops/ops/knn/kernel.hpp"
#include "shardops/ops/knn/plan/screen_sizes.hpp"

namespace shardops::knn {

/// A packed product times this, rounded to float16, is a pair's bound.
constexpr float bound_scale = 0x1p-14F;

/// Keys are 16-bit numbers in the order of the bounds. This is that of minus infinity.
constexpr int lowest_key = 0x3ff;

KOKKOS_INLINE_FUNCTION int key_of(float16 bound) { return bound.bits ^ (bound.bits >= 0x8000 ? 0xffff : 0x8000); }

KOKKOS_INLINE_FUNCTION float bound_of(int key) {
  float16 bound{};
  bound.bits = static_cast<std::uint16_t>(key ^ (key >= 0x8000 ? 0x8000 : 0xffff));
  return bound;
}

/// No number of at least `value` gets a lower key, whichever way it is rounded.
KOKKOS_INLINE_FUNCTION int key_below(double value) {
  int const key = key_of(float16(static_cast<float>(clamped(value, -1e5, 1e5))));
  return key > lowest_key ? key - 1 : key;
}

struct alignas(32) ScreenQuery {
  /// A pair's bound, before it is rounded, is at least gain * (score - offset).
  double gain;
  double offset;
  /// The rows whose keys reach this are the candidates.
  int threshold;
  /// How many did. It may be more than there is room for.
  int count;

  /// Every row whose final score is `score` or more has at least this key.
  KOKKOS_FUNCTION int least_key(double score) const {
    return key_below(gain * (score - 0x1p-23 * fabs(score) - 0x1p-149 - offset));
  }
};

/// The rows that pass the screen, for a batch of queries.
struct ScreenLists {
  Out<ScreenQuery, 1> queries;
  /// [queries, capacity], in no order: keys, and places among the packed rows.
  Out<std::uint16_t, 2> keys;
  Out<int, 2> places;

  /// Adds a candidate for each bit that is set in `passed`.
  template <class BoundAt, class PlaceAt>
  KOKKOS_FORCEINLINE_FUNCTION void append(Index query, unsigned passed, BoundAt const& bound_at,
                                          PlaceAt const& place_at) const {
    if (passed == 0) return;
    int slot = Kokkos::atomic_fetch_add(&queries(query).count, bits_in(passed));
    for (; passed != 0 && slot < side(keys, 1); passed &= passed - 1, ++slot) {
      int const bit = bits_in(~passed & (passed - 1));
      keys(query, slot) = static_cast<std::uint16_t>(key_of(bound_at(bit)));
      places(query, slot) = place_at(bit);
    }
  }

  KOKKOS_FUNCTION static int bits_in(unsigned word) {
#ifdef __CUDA_ARCH__
    return __popc(word);
#else
    return __builtin_popcount(word);
#endif
  }
};

/// Where the packed values have their origin, and how they are scaled.
struct ScreenFrame {
  KnnMetric metric;
  In<double, 1> center;
  double center_length;
  /// A power of two that leaves no row further than 2^14 from the centre.
  double scale;
};

/// A rank's train rows in float16. They are shuffled, so that the first ones are a fair sample. Those that pad them,
/// and those that can be no query's neighbour, give NaNs.
template <class T>
class ScreenRows {
 public:
  /// Waits for `space`.
  ScreenRows(Space const& space, TrainRows<T> const& train);

  In<float16, 2> rows() const { return rows_; }
  /// The train row at each place.
  ShuffledOrder const& order() const { return order_; }

  /// Leaves the lists empty, or overfull for a query that float16's range cannot hold.
  void pack_queries(Space const& space, In<T, 2> queries, Out<float16, 2> packed, Out<ScreenQuery, 1> states) const;

 private:
  Buffer<double> center_;
  Buffer<float16> values_;
  Out<float16, 2> rows_;
  ShuffledOrder order_;
  ScreenFrame frame_;
};

/// Whether filter_fused can run on this GPU, and has enough queries to pay.
bool can_fuse(Index queries, Index depth);

/// Multiplies packed queries and rows, and adds the rows that pass to `lists` without storing the other bounds.
void filter_fused(Space const& space, In<float16, 2> queries, In<float16, 2> rows, Index first_place,
                  ScreenLists const& lists);

}  // namespace shardops::knn
