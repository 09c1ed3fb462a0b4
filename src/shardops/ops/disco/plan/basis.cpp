#include "shardops/ops/disco/plan/basis.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "shardops/core/error.hpp"
#include "shardops/core/shape.hpp"
#include "shardops/ops/disco/plan/grid.hpp"

namespace shardops::disco {
namespace {

constexpr int longest_side = 64;

struct Sides {
  int n;
  int m;
};

Sides sides_of(DiscoFilter const& filter) {
  Shape const& shape = filter.kernel_shape;
  auto const fits = [](Index side) { return side >= 1 && side <= longest_side; };
  if (shape.empty() || shape.size() > 2 || !std::all_of(shape.begin(), shape.end(), fits)) {
    throw InputError("kernel_shape", "kernel_shape = " + to_string(shape) + " must be one or two integers from 1 to " +
                                         std::to_string(longest_side));
  }
  bool const one_sector = shape.size() == 1 && filter.basis == DiscoBasis::piecewise_linear;
  return {static_cast<int>(shape.front()), one_sector ? 1 : static_cast<int>(shape.back())};
}

/// Hats in r, on rings that are cut into hats in phi.
class PiecewiseLinear final : public Basis {
 public:
  PiecewiseLinear(Sides sides, double radius)
      : rings_(sides.n / 2), sectors_(sides.m), centres_(sides.n % 2), spacing_(2 * radius / (sides.n + 1)) {}

  void evaluate(double r, double phi, std::vector<Value>& values) const override {
    // The centre has no bearing, and without a central function the values there would be rounding noise.
    if (centres_ == 0 && r == 0) phi = 0;
    if (centres_ == 1 && r <= spacing_) values.push_back({0, 1 - r / spacing_});
    for (int ring = 0; ring < rings_; ++ring) {
      double const middle = (ring + (centres_ == 1 ? 1.0 : 0.5)) * spacing_;
      for (int sector = 0; sector < sectors_ && std::abs(r - middle) <= spacing_; ++sector) {
        std::optional<double> value = hat(r - middle, phi, sector);
        // Without a central function the innermost hats go on through the centre.
        if (centres_ == 0 && sectors_ > 1) {
          if (auto const beyond = hat(r + middle, phi - pi, sector)) value = value.value_or(0) + *beyond;
        }
        if (value) values.push_back({centres_ + ring * sectors_ + sector, *value});
      }
    }
  }

  bool is_isotropic(Index k) const override { return sectors_ == 1 || k < centres_; }

 private:
  std::optional<double> hat(double off_ring, double phi, int sector) const {
    if (std::abs(off_ring) > spacing_) return std::nullopt;
    double const radial = 1 - std::abs(off_ring) / spacing_;
    if (sectors_ == 1) return radial;
    double const width = 2 * pi / sectors_;
    double const turn = std::abs(phi - (sector * width - pi));
    double const angle = std::min(turn, std::abs(2 * pi - turn));
    if (angle > width) return std::nullopt;
    return radial * (1 - angle / width);
  }

  int rings_;
  int sectors_;
  int centres_;
  double spacing_;
};

/// Products of plane waves under a Hann window.
class Harmonic final : public Basis {
 public:
  Harmonic(Sides sides, double radius, bool normalized) : sides_(sides), radius_(radius), scale_(sides.n * sides.m, 1) {
    if (normalized) scale_ = inverse_norms();
  }

  void evaluate(double r, double phi, std::vector<Value>& values) const override {
    double const s = r / radius_;
    double const window = std::pow(std::cos(pi * s / 2), 2);
    Waves const across = waves(s * std::sin(phi), sides_.m);
    Waves const along = waves(s * std::cos(phi), sides_.n);
    for (int i = 0, k = 0; i < sides_.n; ++i) {
      for (int j = 0; j < sides_.m; ++j, ++k) values.push_back({k, window * across[j] * along[i] * scale_[k]});
    }
  }

  bool is_isotropic(Index k) const override { return k == 0; }

 private:
  using Waves = std::array<double, longest_side + 1>;

  static Waves waves(double x, int count) {
    Waves result;
    result[0] = 1;
    for (int i = 1, frequency = 1; i < count; i += 2, ++frequency) {
      result[i] = std::sin(frequency * pi * x);
      result[i + 1] = std::cos(frequency * pi * x);
    }
    return result;
  }

  /// Trained weights depend on this very quadrature, coarse as it is.
  std::vector<double> inverse_norms() const {
    constexpr int radii = 50;
    constexpr int angles = 200;
    std::vector<double> sums(scale_.size());
    std::vector<Value> values;
    for (int i = 0; i < radii * angles; ++i) {
      double const s = (i % radii + 0.5) / radii;
      int const angle = i / radii;
      values.clear();
      evaluate(s * radius_, 2 * pi * angle / angles, values);
      for (auto const [k, value] : values) sums[k] += value * value * s;
    }
    for (double& sum : sums) sum = 1 / std::max(std::sqrt(sum * 2 * pi / (radii * angles)), 1e-12);
    return sums;
  }

  Sides sides_;
  double radius_;
  std::vector<double> scale_;
};

class Zernike final : public Basis {
 public:
  Zernike(int degrees, double radius) : degrees_(degrees), radius_(radius) {}

  void evaluate(double r, double phi, std::vector<Value>& values) const override {
    // radial[m] is R_d^m where d - m is even, and R_(d-1)^m elsewhere. Unlike the sum of factorials, this is stable.
    std::array<double, longest_side + 1> radial{1};
    for (int d = 0, k = 0; d < degrees_; ++d) {
      for (int m = d % 2; m <= d && d > 0; m += 2) {
        radial[m] = r / radius_ * (radial[std::abs(m - 1)] + radial[m + 1]) - radial[m];
      }
      for (int m = -d; m <= d; m += 2, ++k) {
        double const norm = std::sqrt(pi * (m == 0 ? 2 : 1) / (2 * d + 2));
        values.push_back({k, radial[std::abs(m)] * (m < 0 ? std::sin(m * phi) : std::cos(m * phi)) / norm});
      }
    }
  }

  bool is_isotropic(Index k) const override {
    Index degree = 0;
    while (k > degree) k -= ++degree;
    return 2 * k == degree;
  }

 private:
  int degrees_;
  double radius_;
};

/// The first `count` zeros of J_order, as far as they are at most `limit`.
std::vector<double> bessel_zeros(int order, int count, double limit) {
  std::vector<double> zeros;
  // The first lies beyond `order`, and no two lie within 2.
  for (int start = order; start < limit && static_cast<int>(zeros.size()) < count; start += 2) {
    double low = start;
    double high = start + 2;
    bool const positive = jn(order, low) > 0;
    if ((jn(order, high) > 0) == positive) continue;
    for (int halving = 0; halving < 52; ++halving) {
      double const middle = (low + high) / 2;
      ((jn(order, middle) > 0) == positive ? low : high) = middle;
    }
    if (low <= limit) zeros.push_back(low);
  }
  return zeros;
}

/// The modes of a drum, by rising frequency.
class FourierBessel final : public Basis {
 public:
  FourierBessel(Sides sides, double radius) : radius_(radius) {
    double const limit = bessel_zeros(0, sides.n, pi * (sides.n + 1)).back();
    for (int order = 0; order <= sides.m; ++order) {
      for (double const zero : bessel_zeros(order, sides.n, limit)) {
        modes_.push_back({order, zero, 1 / (std::abs(jn(order + 1, zero)) * std::sqrt(order == 0 ? pi : pi / 2))});
      }
    }
    std::sort(modes_.begin(), modes_.end(), [](Mode const& a, Mode const& b) { return a.zero < b.zero; });
    for (Mode const& mode : modes_) isotropic_.insert(isotropic_.end(), mode.order == 0 ? 1 : 2, mode.order == 0);
  }

  void evaluate(double r, double phi, std::vector<Value>& values) const override {
    int k = 0;
    for (Mode const& mode : modes_) {
      double const radial = mode.scale * jn(mode.order, mode.zero * r / radius_);
      values.push_back({k++, radial * std::cos(mode.order * phi)});
      if (mode.order > 0) values.push_back({k++, radial * std::sin(mode.order * phi)});
    }
  }

  bool is_isotropic(Index k) const override { return isotropic_[k]; }
  Index size() const { return static_cast<Index>(isotropic_.size()); }

 private:
  struct Mode {
    int order;
    double zero;
    double scale;
  };

  double radius_;
  std::vector<Mode> modes_;
  std::vector<bool> isotropic_;
};

}  // namespace

std::unique_ptr<Basis> make_basis(DiscoFilter const& filter, double radius) {
  Sides const sides = sides_of(filter);
  switch (filter.basis) {
    case DiscoBasis::piecewise_linear:
      return std::make_unique<PiecewiseLinear>(sides, radius);
    case DiscoBasis::zernike:
      return std::make_unique<Zernike>(sides.n, radius);
    case DiscoBasis::fourier_bessel:
      return std::make_unique<FourierBessel>(sides, radius);
    default:
      return std::make_unique<Harmonic>(sides, radius, filter.basis == DiscoBasis::harmonic);
  }
}

BasisTraits traits_of(DiscoFilter const& filter) {
  if (filter.basis != DiscoBasis::piecewise_linear) return {static_cast<double>(filter_count(filter)), true, true};
  auto const [n, m] = sides_of(filter);
  double const spacing = 2.0 / (n + 1);
  double cover = n % 2 == 1 ? spacing * spacing : 0;
  for (int ring = 0; ring < n / 2; ++ring) {
    double const middle = (ring + (n % 2 == 1 ? 1.0 : 0.5)) * spacing;
    cover += std::min(m, 2) * (std::pow(middle + spacing, 2) - std::pow(std::max(middle - spacing, 0.0), 2));
  }
  return {cover, n == 1, m <= 2 || n == 1};
}

}  // namespace shardops::disco

namespace shardops {

Index filter_count(DiscoFilter const& filter) {
  auto const [n, m] = disco::sides_of(filter);
  switch (filter.basis) {
    case DiscoBasis::piecewise_linear:
      return n / 2 * m + n % 2;
    case DiscoBasis::zernike:
      return n * (n + 1) / 2;
    case DiscoBasis::fourier_bessel:
      return disco::FourierBessel({n, m}, 1).size();
    default:
      return n * m;
  }
}

}  // namespace shardops
