#pragma once

// Tiled decoding by plain float64 loops that store every tile, and what the suite's files share.

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "shardops/ops/tiled/arithmetic.hpp"
#include "shardops/ops/tiled/kernel.hpp"
#include "shardops/ops/tiled/tiled_decode.hpp"
#include "support/testing.hpp"

namespace shardops::test {

using At = std::array<Index, 5>;

/// A tensor [B, C, T, H, W] on the host.
struct Volume {
  explicit Volume(Shape const& sides) : shape(sides), values(volume(sides)) {}
  Volume(Shape sides, std::vector<double> all) : shape(std::move(sides)), values(std::move(all)) {}

  double& operator[](At const& at) { return values[offset(at)]; }
  double operator[](At const& at) const { return values[offset(at)]; }
  Index offset(At const& at) const;

  Shape shape;
  std::vector<double> values;
};

void for_each_index(Shape const& shape, FunctionRef<void(At const&)> visit);

using PlainDecoder = std::function<Volume(Volume const& tile)>;

/// The factors along T, H and W.
std::array<Index, 3> upsampling(TiledDecodeOptions const& options);
PlainDecoder plain_trilinear(TiledDecodeOptions const& options);
/// Before the last rounding to the output type.
Volume plain_video(Volume const& z, TiledDecodeOptions const& options, PlainDecoder const& decode);

struct Setting {
  Shape z;
  TiledDecodeOptions options;
};

/// A small setting with any options that a plan for `operand` takes.
Setting random_setting(Random& random, Element operand);

/// The kernels that apply to a setting.
std::vector<std::string> kernel_names(Setting const& setting, bool has_decoder);

/// The values of these boxes, one after another.
std::vector<double> part_of(Volume const& video, std::vector<Box> const& boxes);

/// Within the tolerance of `output_type`: for bfloat16, 99% are `want` rounded, and the rest near. For uint8,
/// each is the nearest level, or either one near a tie.
testing::AssertionResult same_video(std::vector<double> const& got, std::vector<double> const& want,
                                    Element output_type);

/// What a rank has of z.
enum class Given { all, part };

/// Runs the plan, and gives this rank's part.
template <class T>
std::vector<double> decoded_part(TiledDecode<T>& plan, int rank, Volume const& z, Element output_type,
                                 Given given = Given::all) {
  Tensor<T, 5> const latent(z.shape, z.values);
  Tensor<T, 1> const latent_part({volume(plan.latent_part(rank))}, part_of(z, plan.latent_part(rank)));
  return tiled::visit_video_type(output_type, [&](auto value) {
    Index const size = volume(plan.part(rank));
    Tensor<decltype(value), 1> const video({size}, std::vector<double>(size, 201));
    Index const allocations = buffer_usage().allocations;
    given == Given::all ? plan.run(Space(), latent.view(), video.view())
                        : plan.run_on_part(Space(), latent_part.view(), video.view());
    EXPECT_EQ(buffer_usage().allocations, allocations);
    return video.values();
  });
}

/// Runs a plain decoder on the host, and checks and counts what it is asked to do.
template <class T>
class HostDecoder : public TileDecoder<T> {
 public:
  HostDecoder(Index channels, PlainDecoder plain) : channels_(channels), plain_(std::move(plain)) {}

  Index channels() const override { return channels_; }

  void prepare(std::vector<Shape> const& tile_shapes) override {
    for (Shape const& shape : tile_shapes) EXPECT_TRUE(calls.emplace(shape, 0).second);
  }

  void decode(Space const& space, In<T, 5> tile, Out<Real<T>, 5> decoded) override {
    ++calls.at(shape_of(tile));
    auto const latents = to_host(space, tile.data(), tile.size());
    Volume const made = plain_({shape_of(tile), {latents.begin(), latents.end()}});
    EXPECT_EQ(made.shape, shape_of(decoded));
    std::vector<Real<T>> const values(made.values.begin(), made.values.end());
    copy_to_device(space, decoded.data(), values.data(), values.size() * sizeof(Real<T>));
  }

  /// By the shape of the tile.
  std::map<Shape, Index> calls;

 private:
  Index channels_;
  PlainDecoder plain_;
};

}  // namespace shardops::test
