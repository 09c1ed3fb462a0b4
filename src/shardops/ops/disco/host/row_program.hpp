#pragma once

// Turns the taps of an output row into calls of simd::sum_lines.
//
// With filters first, a row has one list of steps for each output phase. It reads one channel of the ring, and writes
// that channel's K filtered lines. With weights first a row has one list, which reads the K mixtures of one output
// channel. It adds to one line for each phase, and uses the lines that follow them for partial sums.

#include <vector>

#include <memory>
#include "shardops/exec/buffer.hpp"
#include "shardops/ops/disco/host/lines_simd.hpp"
#include "shardops/ops/disco/plan/psi.hpp"

namespace shardops::disco {

/// A product with the weights has about this many terms, and with a side below the least it is too thin for a GEMM.
constexpr Index terms_per_product = 108;
constexpr Index least_gemm_side = 16;
/// No more of those products are added up before their sum goes on to y.
constexpr Index most_products = 64;

/// Of each row: an arc of x, a whole circle of x without padding, or an arc of the K mixtures for each output.
enum class RingContent { arcs, circles, mixtures };

/// A worker's memory, in elements of the real type. A line is one row of one plane, or its every in_step()-th or
/// out_step()-th column.
struct RingLayout {
  RingContent content = RingContent::arcs;
  Index positions = 0;
  /// An input line has `pad` elements before its first position, and the next begins `line` further on.
  Index pad = 0;
  Index line = 0;
  /// From one output line to the next.
  Index out_line = 0;
  /// The ring keeps the last `slots` rows of `channels` channels: of x, or if it is mixed of y.
  Index slots = 0;
  Index channels = 0;
  Index channel_stride = 0;
  Index slot_stride = 0;

  // A kernel sets the rest.
  /// Whether the two taps of a mirrored filter at w and -w may be taken as one.
  bool folds = false;
  bool thin = false;
  /// The input channels in one product with the weights, and in one addition to y.
  Index channels_per_product = 0;
  Index channels_per_store = 0;
  /// The sizes of that product's right-hand factor, and of the sums.
  Index factor = 0;
  Index sums = 0;
  /// From a line that steps add to, to its total.
  Index to_totals = 0;
  /// For the gradient of the weights: the sizes of a row of the cotangent, and of a worker's share.
  Index cotangent = 0;
  Index weight_totals = 0;
  /// For rows that go through a transform.
  Index block_bytes = 0;

  bool mixed() const { return content == RingContent::mixtures; }
};

struct Step {
  /// `wrap` continues its lines round the circle. The last three move a line that many steps add to into a total: the
  /// first time, again, and a last time, after which the line is the total.
  enum class Kind : char { sum, wrap, first_carry, carry, last_carry };

  simd::LineSums sums;
  Index first_offset = 0;
  Index first_factor = 0;
  /// How many elements a wrap adds at both ends.
  int wrap = 0;
  /// It reads partial sums, not the ring.
  bool reads_sums = false;
  Kind kind = Kind::sum;
};

template <class R>
struct RowProgram {
  std::vector<Step> steps;
  /// The steps of each list.
  std::vector<Range> lists;
  std::vector<Index> offsets;
  std::vector<R> factors;
  /// The input rows that must be in the ring.
  std::vector<int> rows;
  /// Its time for one position of one channel, in multiply-adds.
  double work = 0;
  Index taps = 0;
  /// The furthest longitude of a tap, and at least 1.
  Index reach = 1;
};

/// One member of all rows' programs or spectra.
template <class V>
struct RaggedRows {
  Buffer<V> values;
  std::vector<V const*> rows;
};

/// Moves that member into one buffer.
template <class Row, class V>
RaggedRows<V> join(char const* label, std::vector<Row>& rows, std::vector<V> Row::*member) {
  Index size = 0;
  for (Row const& row : rows) size += static_cast<Index>((row.*member).size());
  RaggedRows<V> joined{Buffer<V>(label, size), {}};
  V* next = joined.values.data();
  for (Row& row : rows) {
    joined.rows.push_back(next);
    next = std::uninitialized_copy((row.*member).begin(), (row.*member).end(), next);
    std::vector<V>().swap(row.*member);
  }
  return joined;
}

template <class R>
RowProgram<R> compile_row(Geometry const& geometry, RingLayout const& layout, std::vector<Tap> const& taps);

}  // namespace shardops::disco
