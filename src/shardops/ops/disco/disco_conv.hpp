#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "shardops/comm/comm.hpp"
#include "shardops/exec/space.hpp"
#include "shardops/ops/disco/options.hpp"

namespace shardops {

/// A ready-made psi, or rather this rank's part of it. The ranks of a polar communicator hold psi between them,
/// divided in any way, and every polar communicator holds the same psi. Entries may come in any order; repeats add.
template <class T>
struct DiscoPsi {
  /// [3, entries]: the rows k, t and h * W + w. In a transposed layer they are k, h and t * W' + w.
  In<Index, 2> indices;
  /// [entries]
  In<Real<T>, 1> values;
  /// The input latitude h counts from this rank's first, not from the north pole.
  bool local_latitudes = false;
};

/// The shapes of this rank's parts of x [B, C, H, W] and y [B, O, H', W']. B may be 0.
struct DiscoShards {
  std::array<Index, 4> x{};
  std::array<Index, 4> y{};
};

/// Where DiscoConv::backward writes. Each has the shape of this rank's own tensor, and is left out if unset. All ranks
/// leave out the same ones.
template <class T>
struct DiscoGradients {
  std::optional<Out<Real<T>, 4>> x{};
  std::optional<Out<Real<T>, 3>> weight{};
  std::optional<Out<Real<T>, 1>> bias{};
  /// Where ranks hold the same weights but different parts of y, each gets the sum over them all, or else just its own
  /// share of that sum.
  bool sum_over_ranks = true;
  /// Gets what `run` would give, in the same call, so that halos travel once.
  std::optional<Out<Real<T>, 4>> y{};
};

/// The discrete-continuous convolution on the sphere, for T = float, double or bfloat16.
///
/// Latitudes, north first, are split over `polar` and longitudes over `azimuth`, in the order of their ranks. Parts may
/// have any size, 0 included, and y need not be split like x. The ranks of one azimuth communicator have the same
/// latitudes, and those of one polar communicator the same longitudes. Ranks exchange only what their filters reach.
template <class T>
class DiscoConv {
 public:
  using Psi = std::variant<DiscoFilter, DiscoPsi<T>>;

  /// Collective over both communicators. weight [O, C / groups, K] and bias [O], which may be empty, are the same on
  /// every rank. They and psi are copied in the order of `space`, which it waits for. Throws InputError on every rank.
  DiscoConv(Space const& space, Comm const& polar, Comm const& azimuth, DiscoShards const& shards, Psi const& psi,
            In<T, 3> weight, In<Real<T>, 1> bias, DiscoConvOptions const& options = {});
  /// The same, for ranks that hold whole circles of latitude.
  DiscoConv(Space const& space, Comm const& polar, DiscoShards const& shards, Psi const& psi, In<T, 3> weight,
            In<Real<T>, 1> bias, DiscoConvOptions const& options = {})
      : DiscoConv(space, polar, polar.split(polar.rank(), 0), shards, psi, weight, bias, options) {}
  /// The same two on the default instance.
  DiscoConv(Comm const& polar, Comm const& azimuth, DiscoShards const& shards, Psi const& psi, In<T, 3> weight,
            In<Real<T>, 1> bias, DiscoConvOptions const& options = {})
      : DiscoConv(Space(), polar, azimuth, shards, psi, weight, bias, options) {}
  DiscoConv(Comm const& polar, DiscoShards const& shards, Psi const& psi, In<T, 3> weight, In<Real<T>, 1> bias,
            DiscoConvOptions const& options = {})
      : DiscoConv(Space(), polar, shards, psi, weight, bias, options) {}
  DiscoConv(DiscoConv&& other) noexcept;
  DiscoConv& operator=(DiscoConv&& other) noexcept;
  ~DiscoConv();

  /// Collective. Copies a weight of the same shape, and a bias or none, in the order of `space`. It keeps psi and
  /// allocates nothing on the device. Throws InputError on every rank, and then changes nothing.
  void set_weights(Space const& space, In<T, 3> weight, In<Real<T>, 1> bias);

  /// Collective. x and y have the shapes given to the constructor, and do not overlap.
  void run(Space const& space, In<T, 4> x, Out<Real<T>, 4> y);

  /// Collective, for a plan with `gradients`. The gradients of the sum of grad_y * y, for this x and the latest
  /// weights. grad_y has the shape of this rank's y.
  void backward(Space const& space, In<T, 4> x, In<T, 4> grad_y, DiscoGradients<T> const& gradients);

  /// What runs: "filters_first simd gemm; kernel host_filters_first", for one.
  std::string algorithm() const;

 private:
  struct Plan;
  std::unique_ptr<Plan> plan_;
};

extern template class DiscoConv<float>;
extern template class DiscoConv<double>;
extern template class DiscoConv<bfloat16>;

}  // namespace shardops
