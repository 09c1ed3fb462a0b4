#include "support/testing.hpp"

#include <algorithm>
#include <cmath>

#include "shardops/core/error.hpp"

namespace shardops::test {

std::vector<Kernel> kernels() {
  if (runs_on_host()) return {Kernel::simd, Kernel::team};
  return {Kernel::team};
}

testing::AssertionResult ran(std::string const& algorithm, std::string const& kernel_name) {
  if ((algorithm + ";").find("; kernel " + kernel_name + ";") != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << algorithm << "\" ran, not " << kernel_name;
}

Index Random::integer(Index low, Index high) { return std::uniform_int_distribution<Index>(low, high)(engine_); }
double Random::real(double low, double high) { return std::uniform_real_distribution<double>(low, high)(engine_); }
bool Random::chance(double probability) { return real(0, 1) < probability; }

std::vector<double> Random::normal(Index count) {
  std::normal_distribution<double> distribution;
  std::vector<double> values(count);
  for (double& value : values) value = distribution(engine_);
  return values;
}

std::vector<Range> Random::parts(Index size, int count) {
  std::vector<Index> cuts{0, size};
  for (int i = 1; i < count; ++i) cuts.push_back(chance(0.2) ? cuts[integer(0, i)] : integer(0, size));
  std::sort(cuts.begin(), cuts.end());
  std::vector<Range> ranges(count);
  for (int i = 0; i < count; ++i) ranges[i] = {cuts[i], cuts[i + 1]};
  return ranges;
}

std::vector<double> slice(std::vector<double> const& values, Shape const& shape, Box const& box) {
  Shape const stride = strides(shape);
  std::vector<double> part(volume(box));
  for (std::size_t i = 0; i < part.size(); ++i) {
    auto rest = static_cast<Index>(i);
    Index offset = 0;
    for (auto axis = box.size(); axis-- > 0; rest /= box[axis].size()) {
      offset += (box[axis].begin + rest % box[axis].size()) * stride[axis];
    }
    part[i] = values.at(offset);
  }
  return part;
}

testing::AssertionResult close(std::vector<double> const& got, std::vector<double> const& want, double bound) {
  if (got.size() != want.size()) return testing::AssertionFailure() << got.size() << " values, not " << want.size();
  double error = 0;
  double norm = 0;
  double worst = 0;
  double largest = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    bool const both_finite = std::isfinite(got[i]) && std::isfinite(want[i]);
    if (!both_finite && got[i] != want[i] && !(std::isnan(got[i]) && std::isnan(want[i]))) {
      return testing::AssertionFailure() << "value " << i << " is " << got[i] << ", not " << want[i];
    }
    if (!both_finite) continue;
    error += (got[i] - want[i]) * (got[i] - want[i]);
    norm += want[i] * want[i];
    worst = std::max(worst, std::abs(got[i] - want[i]));
    largest = std::max(largest, std::abs(want[i]));
  }
  if (error <= bound * bound * norm && worst <= 10 * bound * largest) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "L2 error " << std::sqrt(error) << " of " << std::sqrt(norm) << ", worst "
                                     << worst << " of " << largest << ", bound " << bound;
}

std::string refusal(FunctionRef<void()> call) {
  try {
    call();
  } catch (InputError const& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace shardops::test
