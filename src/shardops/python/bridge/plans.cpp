#include "shardops/nn/vae/models/model.hpp"
#include "shardops/ops/tiled/plan/tiling.hpp"
#include "shardops/python/bridge/calls.hpp"
#include "shardops/shardops.hpp"

namespace shardops::python {
namespace {

/// For x of `Axes` axes and a weight of `WeightAxes`.
template <class T, class Plan, class Gradients, int Axes, int WeightAxes>
class LayerOf final : public Layer {
 public:
  LayerOf(Plan plan, bool sums_over_ranks) : plan_(std::move(plan)), sums_over_ranks_(sums_over_ranks) {}

  void set_weights(Array const& weight, MaybeArray const& bias) override {
    plan_.set_weights(current_space(), view<T, WeightAxes>(weight), view_or_empty<R>(bias));
  }
  void run(Array const& x, Array const& y) override { plan_.run(current_space(), view<T, Axes>(x), view<R, Axes>(y)); }
  void backward(Array const& x, Array const& grad_y, MaybeArray const& grad_x, MaybeArray const& grad_weight,
                MaybeArray const& grad_bias) override {
    plan_.backward(
        current_space(), view<T, Axes>(x), view<T, Axes>(grad_y),
        Gradients{view<R, Axes>(grad_x), view<R, WeightAxes>(grad_weight), view<R, 1>(grad_bias), sums_over_ranks_});
  }

 private:
  using R = Real<T>;

  Plan plan_;
  bool sums_over_ranks_;
};

template <class T>
class LossOf final : public Loss {
 public:
  explicit LossOf(SiglipLoss<T> plan) : plan_(std::move(plan)) {}

  std::array<double, 3> run(Array const& image, Array const& text, double scale, double bias,
                            std::vector<Array> const& gradients, std::optional<double> text_weight) override {
    if (text_weight || is_weighted_) plan_.weigh_text_gradient(text_weight.value_or(1));
    is_weighted_ = text_weight.has_value();
    auto const gradient = [&](int i) { return gradients.empty() ? Out<Real<T>, 2>() : view<Real<T>, 2>(gradients[i]); };
    SiglipLossResult const result =
        plan_.run(current_space(), view<T, 2>(image), view<T, 2>(text), scale, bias, gradient(0), gradient(1));
    return {result.rank_loss, result.rank_grad_scale, result.rank_grad_bias};
  }

 private:
  SiglipLoss<T> plan_;
  bool is_weighted_ = false;
};

template <class T, class Plan>
class DecodeOf final : public Decode {
 public:
  explicit DecodeOf(Plan plan) : plan_(std::move(plan)) {}

  Shape video_shape() const override { return plan_.video_shape(); }
  std::vector<std::string> warnings() const override { return plan_.warnings(); }
  void run(Array const& z, Array const& video) override {
    plan_.run(current_space(), view<T, 5>(z),
              visit_result(video.element, [&](auto value) { return VideoOut(view<decltype(value), 5>(video)); }));
  }

 private:
  Plan plan_;
};

template <class T>
std::shared_ptr<Decode> checkpoint_plan_of(Comm const& comm, std::string const& folder, Shape const& z,
                                           CheckpointDecodeOptions const& options) {
  return std::make_shared<DecodeOf<T, CheckpointDecode<T>>>(
      CheckpointDecode<T>(current_space(), comm, folder, z, options));
}

}  // namespace

std::shared_ptr<Layer> conv3d_layer(Ranks const& ranks, Shape const& x, Array const& weight, MaybeArray const& bias,
                                    Conv3dOptions const& options) {
  return visit_real(weight.element, [&](auto value) -> std::shared_ptr<Layer> {
    using T = decltype(value);
    Conv3d<T> plan(current_space(), ranks.comm(), Conv3dPartition::input_channels, x, view<T, 5>(weight),
                   view_or_empty<Real<T>>(bias), options);
    return std::make_shared<LayerOf<T, Conv3d<T>, Conv3dGradients<T>, 5, 5>>(std::move(plan), true);
  });
}

std::shared_ptr<Layer> disco_layer(Ranks const& polar, Ranks const& azimuth, std::array<Index, 4> const& x,
                                   std::array<Index, 4> const& y, std::optional<DiscoFilter> const& filter,
                                   std::vector<Array> const& psi, Array const& weight, MaybeArray const& bias,
                                   DiscoConvOptions const& options) {
  return visit_real(weight.element, [&](auto value) -> std::shared_ptr<Layer> {
    using T = decltype(value);
    using Psi = typename DiscoConv<T>::Psi;
    Psi const form =
        filter ? Psi(*filter) : Psi(DiscoPsi<T>{view<Index, 2>(psi.at(0)), view<Real<T>, 1>(psi.at(1)), true});
    DiscoConv<T> plan(current_space(), polar.comm(), azimuth.comm(), {x, y}, form, view<T, 3>(weight),
                      view_or_empty<Real<T>>(bias), options);
    return std::make_shared<LayerOf<T, DiscoConv<T>, DiscoGradients<T>, 4, 3>>(std::move(plan), false);
  });
}

std::shared_ptr<Loss> siglip_plan(Ranks const& ranks, Array const& image, bool gradients) {
  SiglipLossOptions options;
  options.gradients = gradients;
  return visit_real(image.element, [&](auto value) -> std::shared_ptr<Loss> {
    using T = decltype(value);
    return std::make_shared<LossOf<T>>(
        SiglipLoss<T>(current_space(), ranks.comm(), image.shape.at(0), image.shape.at(1), options));
  });
}

void find_neighbours(Ranks const& ranks, Array const& queries, Array const& train, bool train_transposed,
                     Array const& labels, Index k, std::array<Array, 3> const& results) {
  KnnOptions options;
  options.k = k;
  options.train_transposed = train_transposed;
  options.max_batch = greater<Index>(ranks.comm().max(queries.shape.at(0)) * ranks.comm().size(), 1);
  visit_real(queries.element, [&](auto value) {
    using T = decltype(value);
    Knn<T> plan(current_space(), ranks.comm(), view<T, 2>(train), view<Index, 1>(labels), options);
    plan.run(current_space(), view<T, 2>(queries), view<Real<T>, 2>(results[0]), view<Index, 2>(results[1]),
             view<Index, 2>(results[2]));
    current_space().fence();
  });
}

Shape trilinear_video_shape(Shape const& z, TiledDecodeOptions const& options) {
  return tiled::Tiling(z, options, tiled::trilinear_channels, Element::float32).video;
}

std::shared_ptr<Decode> trilinear_plan(Ranks const& ranks, Array const& z, TiledDecodeOptions options) {
  options.replicate = true;
  return visit_real(z.element, [&](auto value) -> std::shared_ptr<Decode> {
    using T = decltype(value);
    return std::make_shared<DecodeOf<T, TiledDecode<T>>>(
        TiledDecode<T>(current_space(), ranks.comm(), z.shape, options));
  });
}

void check_checkpoint(std::string const& folder) { vae::Model const model(folder); }

std::shared_ptr<Decode> checkpoint_plan(Ranks const& ranks, std::string const& folder, Array const& z,
                                        TiledDecodeOptions const& tiles, bool tf32) {
  CheckpointDecodeOptions options{tiles};
  options.replicate = true;
  options.tf32 = tf32;
  return (z.element == Element::bfloat16 ? checkpoint_plan_of<bfloat16>
                                         : checkpoint_plan_of<float>)(ranks.comm(), folder, z.shape, options);
}

}  // namespace shardops::python
