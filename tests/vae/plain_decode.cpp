#include <algorithm>
#include <cmath>

#include "vae/checkpoints.hpp"

namespace shardops::test {
namespace {

using namespace vae;

/// [position, channel], with any class token last.
struct Field {
  Field(Form const& form, Shape const& latents)
      : frames(form.frames_before(latents[1])),
        height(latents[2] * form.space),
        width(latents[3] * form.space),
        channels(form.channels),
        positions(frames * height * width + (form.has_class_token ? 1 : 0)),
        values(positions * channels) {}

  double* at(Index position) { return &values[position * channels]; }
  double* at(Index t, Index h, Index w) { return at((t * height + h) * width + w); }
  std::array<Index, 3> place(Index position) const {
    return {position / width / height, position / width % height, position % width};
  }

  Index frames, height, width, channels, positions;
  std::vector<double> values;
};

struct Interpreter {
  void normalize(Norm const& norm) {
    if (norm.kind == NormKind::none) return;
    Index const length = x.channels / norm.groups, together = norm.kind == NormKind::group ? x.positions : 1;
    auto const weight = norm.weight.empty() ? std::vector<float>(x.channels, 1) : checkpoint.read(norm.weight);
    auto const bias = norm.bias.empty() ? std::vector<float>(x.channels) : checkpoint.read(norm.bias);
    for (Index set = 0; set < x.positions / together * norm.groups; ++set) {
      auto const each = [&](auto const& use) {
        for (Index i = 0; i < together * length; ++i) {
          Index const c = set % norm.groups * length + i % length;
          use(x.at(set / norm.groups + i / length)[c], c);
        }
      };
      auto const count = static_cast<double>(together * length);
      double mean = 0, variance = 0;
      each([&](double value, Index) { mean += norm.kind == NormKind::rms ? 0 : value / count; });
      each([&](double value, Index) { variance += (value - mean) * (value - mean) / count; });
      double const deviation =
          norm.kind == NormKind::standard ? std::sqrt(variance) + norm.eps : std::sqrt(variance + norm.eps);
      each([&](double& value, Index c) {
        value = activated(norm.then_silu ? Activation::silu : Activation::none,
                          (value - mean) / deviation * weight[c] + bias[c]);
      });
    }
  }

  /// Null for zeros.
  double const* sample(Convolve const& conv, Index position, Index tap) {
    Stencil const& s = conv.stencil;
    if (s.taps == 1 && s.side == 1) return x.at(position);
    auto [t, h, w] = y.place(position);
    t += tap / (s.side * s.side) - (s.is_causal ? s.taps - 1 : s.taps / 2);
    h += tap / s.side % s.side - s.side / 2;
    w += tap % s.side - s.side / 2;
    bool const is_inside =
        t >= (s.hides_first_frame ? 1 : 0) && t < y.frames && h >= 0 && h < y.height && w >= 0 && w < y.width;
    if (!is_inside && !s.replicates) return nullptr;
    return x.at((clamped<Index>(t, 0, y.frames - 1) + conv.upsample.lag()) / conv.upsample.time,
                clamped<Index>(h, 0, y.height - 1) / conv.upsample.space,
                clamped<Index>(w, 0, y.width - 1) / conv.upsample.space);
  }

  void operator()(Convolve const& conv) {
    normalize(conv.norm);
    std::vector<float> weight, bias;
    for (std::string const& layer : conv.layers) {
      for (float const value : checkpoint.read(layer + ".weight")) weight.push_back(value);
      for (float const value : conv.has_bias ? checkpoint.read(layer + ".bias") : std::vector<float>(y.channels))
        bias.push_back(value);
    }
    Index const taps = conv.stencil.taps * conv.stencil.side * conv.stencil.side;
    for (Index position = 0; position < y.positions; ++position) {
      double* const sums = y.at(position);
      for (Index tap = 0; tap < taps; ++tap) {
        double const* const from = sample(conv, position, tap);
        for (Index o = 0; from != nullptr && o < y.channels; ++o) {
          for (Index c = 0; c < x.channels; ++c) sums[o] += from[c] * weight[(o * x.channels + c) * taps + tap];
        }
      }
      for (Index o = 0; o < y.channels; ++o)
        sums[o] = activated(conv.activation, sums[o] + bias[o]) + (other != nullptr ? other->at(position)[o] : 0);
    }
  }

  void operator()(Normalize const& operation) {
    normalize(operation.norm);
    y = x;
  }

  void operator()(Attend const& attention) {
    Index const size = y.channels / attention.heads, frame = x.height * x.width;
    for (Index i = 0; i < y.positions * attention.heads; ++i) {
      Index const query = i / attention.heads, first = i % attention.heads * size;
      Index const end = attention.reach == Reach::whole_clip ? x.positions : (query / frame + 1) * frame;
      double total = 0;
      for (Index key = attention.reach == Reach::own_frame ? end - frame : 0; key < end; ++key) {
        double score = 0;
        for (Index c = first; c < first + size; ++c) score += x.at(query)[c] * x.at(key)[y.channels + c];
        double const weight = std::exp(score / std::sqrt(size));
        total += weight;
        for (Index c = first; c < first + size; ++c) y.at(query)[c] += weight * x.at(key)[2 * y.channels + c];
      }
      for (Index c = first; c < first + size; ++c) y.at(query)[c] /= total;
    }
  }

  void operator()(Rearrange const& operation) {
    Index const time = operation.block.time, side = operation.block.space;
    for (Index position = 0; position < y.positions; ++position) {
      auto const [t, h, w] = y.place(position);
      Index const late = t + operation.block.lag(), block = (late % time * side + h % side) * side + w % side;
      for (Index c = 0; c < y.channels; ++c) {
        double& value = y.at(position)[c] =
            x.at(late / time, h / side, w / side)[operation.sources[block * y.channels + c]];
        if (operation.other == Rearrange::Other::added) value += other->at(position)[c];
        if (operation.other == Rearrange::Other::first_frame && t == 0) value = other->at(position)[c];
      }
    }
  }

  void operator()(Embed const& embedding) {
    auto const table = checkpoint.read(embedding.table), token = checkpoint.read(embedding.class_token);
    Index const sides[] = {x.frames, x.height, x.width};
    std::copy(x.values.begin(), x.values.end(), y.values.begin());
    for (Index c = 0; c < x.channels; ++c) y.at(x.positions)[c] = double{token[c]} + table[c];
    for (Index position = 0; position < x.positions; ++position) {
      for (Index row = 0; row < volume(Shape(embedding.sides.begin(), embedding.sides.end())); ++row) {
        double share = 1;
        for (Index axis = 2, rest = row; axis >= 0; rest /= embedding.sides[axis--]) {
          auto const trained = static_cast<double>(embedding.sides[axis]);
          double const at =
              (static_cast<double>(x.place(position)[axis]) + 0.5) * trained / static_cast<double>(sides[axis]) - 0.5;
          share *= greater(
              0.0, 1 - std::abs(clamped(at, 0.0, trained - 1) - static_cast<double>(rest % embedding.sides[axis])));
        }
        for (Index c = 0; c < x.channels; ++c) y.at(position)[c] += share * table[(1 + row) * x.channels + c];
      }
    }
  }

  Checkpoint const& checkpoint;
  Field x;
  Field* other;
  Field y;
};

}  // namespace

std::vector<double> plain_decode(Model const& model, std::vector<double> const& z, Shape const& sides) {
  Shape const video = model.video_shape({1, sides[0], sides[1], sides[2], sides[3]});
  std::vector<double> result(volume(video));
  Index const clips = model.timing == Timing::own_frame ? sides[1] : 1;
  Shape const clip{sides[0], sides[1] / clips, sides[2], sides[3]};
  for (Index number = 0; number < clips; ++number) {
    std::vector<Field> fields(1, Field(model.forms[0], clip));
    for (Index i = 0, count = fields[0].positions; i < volume(clip); ++i)
      fields[0].at(i % count)[i / count] = z[(i / count * clips + number) * count + i % count];
    for (Operation const& operation : model.operations) {
      Interpreter step{model.checkpoint, fields[operation.inputs[0]],
                       operation.inputs.size() > 1 ? &fields[operation.inputs[1]] : nullptr,
                       Field(model.forms[fields.size()], clip)};
      std::visit(step, operation.kind);
      fields.push_back(step.y);
    }
    for (Index i = 0, count = volume(video) / video[1] / clips; i < count * video[1]; ++i)
      result[(i / count * clips + number) * count + i % count] = fields.back().at(i % count)[i / count];
  }
  return result;
}

}  // namespace shardops::test
