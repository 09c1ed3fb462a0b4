#include "shardops/ops/siglip/device/split_rows.hpp"

#include <cmath>

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/exec/octets.hpp"

namespace shardops::siglip {

/// Tensor cores cut off each term that they add, which makes a dot product of like rows short by parts in a million,
/// and the logits' scale multiplies that. So a row's high parts are multiples of one step, about 2^-12 of its length.
/// Every sum of their products then fits 24 bits, and there is nothing to cut.
void split_rows(Space const& space, In<float, 2> rows, Side which, double factor, double reach, Out<float16, 2> split) {
  Index const width = side(split, 1) / sections;
  // Only one run's share of the length counts.
  auto const step_per_length = static_cast<float>(0x1.f8p-12 * std::sqrt(lesser(1.0, 1.0 * long_run_terms / width)));
  // A low part is off by about 2^-14 steps, which must stay under 1e-5 in a logit.
  auto const longest_step = static_cast<float>(factor / greater(8 * reach, factor * 0x1p-15));
  auto const gain = static_cast<float>(factor);
  int const low_at = low_section(which);
  for_each_row(
      space, "shardops::siglip::split", side(rows, 0), width, KOKKOS_LAMBDA(Team const& lanes, Index i) {
        auto const scaled = [&](Index j) {
          Octet<float> values = load_octet(rows, i, j);
          for (float& value : values.values) value *= gain;
          return values;
        };
        double const squares = sum_of_octets(lanes, width, [&](Index j) {
          Octet<float> const values = scaled(j);
          return dot_of_octets<float>(values, values);
        });
        float const wanted = lesser(sqrtf(static_cast<float>(squares)) * step_per_length, longest_step);
        float const step = ldexpf(1, ilogbf(greater(wanted, 0x1p-24F)));
        float const per_step = 1 / step;
        for_each_octet(lanes, width, [&](Index j) {
          Octet<float> const values = scaled(j);
          Octet<float16> high;
          Octet<float16> low;
          Octet<float16> other;
          for (int k = 0; k < octet; ++k) {
            high[k] = float16(rintf(values[k] * per_step) * step);
            low[k] = float16(values[k] - high[k]);
            other[k] = low_at == 0 ? high[k] : float16(values[k]);
          }
          store_aligned_octet(&split(i, low_at * width + j), low);
          store_aligned_octet(&split(i, (1 - low_at) * width + j), other);
          store_aligned_octet(&split(i, high_section * width + j), high);
        });
      });
}

}  // namespace shardops::siglip
