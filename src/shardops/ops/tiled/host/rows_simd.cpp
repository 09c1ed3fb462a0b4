#include "shardops/ops/tiled/host/rows_simd.hpp"

#include <hwy/cache_control.h>

#include <cstring>
#include <limits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/ops/tiled/host/rows_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class R>
using Tag = hn::ScalableTag<R>;
template <class R>
using Vector = hn::Vec<Tag<R>>;
template <class R>
constexpr Index lanes = static_cast<Index>(hn::MaxLanes(Tag<R>()));
static_assert(lanes<float> <= row_padding);

/// With a NaN that rounding cannot carry over into a number.
template <class R>
HWY_INLINE Vector<R> canonical(Vector<R> value) {
  return IfThenElse(Eq(value, value), value, Set(Tag<R>(), std::numeric_limits<R>::quiet_NaN()));
}

/// Its upper half is the bfloat16 nearest to a canonical value.
HWY_INLINE Vector<std::uint32_t> rounded_bits(Vector<float> value) {
  Tag<std::uint32_t> const u;
  auto const bits = BitCast(u, value);
  return Add(Add(bits, Set(u, 0x7fff)), And(hn::ShiftRight<16>(bits), Set(u, 1)));
}

HWY_INLINE Vector<float> rounded(Vector<float> value) {
  return BitCast(Tag<float>(), And(rounded_bits(value), Set(Tag<std::uint32_t>(), 0xffff0000)));
}

/// cross_faded, for canonical values.
template <class R>
HWY_INLINE Vector<R> faded(Vector<R> own, Vector<R> previous, Vector<R> rise, Vector<R> fall, bool rounds) {
  if (!rounds) return MulAdd(own, rise, Mul(previous, fall));
  if constexpr (std::is_same_v<R, float>) {
    return Add(rounded(Mul(rounded(own), rise)), rounded(Mul(rounded(previous), fall)));
  } else {
    HWY_ALIGN R terms[4][lanes<R>];
    int count = 0;
    for (auto const term : {own, previous, rise, fall}) Store(term, Tag<R>(), terms[count++]);
    for (Index i = 0; i < lanes<R>; ++i)
      terms[0][i] = tiled::cross_faded(terms[0][i], terms[1][i], terms[2][i], terms[3][i], true);
    return Load(Tag<R>(), terms[0]);
  }
}

/// `row[positions[i]]` for each lane, by one load and a shuffle, as gathers are slow. Lanes past a run get any value.
template <class R>
HWY_INLINE Vector<R> pick(R const* row, std::int32_t const* positions) {
  Tag<R> const d;
  hn::Rebind<std::int32_t, Tag<R>> const narrow;
  auto const offsets = And(Sub(LoadU(narrow, positions), Set(narrow, positions[0])), Set(narrow, lanes<R> - 1));
  auto const window = LoadU(d, row + positions[0]);
  if constexpr (std::is_same_v<R, float>) {
    return TableLookupLanes(window, IndicesFromVec(d, offsets));
  } else {
    return TableLookupLanes(window, IndicesFromVec(d, PromoteTo(hn::RebindToSigned<Tag<R>>(), offsets)));
  }
}

/// Interpolates a row along W. It overwrites up to a vector past `end`.
template <class R>
HWY_INLINE void enlarge(R const* latent, Taps<R> const taps, Index begin, Index end, R* row) {
  Tag<R> const d;
  for (Index i = begin; i < end; i += lanes<R>) {
    auto const low = pick(latent, taps.low + i);
    StoreU(MulAdd(Sub(pick(latent, taps.high + i), low), LoadU(d, taps.share + i), low), d, row + i);
  }
}

/// Replaces `row[i]` by `updated(i)` below `count`, and touches nothing beyond.
template <class R, class Updated>
HWY_INLINE void update(R* row, Index count, Updated const& updated) {
  Tag<R> const d;
  Index i = 0;
  for (; i + lanes<R> <= count; i += lanes<R>) StoreU(updated(i, LoadU(d, row + i)), d, row + i);
  if (i == count) return;
  HWY_ALIGN R tail[lanes<R>] = {};
  for (Index lane = 0; lane < count - i; ++lane) tail[lane] = row[i + lane];
  Store(updated(i, Load(d, tail)), d, tail);
  for (Index lane = 0; lane < count - i; ++lane) row[i + lane] = tail[lane];
}

template <class R>
void cross_fade(R* row, R const* strip, Index count, R const* rise, R const* fall, bool by_column, bool rounds) {
  Tag<R> const d;
  auto const weights = [=](R const* table, Index i)
                           HWY_ATTR { return by_column ? LoadU(d, table + i) : Set(d, *table); };
  update(row, count, [=](Index i, Vector<R> own) HWY_ATTR {
    return faded<R>(canonical<R>(own), canonical<R>(LoadU(d, strip + i)), weights(rise, i), weights(fall, i), rounds);
  });
}

template <class R>
void add_to_mean(R* row, R const* strip, Index count, R scale, R base, R const* weight, R const* total) {
  Tag<R> const d;
  update(row, count, [=](Index i, Vector<R> mean) HWY_ATTR {
    auto const own = Mul(Set(d, scale), LoadU(d, weight + i));
    auto const share = Div(own, MulAdd(Set(d, scale), LoadU(d, total + i), Set(d, base)));
    return IfThenElse(Gt(own, Zero(d)), MulAdd(Sub(LoadU(d, strip + i), mean), share, mean), mean);
  });
}

/// One vector of the video, as 32-bit words.
template <class Video, bool AnyNan>
HWY_INLINE Vector<std::uint32_t> packed(float const* values) {
  if constexpr (std::is_same_v<Video, float>) {
    return BitCast(Tag<std::uint32_t>(), LoadU(Tag<float>(), values));
  } else if constexpr (std::is_same_v<Video, std::uint8_t>) {
    Tag<float> const d;
    // Named through Video, so that a target without vectors does not compile this branch.
    Tag<hwy::UnsignedFromSize<2 * sizeof(Video)>> const half;
    Tag<Video> const byte;
    auto const levels = [=](Index vector) HWY_ATTR {
      auto const level = Mul(Add(LoadU(d, values + vector * lanes<float>), Set(d, 1)), Set(d, 127.5F));
      return BitCast(half, NearestInt(Min(IfThenElseZero(Gt(level, Zero(d)), level), Set(d, 255))));
    };
    auto const low = BitCast(byte, ConcatEven(half, levels(1), levels(0)));
    auto const high = BitCast(byte, ConcatEven(half, levels(3), levels(2)));
    return BitCast(Tag<std::uint32_t>(), ConcatEven(byte, high, low));
  } else {
    Tag<hwy::UnsignedFromSize<sizeof(Video)>> const half;
    auto const halves = [=](float const* from) HWY_ATTR {
      auto const value = LoadU(Tag<float>(), from);
      return BitCast(half, rounded_bits(AnyNan ? canonical<float>(value) : value));
    };
    return BitCast(Tag<std::uint32_t>(), ConcatOdd(half, halves(values + lanes<float>), halves(values)));
  }
}

template <class R, class Video>
HWY_INLINE void store_singly(R const* values, Index count, Video* video) {
  for (Index i = 0; i < count; ++i) video[i] = tiled::video_sample<Video>(values[i]);
}

/// Stores all but the values after the video's last whole aligned vector, and says how many that were.
template <bool AnyNan, class R, class Video>
HWY_INLINE Index store_most(R const* values, Index count, Video* video, bool past_cache) {
  if constexpr (std::is_same_v<R, float> && sizeof(Video) <= sizeof(float) && lanes < float >> 1) {
    constexpr auto step = static_cast<Index>(lanes<float> * sizeof(float) / sizeof(Video));
    auto const skew = static_cast<Index>(reinterpret_cast<std::uintptr_t>(video) / sizeof(Video) % step);
    Index i = lesser(count, (step - skew) % step);
    store_singly(values, i, video);
    for (; i + step <= count; i += step) {
      auto const words = packed<Video, AnyNan>(values + i);
      auto* const to = reinterpret_cast<std::uint32_t*>(video + i);
      past_cache ? Stream(words, Tag<std::uint32_t>(), to) : Store(words, Tag<std::uint32_t>(), to);
    }
    return i;
  } else {
    store_singly(values, count, video);
    return count;
  }
}

template <class R>
void store(R const* values, Index count, Element element, void* to) {
  tiled::visit_video_type(element, [=](auto type) HWY_ATTR {
    auto* const video = static_cast<decltype(type)*>(to);
    Index const done = store_most<true>(values, count, video, false);
    store_singly(values + done, count - done, video + done);
  });
}

/// A row of the video, as the two rows that it lies between.
template <class R>
struct Between {
  HWY_INLINE Vector<R> operator[](Index i) const {
    auto const first = Load(Tag<R>(), low + i);
    return MulAdd(Sub(Load(Tag<R>(), high + i), first), Set(Tag<R>(), share), first);
  }

  R const* low = nullptr;
  R const* high = nullptr;
  R share = 0;
};

/// The tiles that reach a sample: its own, and the one before it along each axis.
enum Source { own_tile, before_in_t, before_in_h, before_in_w, sources };

/// Rows of z, interpolated to the frame along T and enlarged along W. The last two of each source are kept, as they
/// serve many rows of the video.
template <class R>
class Lines {
 public:
  explicit Lines(TrilinearRows<R> const& task)
      : task_(task), tables_(*task.tables), first_(task.scratch + padded_row(tables_.latent_width)) {
    for (Index& row : held_) row = -1;
  }

  /// The first element of scratch that is not in use.
  R* end() const { return first_ + 2 * sources * padded_row(tables_.width); }

  HWY_INLINE Between<R> between(Source source, Index h) {
    Taps<R> const& taps = source == before_in_h ? tables_.h.previous : tables_.h.own;
    return {line(source, taps.low[h]), line(source, taps.high[h]), taps.share[h]};
  }

 private:
  HWY_INLINE R const* line(Source source, Index row) {
    Index const slot = 2 * source + row % 2;
    R* const kept = first_ + slot * padded_row(tables_.width);
    if (held_[slot] != row) fill(source, row, kept);
    held_[slot] = row;
    return kept;
  }

  void fill(Source source, Index row, R* line) const {
    Taps<R> const& along_t = source == before_in_t ? tables_.t.previous : tables_.t.own;
    task_.plane_type == Element::bfloat16 ? read<bfloat16>(along_t, row) : read<R>(along_t, row);
    for (ColumnRun const* run = task_.runs; run != task_.runs + task_.run_count; ++run) {
      if (source == before_in_w) {
        enlarge(task_.scratch, tables_.w.previous, run->begin, run->fade_end, line);
      } else {
        enlarge(task_.scratch, tables_.w.own, run->begin, run->end, line);
      }
    }
  }

  template <class T>
  HWY_INLINE void read(Taps<R> const& along_t, Index row) const {
    Index const width = tables_.latent_width;
    T const* const rows = static_cast<T const*>(task_.plane) + (row - tables_.latent_rows.begin) * width;
    Index const frame_size = tables_.latent_rows.size() * width;
    T const* const low = rows + (along_t.low[task_.frame] - tables_.latent_frames.begin) * frame_size;
    T const* const high = rows + (along_t.high[task_.frame] - tables_.latent_frames.begin) * frame_size;
    R const share = along_t.share[task_.frame];
    R* HWY_RESTRICT const latent = task_.scratch;
    for (Index i = 0; i < width; ++i) latent[i] = tiled::mix<R>(low[i], high[i], share);
    for (Index i = 0; i < width; i += lanes<R>) Store(canonical<R>(Load(Tag<R>(), latent + i)), Tag<R>(), latent + i);
  }

  TrilinearRows<R> const& task_;
  TrilinearTables<R> const& tables_;
  R* first_;
  Index held_[2 * sources];
};

/// One row of the video, not yet rounded. It overwrites up to a vector past its end.
template <class R>
HWY_NOINLINE void blend_row(TrilinearRows<R> const& task, Lines<R>& lines, Index h, R* HWY_RESTRICT row) {
  Tag<R> const d;
  TrilinearTables<R> const& tables = *task.tables;
  Index const width = tables.width;
  bool const rounds = tables.rounds;
  Between<R> const own = lines.between(own_tile, h);
  for (Index i = 0; i < width; i += lanes<R>) StoreU(own[i], d, row + i);

  auto const fade_all = [&](Source source, TrilinearAxis<R> const& axis, Index sample) HWY_ATTR {
    if (!axis.fades(sample)) return;
    Between<R> const before = lines.between(source, h);
    auto const rise = Set(d, axis.rise[sample]);
    auto const fall = Set(d, axis.fall[sample]);
    for (Index i = 0; i < width; i += lanes<R>)
      StoreU(faded<R>(LoadU(d, row + i), before[i], rise, fall, rounds), d, row + i);
  };
  fade_all(before_in_t, tables.t, task.frame);
  fade_all(before_in_h, tables.h, h);

  if (task.run_count < 2 || task.runs[1].fade_end == task.runs[1].begin) return;
  Between<R> const before = lines.between(before_in_w, h);
  R const* const rises = tables.w.rise;
  R const* const falls = tables.w.fall;
  // Whole vectors, each of which may serve several runs.
  Index i = 0;
  for (ColumnRun const* run = task.runs + 1; run != task.runs + task.run_count; ++run) {
    Index const end = run->fade_end;
    for (i = greater(i, run->begin / lanes<R> * lanes<R>); i < end; i += lanes<R>) {
      auto const value = LoadU(d, row + i);
      auto const fall = LoadU(d, falls + i);
      StoreU(IfThenElse(Gt(fall, Zero(d)), faded<R>(value, before[i], LoadU(d, rises + i), fall, rounds), value), d,
             row + i);
    }
  }
}

/// The few values that do not fill a vector of the video wait for the next row.
template <class R, class Video>
void write_rows(TrilinearRows<R> const& task, Video* video) {
  Lines<R> lines(task);
  R* const values = lines.end();
  Index waiting = 0;
  for (Index h = task.rows.begin; h < task.rows.end; ++h) {
    blend_row(task, lines, h, values + waiting);
    Index const done = store_most<false>(values, waiting + task.tables->width, video, task.past_cache);
    video += done;
    waiting += task.tables->width - done;
    std::memmove(values, values + done, waiting * sizeof(R));
  }
  store_singly(values, waiting, video);
  if (task.past_cache) hwy::FlushStream();
}

template <class R>
void trilinear(TrilinearRows<R> const& task) {
  tiled::visit_video_type(task.video_type,
                          [&](auto type) { write_rows(task, static_cast<decltype(type)*>(task.video)); });
}

template <class R>
TiledRowKernels<R> row_kernels() {
  return {trilinear<R>, cross_fade<R>, add_to_mean<R>, store<R>};
}

}  // namespace

auto tiled_rows() { return std::pair(row_kernels<float>(), row_kernels<double>()); }

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(tiled_rows);

template <class R>
TiledRowKernels<R> tiled_row_kernels() {
  return std::get<TiledRowKernels<R>>(HWY_DYNAMIC_DISPATCH(tiled_rows)());
}
template TiledRowKernels<float> tiled_row_kernels();
template TiledRowKernels<double> tiled_row_kernels();

}  // namespace shardops::simd
#endif
