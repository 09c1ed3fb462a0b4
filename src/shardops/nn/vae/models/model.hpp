#pragma once

// The decoder of a trained autoencoder, as a list of operations that name their weights. It holds no data.

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "shardops/core/activation.hpp"
#include "shardops/core/files/checkpoint.hpp"
#include "shardops/nn/vae/norm_kind.hpp"

namespace shardops::vae {

/// The size of a value, in terms of the latent's.
struct Form {
  /// The frames that the first so many latent frames give.
  Index frames_before(Index latents) const { return latents == 0 ? 0 : latents * time - lag; }

  Index channels;
  /// How much T is enlarged, and how many frames fewer than that the first latent frame gives.
  Index time = 1;
  Index lag = 0;
  /// How much H and W are enlarged.
  Index space = 1;
  /// One more position follows those of the frames.
  bool has_class_token = false;
};

struct Norm {
  NormKind kind = NormKind::none;
  /// Of channels.
  Index groups = 1;
  double eps = 0;
  /// Either may be empty.
  std::string weight{};
  std::string bias{};
  bool then_silu = false;
};

inline Norm then_silu(Norm norm) {
  norm.then_silu = true;
  return norm;
}

/// Nearest neighbour, or channels moved into place.
struct Enlargement {
  Index time = 1;
  Index space = 1;
  /// The first frame stays one frame.
  bool is_causal = true;

  Index lag() const { return is_causal ? time - 1 : 0; }
};

/// A convolution's stencil, and what it finds beyond the clip.
struct Stencil {
  /// Along T, and along H and W: 1 or 3.
  Index taps = 1;
  Index side = 1;
  /// The nearest sample, and not zeros.
  bool replicates = false;
  /// It reaches back in time alone.
  bool is_causal = true;
  /// It takes the first frame for zeros.
  bool hides_first_frame = false;
};

/// Normalises, enlarges, convolves and activates; or in place of the last, adds the operation's second input.
struct Convolve {
  /// Layers that each make an equal share of the outputs. Their tensors are NAME.weight and NAME.bias.
  std::vector<std::string> layers;
  Stencil stencil{};
  Norm norm{};
  Enlargement upsample{};
  Activation activation = Activation::none;
  bool has_bias = true;
};

struct Normalize {
  Norm norm;
};

/// Which frames a position attends to.
enum class Reach { own_frame, earlier_frames, whole_clip };

/// The input's channels are the queries, keys and values, each with its heads one after another.
struct Attend {
  Index heads;
  Reach reach;
};

/// Spreads each position's channels over a block of positions.
struct Rearrange {
  /// What the operation's second input is for.
  enum class Other { nothing, added, first_frame };

  Enlargement block;
  /// [t, h, w, channel] in the block: the channel of the input that goes there.
  std::vector<int> sources;
  Other other;
};

/// Adds a table of positions, stretched from the sides that it was trained at, and appends a class token.
struct Embed {
  std::string table;
  std::string class_token;
  std::array<Index, 3> sides;
};

/// Value 0 is the latent, and value i + 1 is what operation i makes.
using Value = std::size_t;

struct Operation {
  std::variant<Convolve, Normalize, Attend, Rearrange, Embed> kind;
  std::vector<Value> inputs;
};

/// What a frame depends on.
enum class Timing { own_frame, earlier_frames, whole_clip };

/// How the model's class in diffusers lays out its tiles.
enum class DiffusersTiles { none, by_overlap, by_stride, by_stride_and_in_time };

/// The calls that add an operation check its weights against the checkpoint, and throw InputError.
class Model {
 public:
  /// The channel of the input for a place (t, h, w, channel) in a block.
  using Source = std::function<Index(Index, Index, Index, Index)>;

  /// Knows the family from the folder's config.json. Throws InputError.
  explicit Model(std::string const& folder);

  Value latent(Index channels);
  Value convolve(Value x, Index channels, Convolve const& conv, std::optional<Value> residual = {});
  Value normalize(Value x, Norm const& norm);
  Value attend(Value qkv, Attend const& attention);
  Value rearrange(Value x, Index channels, Enlargement const& block, Source const& source,
                  Rearrange::Other use = Rearrange::Other::nothing, Value other = 0);
  Value embed(Value x, Embed const& embedding);
  Index channels(Value x) const { return forms[x].channels; }

  /// Of a latent [B, C, T, H, W].
  Shape video_shape(Shape const& z) const;

  Checkpoint checkpoint;
  /// The `_class_name` of config.json.
  std::string family;
  std::vector<Form> forms;
  std::vector<Operation> operations;
  std::vector<std::string> warnings;

  Timing timing = Timing::whole_clip;
  DiffusersTiles diffusers_tiles = DiffusersTiles::none;
  /// The side of the squares of pixels that diffusers blends as one.
  Index patch = 1;
  /// To the range from -1 to 1.
  bool clamps = false;
  /// One latent frame gives only the first of its frames.
  bool makes_stills = false;
  /// z * scale + shift undoes the diffusion model's scaling. Each has one value, one for each channel, or none.
  std::vector<double> latent_scale, latent_shift;

 private:
  void require(std::string const& name, Shape const& shape);
  void require(Norm const& norm, Index channels);
  Value add(Operation operation, Form const& form);

  std::set<std::string> used_;
};

// One for each family. They read its settings and add its operations.
void describe_hunyuan(Model& model, Config& config);
void describe_wan(Model& model, Config& config);
void describe_image(Model& model, Config& config);
void describe_vit(Model& model, Config& outer);

}  // namespace shardops::vae
