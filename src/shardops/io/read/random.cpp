// Random tensors. Each value is made from the seed and its index alone, so any rank can make any box.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "shardops/core/error.hpp"
#include "shardops/core/heartbeat.hpp"
#include "shardops/io/hash.hpp"
#include "shardops/io/read/origin.hpp"

namespace shardops::io {
namespace {

/// Values made at once, which stay in the first-level cache.
constexpr Index batch = 2048;

/// Normal values by the ziggurat method (Marsaglia and Tsang, 2000): layers of equal area cover the density, and
/// nearly every draw ends after one multiplication and one comparison.
class Ziggurat {
 public:
  Ziggurat() {
    double const area = tail * density(tail) + std::sqrt(std::acos(0.0)) * std::erfc(tail / std::sqrt(2.0));
    width_[0] = area / density(tail);
    width_[1] = tail;
    for (int i = 1; i + 1 < layers; ++i)
      width_[i + 1] = std::sqrt(-2 * std::log(area / width_[i] + density(width_[i])));
    std::transform(width_.begin(), width_.end(), height_.begin(), density);
  }

  double operator()(std::uint64_t bits) const {
    auto const layer = bits % layers;
    double const x = static_cast<double>(static_cast<std::int64_t>(bits) >> 11) * 0x1p-52 * width_[layer];
    return std::fabs(x) < width_[layer + 1] ? x : at_edge(bits, x);
  }

 private:
  static constexpr int layers = 256;
  /// Where the lowest layer's tail begins, so that the top layer ends at the peak.
  static constexpr double tail = 3.6541528853610088;

  static double density(double x) { return std::exp(-x * x / 2); }
  /// In (0, 1].
  static double fraction(std::uint64_t bits) { return static_cast<double>((bits >> 11) + 1) * 0x1p-53; }

  [[gnu::noinline]] double at_edge(std::uint64_t bits, double x) const {
    if (auto const layer = bits % layers; layer > 0) {
      double const y = height_[layer] + fraction(split_mix(bits, 0)) * (height_[layer + 1] - height_[layer]);
      return y < density(x) ? x : (*this)(split_mix(bits, 1));
    }
    for (std::uint64_t draw = 0;; draw += 2) {
      double const beyond = -std::log(fraction(split_mix(bits, draw))) / tail;
      if (-2 * std::log(fraction(split_mix(bits, draw + 1))) > beyond * beyond) return std::copysign(tail + beyond, x);
    }
  }

  std::array<double, layers + 1> width_{};
  std::array<double, layers + 1> height_{};
};

/// Rounds runs of a tensor's values into memory.
class Generator {
 public:
  explicit Generator(RandomTensor const& tensor)
      : tensor_(tensor), state_(split_mix(tensor.seed, 0)), row_(tensor.shape.empty() ? 1 : tensor.shape.back()) {}

  template <class T>
  void fill(Index first, Index count, T* values) {
    while (count > 0) {
      Index const length = std::min({count, batch, tensor_.normalize ? row_ - first % row_ : count});
      double const scale = tensor_.normalize ? scale_of_row(first / row_) : 1;
      // Measuring a short row has just made its values.
      bool const is_made = tensor_.normalize && row_ <= batch;
      if (!is_made) make(first, length);
      double const* const made = made_.data() + (is_made ? first % row_ : 0);
      for (Index i = 0; i < length; ++i) values[i] = static_cast<T>(made[i] * scale);
      first += length;
      values += length;
      count -= length;
    }
  }

 private:
  void make(Index first, Index count) {
    static Ziggurat const normal;
    std::uint64_t const state = state_;
    if (tensor_.normal) {
      for (Index i = 0; i < count; ++i) made_[i] = normal(split_mix(state, first + i));
    } else {
      // With more than 24 bits, float32 would round some values up to 1.
      for (Index i = 0; i < count; ++i) made_[i] = static_cast<int>(split_mix(state, first + i) >> 40) * 0x1p-24;
    }
  }

  double scale_of_row(Index row) {
    if (row == measured_row_) return scale_;
    double squares = 0;
    for (Index done = 0; done < row_; done += batch) {
      if (done > 0) heartbeat();
      Index const count = std::min(batch, row_ - done);
      make(row * row_ + done, count);
      for (Index i = 0; i < count; ++i) squares += made_[i] * made_[i];
    }
    measured_row_ = row;
    scale_ = squares > 0 ? 1 / std::sqrt(squares) : 0;
    return scale_;
  }

  RandomTensor const& tensor_;
  std::uint64_t state_;
  Index row_;
  Index measured_row_ = -1;
  double scale_ = 1;
  std::array<double, batch> made_{};
};

class RandomOrigin : public Origin {
 public:
  explicit RandomOrigin(RandomTensor tensor) : tensor_(std::move(tensor)) {
    if (std::any_of(shape().begin(), shape().end(), [](Index side) { return side < 0; })) {
      throw InputError(fmt::format("the shape {} has a negative side", to_string(shape())));
    }
    volume(shape());
  }

  Shape const& shape() const final { return tensor_.shape; }

  void read(Lattice const& lattice, std::vector<Window> const& windows) const override {
    // Making so many values that are not wanted costs about as much as starting a new piece.
    constexpr Index longest_gap = 256;
    Generator generator(tensor_);
    std::vector<std::byte> scratch;
    auto const make = [&](Window const& piece) {
      Box const around = lattice.around(piece.box);
      if (volume(around) == volume(piece.box) && piece.is_row_major()) {
        fill(generator, Window::row_major(around, piece.element, piece.first));
      } else {
        scratch.resize(volume(around) * size_of(piece.element));
        fill(generator, Window::row_major(around, piece.element, scratch.data()));
        copy_values({piece.box, piece.element, scratch.data(), lattice.strides_in(around)}, piece);
      }
      heartbeat();
    };
    for (Window const& window : windows) {
      Box const around = lattice.around(window.box);
      Shape const cell = cell_of(extents(around), Shape(around.size(), 1), piece_elements);
      lattice.for_each_cell(window.box, corner_of(around), cell, [&](Box const& box) {
        lattice.for_each_cluster(box, box.size(), longest_gap, [&](Box const& cluster) { make(window.part(cluster)); });
      });
    }
  }

  void require_readable_as(Element element) const override {
    if (element == Element::int64) throw InputError("a random tensor holds reals, where whole numbers are needed");
  }

  std::string fingerprint() const override {
    return fmt::format("{} {} seed {} normalize {}", tensor_.normal ? "normal" : "uniform", to_string(shape()),
                       tensor_.seed, tensor_.normalize);
  }

 private:
  /// `piece` is row-major.
  void fill(Generator& generator, Window const& piece) const {
    Shape const stride = strides(shape());
    Index const run = run_length(piece.box, shape());
    visit_real(piece.element, [&](auto type) {
      auto* values = reinterpret_cast<decltype(type)*>(piece.first);
      for_each_piece(piece.box, run, [&](Box const& part) {
        Index first = 0;
        for (std::size_t axis = 0; axis < part.size(); ++axis) first += part[axis].begin * stride[axis];
        generator.fill(first, run, values);
        values += run;
      });
    });
  }

  RandomTensor tensor_;
};

}  // namespace

std::unique_ptr<Origin> open_origin(RandomTensor const& tensor) { return std::make_unique<RandomOrigin>(tensor); }

}  // namespace shardops::io
