#pragma once

// What the suites of the library share. Every rank runs every test, so use EXPECT: an ASSERT that returns on one
// rank alone would leave the others waiting.

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/exec/kernel.hpp"
#include "shardops/exec/views.hpp"

namespace shardops::test {

/// All ranks, on the transport that SHARDOPS_TEST_TRANSPORT names, with messages cut into short pieces.
Comm const& world();

/// The forms of the kernels that this build can run.
std::vector<Kernel> kernels();

/// Whether a plan's algorithm() says that this kernel ran.
testing::AssertionResult ran(std::string const& algorithm, std::string const& kernel_name);

/// Seeded, so that every rank draws the same.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// Both ends included.
  Index integer(Index low, Index high);
  double real(double low, double high);
  bool chance(double probability = 0.5);
  std::vector<double> normal(Index count);
  /// `size` indices cut at random places, so that some parts are empty.
  std::vector<Range> parts(Index size, int count);

 private:
  std::mt19937_64 engine_;
};

/// The values as an operand of type T holds them.
template <class T>
std::vector<double> rounded_to(std::vector<double> values) {
  for (double& value : values) value = static_cast<Real<T>>(static_cast<T>(value));
  return values;
}

/// The elements of `box`, from a row-major tensor.
std::vector<double> slice(std::vector<double> const& values, Shape const& shape, Box const& box);

/// A tensor in device memory.
template <class T, int Rank>
class Tensor {
 public:
  Tensor(Shape const& shape, std::vector<double> const& values)
      : shape_(shape), buffer_(to_device("test", std::vector<T>(values.begin(), values.end()))) {}
  /// An output, filled with a value that no test expects.
  explicit Tensor(Shape const& shape) : Tensor(shape, std::vector<double>(volume(shape), -7.5e8)) {}

  Out<T, Rank> view() const { return shaped_view<Rank>(buffer_.data(), shape_); }

  std::vector<double> values() const {
    auto const host = to_host(Space(), buffer_.data(), buffer_.size());
    return {host.begin(), host.end()};
  }

 private:
  Shape shape_;
  Buffer<T> buffer_;
};

/// The relative L2 error that results in operands of type T may have.
template <class T>
constexpr double tolerance = std::is_same_v<T, double> ? 1e-11 : 2e-5;

/// The relative L2 error is within `bound`, no value is off by more than ten times that share of the largest, and
/// each NaN and each infinity, with its sign, is one in both.
testing::AssertionResult close(std::vector<double> const& got, std::vector<double> const& want, double bound);

/// The message of the InputError that `call` throws, or "no error".
std::string refusal(FunctionRef<void()> call);

}  // namespace shardops::test
