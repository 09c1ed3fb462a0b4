#pragma once

#include <vector>

#include "shardops/ops/siglip/kernel.hpp"
#include "shardops/ops/siglip/siglip_loss.hpp"
#include "support/testing.hpp"

namespace shardops::test {

/// A whole job, which every rank knows.
struct Problem {
  Index features = 0;
  std::vector<double> image;
  std::vector<double> text;
  double scale = 1;
  double bias = 0;
  SiglipLossOptions options;
  std::vector<Range> shards;
  /// Whether a run has to make a scaled copy of an input.
  bool is_out_of_range = false;

  Index rows() const { return shards.back().end; }
};

/// What one rank gets.
struct Answer {
  SiglipLossResult result;
  std::vector<double> grad_image;
  std::vector<double> grad_text;
};

/// Rows of about unit length, each text like its image, cut at random among `ranks`.
Problem random_problem(Random& random, Index rows, Index features, int ranks);

/// Those that apply to it, in operands of type T.
template <class T = float>
std::vector<std::string> kernels_for(Problem const& problem) {
  return siglip::kernels().names(siglip::Problem{problem.options, element_of<T>(), problem.features});
}

/// By plain loops in float64.
Answer plain_answer(Problem const& problem, int rank);

/// Runs one plan `runs` times.
template <class T>
Answer solve(Comm const& comm, Problem const& problem, int runs = 1);

/// Rounds the inputs to T, and holds every kernel that applies against the plain loops.
template <class T>
void expect_right(Comm const& comm, Problem problem, double bound = tolerance<T>);

}  // namespace shardops::test
