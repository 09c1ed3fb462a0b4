#include "tiled/plain.hpp"

#include <algorithm>
#include <cmath>

namespace shardops::test {
namespace {

using Place = std::array<Index, 3>;

double to_bfloat16(double value) { return bfloat16(value); }

struct Side {
  Index tile, stride, upsample, tiles;
  double overlap;
};

std::array<Side, 3> sides_of(Shape const& z, TiledDecodeOptions const& options) {
  std::array<Side, 3> sides{};
  for (int axis = 0; axis < 3; ++axis) {
    Side& side = sides[axis];
    side.tile = options.tile[axis] + (axis == 0 && options.first_frame_as_image ? 1 : 0);
    side.overlap = axis == 0 ? options.temporal_overlap : options.spatial_overlap;
    side.stride = static_cast<Index>(side.tile * (1 - side.overlap));
    side.upsample = upsampling(options)[axis];
    Index const reach = options.blend == TileBlend::seamless ? side.tile : side.stride;
    for (side.tiles = 1; (side.tiles - 1) * side.stride + reach < z[2 + axis];) ++side.tiles;
  }
  return sides;
}

std::map<Place, Volume> decode_all(Volume const& z, std::array<Side, 3> const& sides, PlainDecoder const& decode) {
  std::map<Place, Volume> tiles;
  for_each_index({1, 1, sides[0].tiles, sides[1].tiles, sides[2].tiles}, [&](At const& at) {
    Box box = whole(z.shape);
    for (int axis = 0; axis < 3; ++axis) {
      Index const first = at[2 + axis] * sides[axis].stride;
      box[2 + axis] = intersect(box[2 + axis], {first, first + sides[axis].tile});
    }
    tiles.emplace(Place{at[2], at[3], at[4]}, decode({extents(box), slice(z.values, z.shape, box)}));
  });
  return tiles;
}

void fade_in(Volume& tile, Volume const& before, int axis, Index length, bool rounds) {
  length = std::min({length, tile.shape[axis], before.shape[axis]});
  for_each_index(tile.shape, [&](At const& at) {
    if (at[axis] >= length) return;
    At there = at;
    there[axis] += before.shape[axis] - length;
    double const share = static_cast<double>(at[axis]) / length;
    auto const scaled = [](double value, double by) {
      return to_bfloat16(static_cast<float>(to_bfloat16(value) * static_cast<float>(by)));
    };
    tile[at] = rounds ? to_bfloat16(scaled(before[there], 1 - share) + scaled(tile[at], share))
                      : before[there] * (1 - share) + tile[at] * share;
  });
}

Volume reference_blend(std::map<Place, Volume> const& tiles, std::array<Side, 3> const& sides, bool rounds) {
  Shape shape = tiles.begin()->second.shape;
  Place fade{};
  std::array<std::vector<Range>, 3> spans;
  for (int axis = 0; axis < 3; ++axis) {
    Index const full = sides[axis].tile * sides[axis].upsample;
    fade[axis] = static_cast<Index>(full * sides[axis].overlap);
    std::vector<Index> kept;
    for (Place place{}; place[axis] < sides[axis].tiles; ++place[axis]) {
      kept.push_back(std::min(tiles.at(place).shape[2 + axis], full - fade[axis]));
    }
    spans[axis] = ranges_of(kept);
    shape[2 + axis] = spans[axis].back().end;
  }
  Volume video(shape);
  for (auto const& entry : tiles) {
    Place const& place = entry.first;
    Volume tile = entry.second;
    Shape crop = tile.shape;
    for (int axis = 0; axis < 3; ++axis) {
      Place before = place;
      if (before[axis]-- > 0) fade_in(tile, tiles.at(before), 2 + axis, fade[axis], rounds);
      crop[2 + axis] = spans[axis][place[axis]].size();
    }
    for_each_index(crop, [&](At const& at) {
      At to = at;
      for (int axis = 0; axis < 3; ++axis) to[2 + axis] += spans[axis][place[axis]].begin;
      video[to] = tile[at];
    });
  }
  return video;
}

Volume seamless_blend(std::map<Place, Volume> const& tiles, std::array<Side, 3> const& sides, Shape const& z) {
  Shape shape = tiles.begin()->second.shape;
  for (int axis = 0; axis < 3; ++axis) shape[2 + axis] = z[2 + axis] * sides[axis].upsample;
  Volume video(shape);
  Volume weights(shape);
  for (auto const& entry : tiles) {
    for_each_index(entry.second.shape, [&](At const& at) {
      double weight = 1;
      At to = at;
      for (int axis = 0; axis < 3; ++axis) {
        Side const& side = sides[axis];
        Index const j = at[2 + axis];
        Index const step = side.stride * side.upsample;
        auto const shared = static_cast<double>(side.tile * side.upsample - step);
        if (entry.first[axis] > 0 && j < shared) weight *= j / shared;
        if (entry.first[axis] + 1 < side.tiles && j >= step) weight *= 1 - (j - step) / shared;
        to[2 + axis] += entry.first[axis] * step;
      }
      video[to] += weight * entry.second[at];
      weights[to] += weight;
    });
  }
  for (std::size_t i = 0; i < video.values.size(); ++i) video.values[i] /= weights.values[i];
  return video;
}

Volume enlarged_along(Volume const& tile, int axis, Index factor) {
  Shape shape = tile.shape;
  shape[axis] *= factor;
  Volume result(shape);
  for_each_index(shape, [&](At const& at) {
    double const source = std::max(0.0, (at[axis] + 0.5) / factor - 0.5);
    At low = at;
    At high = at;
    low[axis] = static_cast<Index>(source);
    high[axis] = std::min(low[axis] + 1, tile.shape[axis] - 1);
    result[at] = tile[low] * (1 - (source - low[axis])) + tile[high] * (source - low[axis]);
  });
  return result;
}

}  // namespace

Index Volume::offset(At const& at) const {
  return (((at[0] * shape[1] + at[1]) * shape[2] + at[2]) * shape[3] + at[3]) * shape[4] + at[4];
}

void for_each_index(Shape const& shape, FunctionRef<void(At const&)> visit) {
  At at{};
  for (Index left = volume(shape); left > 0; --left) {
    visit(at);
    for (int axis = 4; axis >= 0 && ++at[axis] == shape[axis]; --axis) at[axis] = 0;
  }
}

std::array<Index, 3> upsampling(TiledDecodeOptions const& options) {
  Index const spatial = options.spatial_upsample * options.sr_ratio;
  return {options.temporal_upsample, spatial, spatial};
}

PlainDecoder plain_trilinear(TiledDecodeOptions const& options) {
  return [factors = upsampling(options)](Volume const& tile) {
    Volume result({tile.shape[0], 3, tile.shape[2], tile.shape[3], tile.shape[4]});
    for_each_index(result.shape, [&](At const& at) {
      result[at] = tile[{at[0], at[1] % tile.shape[1], at[2], at[3], at[4]}];
    });
    for (int axis = 0; axis < 3; ++axis) result = enlarged_along(result, 2 + axis, factors[axis]);
    return result;
  };
}

Volume plain_video(Volume const& z, TiledDecodeOptions const& options, PlainDecoder const& decode) {
  auto const sides = sides_of(z.shape, options);
  auto const tiles = decode_all(z, sides, decode);
  if (options.blend == TileBlend::seamless) return seamless_blend(tiles, sides, z.shape);
  return reference_blend(tiles, sides, options.output_type == Element::bfloat16);
}

Setting random_setting(Random& random, Element operand) {
  auto const overlap = [&](Index tile) {
    return random.chance(0.2) ? 0 : random.real(0, std::min(0.8, 1 - 1.0 / tile));
  };
  for (;;) {
    Setting setting;
    setting.z = {random.integer(1, 2), random.integer(1, 4), random.integer(1, 7), random.integer(1, 12),
                 random.integer(1, random.chance(0.3) ? 45 : 12)};
    TiledDecodeOptions& options = setting.options;
    options.tile = {random.integer(1, 4), random.integer(1, 7), random.integer(1, random.chance(0.3) ? 24 : 7)};
    options.first_frame_as_image = random.chance(0.3);
    options.temporal_overlap = overlap(options.tile[0]);
    options.spatial_overlap = overlap(std::min(options.tile[1], options.tile[2]));
    options.temporal_upsample = random.integer(1, 3);
    options.spatial_upsample = random.integer(1, 5);
    options.sr_ratio = random.chance(0.2) ? 2 : 1;
    options.blend = random.chance() ? TileBlend::reference : TileBlend::seamless;
    options.output_type = random.chance() ? Element::bfloat16 : random.chance() ? Element::float32 : real_of(operand);
    if (setting.z[4] % 4 == 1) options.output_type = Element::uint8;
    options.replicate = random.chance(0.25);
    Index samples = setting.z[0];
    for (Side const& side : sides_of(setting.z, options)) samples *= side.tiles * side.tile * side.upsample;
    if (samples < 20000) return setting;
  }
}

std::vector<std::string> kernel_names(Setting const& setting, bool has_decoder) {
  return tiled::kernels().names(tiled::Problem{{setting.z, setting.options, 3, Element::float64}, has_decoder, true});
}

std::vector<double> part_of(Volume const& video, std::vector<Box> const& boxes) {
  std::vector<double> values;
  for (Box const& box : boxes) {
    std::vector<double> const next = slice(video.values, video.shape, box);
    values.insert(values.end(), next.begin(), next.end());
  }
  return values;
}

testing::AssertionResult same_video(std::vector<double> const& got, std::vector<double> const& want,
                                    Element output_type) {
  if (output_type == Element::uint8 && got.size() == want.size()) {
    for (std::size_t i = 0; i < got.size(); ++i) {
      double const level = std::isnan(want[i]) ? 0 : std::clamp(127.5 * (want[i] + 1), 0.0, 255.0);
      if (std::abs(got[i] - level) > 0.501)
        return testing::AssertionFailure() << got[i] << " for " << level << " at " << i;
    }
    return testing::AssertionSuccess();
  }
  if (output_type != Element::bfloat16 || got.size() != want.size()) {
    return close(got, want, output_type == Element::float64 ? tolerance<double> : 1e-6);
  }
  double largest = 0;
  double worst = 0;
  std::size_t differing = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    largest = std::max(largest, std::abs(want[i]));
    if (!(std::abs(got[i] - want[i]) <= worst)) worst = std::abs(got[i] - want[i]);
    // Means of bfloat16 inputs often lie exactly halfway between two bfloat16, where either is right.
    double const slack = 3e-7 * std::abs(want[i]);
    differing += got[i] == to_bfloat16(want[i] - slack) || got[i] == to_bfloat16(want[i] + slack) ? 0 : 1;
    if (std::isnan(worst)) break;
  }
  if (differing <= 2 + got.size() / 100 && worst <= largest / 64) return testing::AssertionSuccess();
  return testing::AssertionFailure() << differing << " of " << got.size() << " values differ, by up to " << worst;
}

}  // namespace shardops::test
