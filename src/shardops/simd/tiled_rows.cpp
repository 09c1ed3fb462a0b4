#include "shardops/simd/tiled_rows.hpp"

#include <hwy/cache_control.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/simd/tiled_rows.cpp"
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

/// Its upper half is the nearest bfloat16.
HWY_INLINE Vector<std::uint32_t> rounded_bits(Vector<float> value) {
  Tag<std::uint32_t> const u;
  auto const bits = BitCast(u, value);
  auto const nudge = Add(Set(u, 0x7fff), And(hn::ShiftRight<16>(bits), Set(u, 1)));
  return IfThenElse(RebindMask(u, Eq(value, value)), Add(bits, nudge), Set(u, 0x7fc00000));
}

HWY_INLINE Vector<float> rounded(Vector<float> value) {
  return BitCast(Tag<float>(), And(rounded_bits(value), Set(Tag<std::uint32_t>(), 0xffff0000)));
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
  if (!rounds) {
    update(row, count, [=](Index i, Vector<R> own) HWY_ATTR {
      return MulAdd(own, weights(rise, i), Mul(LoadU(d, strip + i), weights(fall, i)));
    });
  } else if constexpr (std::is_same_v<R, float>) {
    update(row, count, [=](Index i, Vector<R> own) HWY_ATTR {
      return Add(rounded(Mul(rounded(own), weights(rise, i))),
                 rounded(Mul(rounded(LoadU(d, strip + i)), weights(fall, i))));
    });
  } else {
    for (Index i = 0; i < count; ++i) {
      row[i] = cross_faded(row[i], strip[i], rise[by_column ? i : 0], fall[by_column ? i : 0], true);
    }
  }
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

/// One row of the video as the tiles that `along_t` and `along_h` belong to have it, unblended.
template <class T, class R>
void decode_row(TrilinearRows<R> const& job, Taps<R> const& along_t, Taps<R> const& along_h, Index h, R* row) {
  TrilinearTables<R> const& tables = *job.tables;
  LatentRows<T> const source(static_cast<T const*>(job.plane), tables, along_t, job.frame, along_h, h);
  R* HWY_RESTRICT const latent = job.latent;
  for (Index i = 0, count = tables.latent_width; i < count; ++i) latent[i] = source[i];
  for (Index run = 0; run < job.run_count; ++run) {
    enlarge(latent, tables.w.own, job.runs[run].begin, job.runs[run].end, row);
  }
}

template <class T, class R>
void blended_row(TrilinearRows<R> const& job, Index h, R* row) {
  TrilinearTables<R> const& tables = *job.tables;
  auto const fade_row = [&](TrilinearAxis<R> const& axis, Index at, Taps<R> const& along_t, Taps<R> const& along_h) {
    if (!axis.fades(at)) return;
    TrilinearRows<R> other = job;
    other.latent += tables.latent_width + row_padding;
    decode_row<T>(other, along_t, along_h, h, job.strip);
    cross_fade(row, job.strip, tables.width, axis.rise + at, axis.fall + at, false, tables.rounds);
  };
  decode_row<T>(job, tables.t.own, tables.h.own, h, row);
  fade_row(tables.t, job.frame, tables.t.previous, tables.h.own);
  fade_row(tables.h, h, tables.t.own, tables.h.previous);
  for (Index run = 1; run < job.run_count; ++run) {
    Index const begin = job.runs[run].begin;
    Index const end = job.runs[run].fade_end;
    enlarge(job.latent, tables.w.previous, begin, end, job.strip);
    cross_fade(row + begin, job.strip + begin, end - begin, tables.w.rise + begin, tables.w.fall + begin, true,
               tables.rounds);
  }
}

template <class R>
void trilinear(TrilinearRows<R> const& job) {
  for (Index h = job.rows.begin; h < job.rows.end; ++h) {
    R* const row = job.out + (h - job.rows.begin) * job.tables->width;
    if constexpr (std::is_same_v<R, float>) {
      if (job.plane_type == Element::bfloat16) {
        blended_row<bfloat16>(job, h, row);
        continue;
      }
    }
    blended_row<R>(job, h, row);
  }
}

/// One vector of the video, as 32-bit words.
template <class Video>
HWY_INLINE Vector<std::uint32_t> packed(float const* values) {
  auto const first = LoadU(Tag<float>(), values);
  if constexpr (std::is_same_v<Video, float>) {
    return BitCast(Tag<std::uint32_t>(), first);
  } else {
    Tag<hwy::UnsignedFromSize<sizeof(Video)>> const half;
    auto const second = LoadU(Tag<float>(), values + lanes<float>);
    return BitCast(Tag<std::uint32_t>(),
                   ConcatOdd(half, BitCast(half, rounded_bits(second)), BitCast(half, rounded_bits(first))));
  }
}

template <class R, class Video>
void store_to(R const* values, Index count, Video* video, bool past_cache) {
  Index i = 0;
  if constexpr (std::is_same_v<R, float> && sizeof(Video) <= sizeof(float) && lanes < float >> 1) {
    constexpr Index bytes = lanes<float> * Index{sizeof(float)};
    constexpr Index step = bytes / Index{sizeof(Video)};
    for (; i < count && reinterpret_cast<std::uintptr_t>(video + i) % bytes != 0; ++i) video[i] = Video(values[i]);
    for (; i + step <= count; i += step) {
      auto* const words = reinterpret_cast<std::uint32_t*>(video + i);
      if (past_cache) {
        Stream(packed<Video>(values + i), Tag<std::uint32_t>(), words);
      } else {
        Store(packed<Video>(values + i), Tag<std::uint32_t>(), words);
      }
    }
  }
  for (; i < count; ++i) video[i] = static_cast<Video>(values[i]);
}

template <class R>
void store(R const* values, Index count, Element element, void* video, Index first, bool past_cache) {
  if (element == Element::bfloat16) return store_to(values, count, static_cast<bfloat16*>(video) + first, past_cache);
  if (element == Element::float32) return store_to(values, count, static_cast<float*>(video) + first, past_cache);
  store_to(values, count, static_cast<double*>(video) + first, past_cache);
}

template <class R>
TiledRowKernels<R> row_kernels() {
  return {trilinear<R>, cross_fade<R>, add_to_mean<R>, store<R>, hwy::FlushStream};
}

}  // namespace

TiledRowKernels<float> tiled_float_rows() { return row_kernels<float>(); }
TiledRowKernels<double> tiled_double_rows() { return row_kernels<double>(); }

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(tiled_float_rows);
HWY_EXPORT(tiled_double_rows);

template <>
TiledRowKernels<float> tiled_row_kernels() {
  return HWY_DYNAMIC_DISPATCH(tiled_float_rows)();
}

template <>
TiledRowKernels<double> tiled_row_kernels() {
  return HWY_DYNAMIC_DISPATCH(tiled_double_rows)();
}

}  // namespace shardops::simd
#endif
