#include "shardops/run/trials/trial.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/team.hpp"

namespace shardops::run {

template <class T>
void poison(Space const& space, Out<T, 1> values) {
  using Wide = std::conditional_t<std::is_integral_v<T>, Index, double>;
  auto const mark = static_cast<T>(std::is_integral_v<T> ? Wide{-1} : std::numeric_limits<Wide>::quiet_NaN());
  for_each(
      space, "shardops::run::poison", grid_of(values), KOKKOS_LAMBDA(Index i) { values(i) = mark; });
}

/// `part` begins at a multiple of the number of buckets.
template <class T>
void add_to_buckets(Space const& space, In<T, 1> values, Range part, Out<double, 1> sums, Out<double, 1> exact_sums) {
  Index const buckets = side(sums, 0);
  bool const is_integer = std::is_same_v<T, Index>;
  double const largest = std::numeric_limits<double>::max();
  for_each(
      space, "shardops::run::sketch", buckets, KOKKOS_LAMBDA(Index bucket) {
        double sum = 0;
        double exact_sum = 0;
        for (Index i = part.begin + bucket; i < part.end; i += buckets) {
          std::uint64_t bits = static_cast<std::uint64_t>(i) * 0x9e3779b97f4a7c15U;
          bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
          double const value = static_cast<double>(values(i)) * (bits >> 63 == 0 ? 1 : -1);
          if (is_integer) {
            exact_sum += value;
          } else if (-largest <= value && value <= largest) {
            sum += value;
          } else {
            exact_sum += static_cast<double>(1 + (bits >> 48));
          }
        }
        sums(bucket) += sum;
        exact_sums(bucket) += exact_sum;
      });
}

double timed(Group const& group, FunctionRef<void()> work) {
  group.barrier();
  auto const start = std::chrono::steady_clock::now();
  work();
  Space().fence();
  return group.max(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

std::optional<double> Trial::first_run(Blueprint const& blueprint) const {
  plan = {};
  try {
    plan = blueprint.build(comm, inputs, outputs);
  } catch (InputError const& error) {
    if (std::string(error.key()) != "kernel_name") throw;
    return std::nullopt;
  }
  for (Port const& port : blueprint.outputs) {
    Shard const& shard = outputs[port.name];
    visit_result(shard.element, [&](auto value) {
      using T = decltype(value);
      poison<T>(Space(), view_of(shard.data<T>(), volume(shard.boxes)));
    });
  }
  Space().fence();
  return timed(comm, [&] { plan.run(Space()); });
}

Sketch sketch_of(Shard const& shard, Index buckets) {
  Index const count = volume(shard.boxes);
  buckets = lesser(buckets, count);
  if (buckets == 0) return {};
  Space const space;
  Buffer<double> const memory("shardops::run::sketch", 2 * buckets);
  double* const sums = memory.data();
  zero_bytes(space, sums, memory.size() * Index{sizeof(double)});
  // So few rows of buckets at a time stay in a host's cache, and let a signal be noticed.
  Index const per_launch = 64 * buckets;
  for (Index first = 0; first < count; first += per_launch) {
    visit_result(shard.element, [&](auto value) {
      using T = decltype(value);
      add_to_buckets<T>(space, view_of(shard.data<T>(), count), {first, lesser(first + per_launch, count)},
                        view_of(sums, buckets), view_of(sums + buckets, buckets));
    });
  }
  // One level for each value of a bucket. With random signs, many of them mostly cancel.
  auto const per_bucket = static_cast<double>(ceil_div(count, buckets));
  double const rounding = shard.element == Element::uint8 ? std::min(per_bucket, 2 * std::sqrt(per_bucket)) : 0;
  return {to_host(space, sums, buckets), to_host(space, sums + buckets, buckets), rounding};
}

double error_of(Group const& group, Sketch const& found, Sketch const& expected) {
  double const infinity = std::numeric_limits<double>::infinity();
  auto const distance = [&](std::size_t i) {
    return std::max(std::abs(found.sums[i] - expected.sums[i]) - found.rounding, 0.0);
  };
  double largest = 0;
  double worst = found.exact_sums == expected.exact_sums ? 0 : infinity;
  for (std::size_t i = 0; worst < infinity && i < found.sums.size(); ++i) {
    largest = std::max(largest, std::abs(expected.sums[i]));
    worst = std::max(worst, distance(i));
  }
  worst = group.max(worst);
  if (worst == 0 || worst == infinity) return worst;
  largest = group.max(largest);
  if (largest == 0) return infinity;
  // Over the largest value, so that the squares neither overflow nor vanish.
  std::array<double, 2> squares{};
  for (std::size_t i = 0; i < found.sums.size(); ++i) {
    double const difference = distance(i) / largest;
    double const value = expected.sums[i] / largest;
    squares[0] += difference * difference;
    squares[1] += value * value;
  }
  group.sum(squares.data(), 2);
  return std::max(worst / largest / 10, std::sqrt(squares[0] / squares[1]));
}

double error_bound(Job const& job, JobStep const& step) {
  // No kernel of k-NN rounds its operands again: one that screens in a narrow type rescores what passes.
  bool const rounds_again = job.precision == Element::bfloat16 && step.op != "knn";
  Element const result = step.blueprint.outputs.front().element;
  if (rounds_again || result == Element::bfloat16) return 1e-2;
  if (step.allows_tf32) return 5e-3;
  return result == Element::float64 ? 1e-11 : 2e-5;
}

}  // namespace shardops::run
