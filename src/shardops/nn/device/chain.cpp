#include "shardops/nn/device/chain.hpp"

#include "shardops/exec/team_reduce.hpp"

namespace shardops::nn {

/// A thread has the loads of so many rows in flight.
constexpr int rows_at_once = 4;
/// A thread that sums for a norm takes at least so many samples, and more where a batch item has over so many threads.
constexpr Index samples_per_sum = 32;
constexpr Index summing_threads = Index{1} << 17;

/// Reads four channels of a chain's source, in any format.
struct SourceReader {
  template <class T>
  explicit SourceReader(ChainInput<T> const& x) : bias(x.chain.bias), channels(static_cast<int>(side(x.source, 1))) {
    Format const& format = x.chain.format;
    if (format.is_channels_last()) {
      Shape shape = format.stored_shape(shape_of(x.source));
      shape[4] /= 4;
      quads = shaped_view<5>(reinterpret_cast<Quad<float> const*>(x.source.data()), shape);
    } else {
      planes = x.source;
    }
    pitch = static_cast<int>(format.pitch / 4);
    for (int axis = 0; axis < 3; ++axis) {
      phased[axis] = static_cast<int>(format.phases[axis] - 1);
      shift[axis] = static_cast<int>(format.shift[axis]);
      factor[axis] = static_cast<int>(x.chain.factor[axis]);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION int before_upsampling(int axis, int i) const {
    return factor[axis] > 1 ? i / factor[axis] : i;
  }

  /// Without the bias. Channels past the last have any value.
  KOKKOS_FORCEINLINE_FUNCTION Quad<float> at(Index b, int t, int h, int w, int quad) const {
    if (pitch == 0) {
      Quad<float> values;
      for (int i = 0; i < 4; ++i) values[i] = planes(b, channel(quad, i), t, h, w);
      return values;
    }
    t += shift[0], h += shift[1], w += shift[2];
    int const phase = ((t & phased[0]) << phased[1] | (h & phased[1])) << phased[2] | (w & phased[2]);
    return quads(b, t >> phased[0], h >> phased[1], w >> phased[2], phase * pitch + lesser(quad, pitch - 1));
  }

  KOKKOS_FORCEINLINE_FUNCTION int channel(int quad, int i) const { return lesser(4 * quad + i, channels - 1); }
  KOKKOS_FORCEINLINE_FUNCTION float bias_of(int c) const { return side(bias, 0) > 0 ? bias(c) : 0; }

  /// The first value of a channel. A group is summed from that of its first, to keep the digits of a small spread.
  KOKKOS_FORCEINLINE_FUNCTION double centre(Index b, int c) const {
    Quad<float> const values = at(b, 0, 0, 0, c / 4);
    return (c % 4 == 0 ? values[0] : c % 4 == 1 ? values[1] : c % 4 == 2 ? values[2] : values[3]) + bias_of(c);
  }

  In<Quad<float>, 5> quads;
  In<float, 5> planes;
  In<float, 1> bias;
  int channels, pitch;
  int phased[3], shift[3], factor[3];
};

/// Of distances from the centre. In float64 no float32 value overflows or underflows them.
struct alignas(16) PowerSums {
  double values, squares;
};

/// y = (x - mean) * scale, before the norm's bias.
struct alignas(16) Standardizer {
  double mean, scale;
};

struct NormViews {
  /// No smaller shape needs more.
  NormViews(Shape const& x, Workspace& workspace)
      : sums(workspace.take<PowerSums>(x[0], x[1], greater(x[4], most_lanes(x)))),
        maps(workspace.take<Standardizer>(x[0], x[1])) {}

  /// The threads that share a channel, unless a row has more samples.
  static Index most_lanes(Shape const& x) {
    return lesser(x[2] * x[3] * x[4] / samples_per_sum, summing_threads / ceil_div(x[1], 4));
  }

  Out<PowerSums, 3> sums;
  Out<Standardizer, 2> maps;
};

/// The order of the sums depends on the shape of one batch item alone.
template <class T>
void find_standardizers(Space const& space, ChainInput<T> const& input, NormViews const& views) {
  SourceReader const x(input);
  GroupNormWeights<T> const norm = *input.chain.norm;
  Shape const shape = shape_of(input.source);
  auto const frames = static_cast<int>(shape[2]), height = static_cast<int>(shape[3]);
  auto const per_group = static_cast<int>(shape[1] / norm.groups);
  Index const most_bands = greater<Index>(1, NormViews::most_lanes(shape) / shape[4]);
  auto const band_rows = static_cast<int>(round_up(ceil_div(height, most_bands), rows_at_once));
  Index const bands = ceil_div(height, band_rows);
  Out<PowerSums, 4> const sums = reshaped(views.sums, shape[0], shape[1], bands, shape[4]);
  for_each(
      space, "shardops::layers::power_sums", grid(shape[0], bands, shape[4], ceil_div(shape[1], 4)),
      KOKKOS_LAMBDA(Index b, int band, int w, int quad) {
        float bias[4];
        double centre[4];
        PowerSums own[4] = {};
        for (int i = 0; i < 4; ++i) {
          bias[i] = x.bias_of(x.channel(quad, i));
          centre[i] = x.centre(b, x.channel(quad, i) / per_group * per_group);
        }
        int const end = lesser((band + 1) * band_rows, +height);
        for (int t = 0; t < frames; ++t) {
          for (int top = band * band_rows; top < end; top += rows_at_once) {
            Quad<float> rows[rows_at_once];
            for (int r = 0; r < rows_at_once; ++r) rows[r] = x.at(b, t, lesser(top + r, end - 1), w, quad);
            for (int r = 0; r < rows_at_once; ++r) {
              for (int i = 0; i < 4; ++i) {
                double const distance = top + r < end ? (rows[r][i] + bias[i]) - centre[i] : 0;
                own[i].values += distance;
                own[i].squares += distance * distance;
              }
            }
          }
        }
        for (int i = 0; i < 4; ++i) {
          if (4 * quad + i < x.channels) sums(b, 4 * quad + i, band, w) = own[i];
        }
      });
  In<PowerSums, 3> const parts = reshaped(sums, shape[0], norm.groups, per_group * bands * shape[4]);
  Out<Standardizer, 2> const maps = views.maps;
  auto const count = static_cast<double>(per_group * shape[2] * shape[3] * shape[4]);
  for_each_team(
      space, "shardops::layers::standardizers", grid(shape[0], norm.groups), side(parts, 2) > 4096 ? 1024 : 256, 0,
      KOKKOS_LAMBDA(Team const& team, Index b, int group) {
        Range const all{0, side(parts, 2)};
        double const centre = x.centre(b, group * per_group);
        double const offset = team_sum<double>(team, all, [&](Index i) { return parts(b, group, i).values; }) / count;
        double const square = team_sum<double>(team, all, [&](Index i) { return parts(b, group, i).squares; }) / count;
        double const scale = 1 / sqrt(greater(square - offset * offset, 0.0) + norm.eps);
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, group * per_group, (group + 1) * per_group), [&](int c) {
          maps(b, c) = {centre + offset, side(norm.weight, 0) > 0 ? scale * static_cast<float>(norm.weight(c)) : scale};
        });
      });
}

KOKKOS_FORCEINLINE_FUNCTION float quick_silu(float x) {
#ifdef __CUDA_ARCH__
  return __fdividef(x, 1 + __expf(-x));
#else
  return x / (1 + expf(-x));
#endif
}

/// A thread takes four channels of a few rows.
template <class To>
struct ChainPass {
  /// Where a sample of the output lies among the chain's values, or beyond them in the padding.
  KOKKOS_FORCEINLINE_FUNCTION int nearest(int axis, int i) const {
    return clamped(i - front[axis], 0, sides[axis] - 1);
  }
  KOKKOS_FORCEINLINE_FUNCTION bool is_zero(int axis, int i) const {
    return !replicate && nearest(axis, i) != i - front[axis];
  }

  KOKKOS_FORCEINLINE_FUNCTION void load(SourceReader const& from, Index b, int t, int top, int w, int quad,
                                        Quad<float>* rows) const {
    int const frame = from.before_upsampling(0, nearest(0, t)), column = from.before_upsampling(2, nearest(2, w));
    for (int r = 0; r < rows_at_once; ++r) {
      rows[r] = from.at(b, frame, from.before_upsampling(1, nearest(1, top + r)), column, quad);
    }
    for (int i = 0; i < 4; ++i) {
      float const bias = from.bias_of(from.channel(quad, i));
      for (int r = 0; r < rows_at_once; ++r) rows[r][i] += bias;
    }
  }

  /// One of `slow_quad` and `fast_quad` is 0.
  KOKKOS_FORCEINLINE_FUNCTION void operator()(Index b, int slow_quad, int t, int band, int w, int fast_quad) const {
    int const quad = slow_quad + fast_quad, top = band * rows_at_once;
    Quad<float> rows[rows_at_once];
    load(x, b, t, top, w, quad, rows);
    if (side(maps, 1) > 0) {
      for (int i = 0; i < 4; ++i) {
        Standardizer const map = maps(b, x.channel(quad, i));
        float const bias = side(norm_bias, 0) > 0 ? norm_bias(x.channel(quad, i)) : 0;
        for (auto& row : rows) row[i] = static_cast<float>((row[i] - map.mean) * map.scale) + bias;
      }
    }
    if (activation == Activation::silu) {
      for (auto& row : rows) {
        for (int i = 0; i < 4; ++i) row[i] = quick_silu(row[i]);
      }
    } else if (activation != Activation::none) {
      for (auto& row : rows) {
        for (int i = 0; i < 4; ++i) row[i] = activated<float>(activation, row[i]);
      }
    }
    if (adds) {
      Quad<float> others[rows_at_once];
      load(other, b, t, top, w, quad, others);
      for (int r = 0; r < rows_at_once; ++r) {
        for (int i = 0; i < 4; ++i) rows[r][i] += others[r][i];
      }
    }
    for (int r = 0; r < rows_at_once; ++r) store(rows[r], b, t, top + r, w, quad);
  }

  KOKKOS_FORCEINLINE_FUNCTION void store(Quad<float> const& values, Index b, int t, int h, int w, int quad) const {
    if (h < side(quads, 2)) {
      int const kept = is_zero(0, t) || is_zero(1, h) || is_zero(2, w) ? 0 : x.channels - 4 * quad;
      Quad<To> rounded;
      for (int i = 0; i < 4; ++i) rounded[i] = static_cast<To>(i < kept ? values[i] : 0.0F);
      auto const in_run = static_cast<int>(side(quads, 4));
      int const run = quad < in_run ? 0 : quad / in_run;
      quads(run * batch + b, t, h, w, quad - run * in_run) = rounded;
    } else if (h < side(planes, 3)) {
      for (int i = 0; i < 4; ++i) {
        if (4 * quad + i < x.channels) planes(b, 4 * quad + i, t, h, w) = values[i];
      }
    }
  }

  SourceReader x, other;
  Out<Quad<To>, 5> quads;
  Out<float, 5> planes;
  Activation activation;
  bool adds, replicate;
  In<Standardizer, 2> maps{};
  In<float, 1> norm_bias{};
  Index batch = 0;
  int sides[3] = {}, front[3] = {};
};

Index chain_workspace_bytes(bool has_norm, Shape const& source) {
  return has_norm ? Workspace::bytes_for([&](Workspace& workspace) { return NormViews(source, workspace); }) : 0;
}

template <class T, class To>
void write_chain(Space const& space, ChainInput<T> const& x, ChainInput<T> const* other, ChainOutput<To> const& y,
                 Workspace workspace) {
  ChainPass<To> pass{SourceReader(x),    SourceReader(other ? *other : x),
                     y.channels_last,    y.channels_first,
                     x.chain.activation, other != nullptr,
                     y.replicate};
  if (x.chain.norm) {
    NormViews const views(shape_of(x.source), workspace);
    find_standardizers(space, x, views);
    pass.maps = views.maps;
    pass.norm_bias = x.chain.norm->bias;
  }
  pass.batch = side(x.source, 0);
  bool const to_planes = y.channels_first.size() > 0;
  Sides all{};
  for (int axis = 0; axis < 3; ++axis) {
    pass.sides[axis] = static_cast<int>(side(x.source, 2 + axis) * x.chain.factor[axis]);
    pass.front[axis] = static_cast<int>(y.front[axis]);
    all[axis] = to_planes ? pass.sides[axis] : side(y.channels_last, 1 + axis);
  }
  // Where a tensor has its channels first, neighbouring threads take neighbouring columns.
  bool const transposes = to_planes || pass.x.pitch == 0 || pass.other.pitch == 0;
  Index const quads =
      to_planes ? ceil_div(pass.x.channels, 4) : side(y.channels_last, 0) / pass.batch * side(y.channels_last, 4);
  for_each(space, "shardops::layers::chain",
           grid(side(x.source, 0), transposes ? quads : 1, all[0], ceil_div(all[1], rows_at_once), all[2],
                transposes ? 1 : quads),
           pass);
}

#define SHARDOPS_WRITE_CHAIN(T, To) \
  template void write_chain(Space const&, ChainInput<T> const&, ChainInput<T> const*, ChainOutput<To> const&, Workspace)
SHARDOPS_WRITE_CHAIN(float, float);
SHARDOPS_WRITE_CHAIN(bfloat16, float);
SHARDOPS_WRITE_CHAIN(bfloat16, bfloat16);

}  // namespace shardops::nn
