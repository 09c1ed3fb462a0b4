#include "shardops/ops/disco/plan/grid.hpp"

#include <cmath>

#include "shardops/core/heartbeat.hpp"

namespace shardops::disco {
namespace {

/// The Legendre polynomial P_n at the cosines of some angles, and there x P_n - P_(n-1), which is sin(theta) / n times
/// its derivative by theta.
struct Legendre {
  Legendre(Index n, double const* theta, Index count) : value(count), slope(count, 1.0) {
    std::vector<double> x(count);
    std::vector<double>& previous = slope;
    for (Index i = 0; i < count; ++i) value[i] = x[i] = std::cos(theta[i]);
    for (Index degree = 2; degree <= n; ++degree) {
      double const ratio = static_cast<double>(degree - 1) / static_cast<double>(degree);
      for (Index i = 0; i < count; ++i) previous[i] = x[i] * value[i] + ratio * (x[i] * value[i] - previous[i]);
      value.swap(previous);
      if (degree % 256 == 0) heartbeat();
    }
    for (Index i = 0; i < count; ++i) slope[i] = x[i] * value[i] - previous[i];
  }

  std::vector<double> value;
  std::vector<double> slope;
};

/// The zeros of P_n, or of its derivative, in the northern half: Newton's method from an asymptotic guess.
void find_zeros(Index n, bool of_derivative, double* theta, Index count) {
  auto const degree = static_cast<double>(n);
  double const rho = degree + 0.5;
  for (Index i = 0; i < count; ++i) {
    double const guess = (static_cast<double>(i) + (of_derivative ? 1.25 : 0.75)) * pi / rho;
    theta[i] = guess + (of_derivative ? -3 : 1) / (8 * rho * rho * std::tan(guess));
  }
  // The guess is worst at the pole, so the zeros that still move are the first few.
  for (int sweep = 0; sweep < 10 && count > 0; ++sweep) {
    Legendre const p(n, theta, count);
    Index moving = 0;
    for (Index i = 0; i < count; ++i) {
      double const sine = std::sin(theta[i]);
      double const step =
          of_derivative ? p.slope[i] / ((degree + 1) * p.value[i] * sine) : -p.value[i] * sine / (degree * p.slope[i]);
      theta[i] += step;
      if (std::abs(step) > 1e-10) moving = i + 1;
    }
    count = moving;
  }
}

std::vector<double> clenshaw_curtis(Index gaps, Range rows) {
  std::vector<double> cosine(gaps);
  for (Index i = 0; i < gaps; ++i) cosine[i] = std::cos(2 * pi * static_cast<double>(i) / static_cast<double>(gaps));
  std::vector<double> weights;
  for (Index row = rows.begin; row < rows.end; ++row) {
    double sum = 0;
    for (Index j = gaps / 2; j >= 1; --j) {
      sum += (2 * j == gaps ? 1 : 2) * cosine[row * j % gaps] / static_cast<double>(4 * j * j - 1);
    }
    weights.push_back((row % gaps == 0 ? 1 : 2) * (1 - sum) / static_cast<double>(gaps));
    heartbeat();
  }
  return weights;
}

std::vector<double> fejer(Index count, Range rows) {
  std::vector<double> cosine(2 * count);
  for (Index i = 0; i < 2 * count; ++i) cosine[i] = std::cos(pi * static_cast<double>(i) / static_cast<double>(count));
  std::vector<double> weights;
  for (Index row = rows.begin; row < rows.end; ++row) {
    double sum = 0;
    for (Index j = count / 2; j >= 1; --j)
      sum += cosine[(2 * row + 1) * j % (2 * count)] / static_cast<double>(4 * j * j - 1);
    weights.push_back(2 * (1 - 2 * sum) / static_cast<double>(count));
    heartbeat();
  }
  return weights;
}

}  // namespace

double evenly_spaced(double first, double last, Index count, Index i) {
  double const step = (last - first) / static_cast<double>(count - 1);
  if (i < count / 2) return std::fma(step, static_cast<double>(i), first);
  return std::fma(-step, static_cast<double>(count - 1 - i), last);
}

std::vector<double> colatitudes(DiscoGrid grid, Index count) {
  std::vector<double> theta(count, pi / 2);
  if (grid == DiscoGrid::equiangular || grid == DiscoGrid::equiangular_trapezoidal) {
    // Through the cosine, from the south, for the same last bits as in torch-harmonics.
    for (Index i = 0; i < count; ++i) {
      double const cosine = grid == DiscoGrid::equiangular
                                ? std::cos(evenly_spaced(pi, 0, count, i))
                                : static_cast<double>(i) * (2 / static_cast<double>(count - 1)) - 1;
      theta[count - 1 - i] = i == count - 1 ? 0 : std::acos(cosine);
    }
    return theta;
  }
  if (grid == DiscoGrid::cell_centred) {
    for (Index i = 0; i < count; ++i) theta[i] = pi * (static_cast<double>(i) + 0.5) / static_cast<double>(count);
    return theta;
  }
  Index const half = count / 2;
  if (grid == DiscoGrid::legendre_gauss) {
    find_zeros(count, false, theta.data(), half);
  } else {
    theta[0] = 0;
    find_zeros(count - 1, true, theta.data() + 1, half - 1);
  }
  for (Index i = 0; i < half; ++i) theta[count - 1 - i] = pi - theta[i];
  return theta;
}

std::vector<double> latitudes(DiscoGrid grid, std::vector<double> const& theta) {
  auto const count = static_cast<Index>(theta.size());
  bool const is_even = grid == DiscoGrid::equiangular || grid == DiscoGrid::cell_centred;
  auto const steps = static_cast<double>(has_poles(grid) ? count - 1 : count);
  std::vector<double> degrees(count);
  for (Index i = 0; i < count; ++i) {
    degrees[i] =
        is_even ? 90 * static_cast<double>(count - 1 - 2 * i) / steps : (theta[count - 1 - i] - theta[i]) / pi * 90;
  }
  return degrees;
}

std::vector<double> quadrature_weights(DiscoGrid grid, std::vector<double> const& theta, Range rows) {
  auto const count = static_cast<Index>(theta.size());
  if (grid == DiscoGrid::equiangular) return clenshaw_curtis(count - 1, rows);
  if (grid == DiscoGrid::cell_centred) return fejer(count, rows);
  auto const n = static_cast<double>(count);
  std::vector<double> weights(rows.size());
  if (grid == DiscoGrid::equiangular_trapezoidal) {
    for (Index i = 0; i < rows.size(); ++i) weights[i] = ((rows.begin + i) % (count - 1) == 0 ? 1 : 2) / (n - 1);
    return weights;
  }
  bool const gauss = grid == DiscoGrid::legendre_gauss;
  Legendre const p(gauss ? count : count - 1, theta.data() + rows.begin, rows.size());
  for (Index i = 0; i < rows.size(); ++i) {
    weights[i] = gauss ? 2 * std::pow(std::sin(theta[rows.begin + i]) / (n * p.slope[i]), 2)
                       : 2 / (n * (n - 1) * p.value[i] * p.value[i]);
  }
  return weights;
}

}  // namespace shardops::disco
