#pragma once

// The library as the extension module sees it. This header has neither Kokkos nor Python, so a GPU's compiler never
// meets the module. One call is made at a time, after `enter`.

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shardops/core/element.hpp"
#include "shardops/core/group.hpp"
#include "shardops/core/shape.hpp"
#include "shardops/deck/schema.hpp"
#include "shardops/ops/conv3d/options.hpp"
#include "shardops/ops/disco/options.hpp"
#include "shardops/ops/tiled/options.hpp"

namespace shardops {
class Comm;
}

namespace shardops::python {

using Address = std::uintptr_t;

/// A contiguous tensor that the caller owns.
struct Array {
  Address data = 0;
  Element element = Element::float32;
  Shape shape;
};
using MaybeArray = std::optional<Array>;

/// "cpu", or "cuda", which is PyTorch's name for an AMD GPU too.
char const* device_type();

/// Where the next calls run. The first starts Kokkos, on its GPU; -1 stands for that one, or at first for the current
/// one.
void enter(int threads, int device, Address stream);

/// Ranks that something else joins. Addresses in messages are the device's, and the others the host's.
struct ProcessGroup {
  /// The peer, the address and the bytes.
  using Messages = std::vector<std::tuple<int, Address, Index>>;

  int rank, size;
  std::function<void(Address own, Index bytes, Address all)> all_gather;
  /// Starts the messages, and returns what waits for them.
  std::function<std::function<void()>(Messages const& sends, Messages const& receives)> start;
};

class Ranks {
 public:
  /// This process alone.
  Ranks();
  /// Both are collective. The handle is Fortran's.
  explicit Ranks(int mpi_handle);
  explicit Ranks(ProcessGroup group);

  Comm const& comm() const { return *comm_; }
  Group const& group() const;

 private:
  std::shared_ptr<Comm> comm_;
};

/// The memory of all plans.
Index held_bytes();

// Plans take this rank's tensors, in device memory. The operands' type is that of their first tensor.

/// A convolution.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual void set_weights(Array const& weight, MaybeArray const& bias) = 0;
  virtual void run(Array const& x, Array const& y) = 0;
  virtual void backward(Array const& x, Array const& grad_y, MaybeArray const& grad_x, MaybeArray const& grad_weight,
                        MaybeArray const& grad_bias) = 0;
};

/// Ranks split the input channels, and each gets the whole of y.
std::shared_ptr<Layer> conv3d_layer(Ranks const& ranks, Shape const& x, Array const& weight, MaybeArray const& bias,
                                    Conv3dOptions const& options);

/// psi is built from `filter`, or else given as its indices, with local latitudes, and its values. Each rank gets its
/// own share of the parameters' gradients.
std::shared_ptr<Layer> disco_layer(Ranks const& polar, Ranks const& azimuth, std::array<Index, 4> const& x,
                                   std::array<Index, 4> const& y, std::optional<DiscoFilter> const& filter,
                                   std::vector<Array> const& psi, Array const& weight, MaybeArray const& bias,
                                   DiscoConvOptions const& options);

class Loss {
 public:
  virtual ~Loss() = default;
  /// Gives this rank's loss, and its shares of the gradients of the scale and the bias. `gradients` are those of image
  /// and text, or none. See SiglipLoss::weigh_text_gradient.
  virtual std::array<double, 3> run(Array const& image, Array const& text, double scale, double bias,
                                    std::vector<Array> const& gradients, std::optional<double> text_weight) = 0;
};

std::shared_ptr<Loss> siglip_plan(Ranks const& ranks, Array const& image, bool gradients);

/// By inner product. `results` are the scores, the ids and the labels.
void find_neighbours(Ranks const& ranks, Array const& queries, Array const& train, bool train_transposed,
                     Array const& labels, Index k, std::array<Array, 3> const& results);

/// Every rank gives the whole latent, and gets the whole video.
class Decode {
 public:
  virtual ~Decode() = default;
  virtual Shape video_shape() const = 0;
  virtual std::vector<std::string> warnings() const = 0;
  virtual void run(Array const& z, Array const& video) = 0;
};

Shape trilinear_video_shape(Shape const& z, TiledDecodeOptions const& options);
std::shared_ptr<Decode> trilinear_plan(Ranks const& ranks, Array const& z, TiledDecodeOptions options);
/// Throws what a plan would about the folder alone.
void check_checkpoint(std::string const& folder);
std::shared_ptr<Decode> checkpoint_plan(Ranks const& ranks, std::string const& folder, Array const& z,
                                        TiledDecodeOptions const& tiles, bool tf32);

/// Those of the operators, and then that of [run].
std::vector<deck::Schema> schemas();

/// A deck's one step, whose tensors are "@arrays/NAME": whole arrays in the host's memory, the same on every rank.
class Step {
 public:
  /// With its name, its type and its shape.
  using Tensor = std::tuple<std::string, Element, Shape>;

  /// Does not communicate.
  Step(Ranks ranks, std::string const& deck, std::map<std::string, Shape> const& shapes);

  /// Inputs have the names of their arrays.
  std::vector<Tensor> inputs() const;
  std::vector<Tensor> outputs() const;
  std::vector<std::string> warnings() const;

  /// Collective. Every rank gets the whole outputs. Returns what ran.
  std::string run(std::vector<Address> const& inputs, std::vector<Address> const& outputs) const;

 private:
  struct Draft;

  Ranks ranks_;
  std::shared_ptr<Draft const> draft_;
};

}  // namespace shardops::python
