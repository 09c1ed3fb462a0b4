// Equal rows tie for every query, and no error bound can tell them apart. Only the first k of them can be neighbours.

#include <cstdint>
#include <limits>
#include <vector>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/knn/device/train_set.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {

/// What a row's hash says of it.
struct Duplicate {
  /// The first row with that hash, which may be the row itself.
  std::uint64_t original : 63;
  /// Whether k earlier rows have it.
  std::uint64_t surplus : 1;
};

/// A row's hash on the way to the host, and what it says on the way back.
union HashOrDuplicate {
  std::uint64_t hash;
  Duplicate duplicate;
};

/// Counts the frequent hashes in fixed memory, by a majority vote in each slot: those that share a slot wear down its
/// holder.
class FrequentHashes {
 public:
  Duplicate add(std::uint64_t hash, Index row, Index k) {
    Slot& slot = slots_[hash % slots_.size()];
    if (slot.hold == 0) slot = {hash, row, 0, 0};
    bool const holds = slot.hash == hash;
    slot.hold += holds ? 1 : -1;
    slot.copies += holds ? 1 : 0;
    return {static_cast<std::uint64_t>(holds ? slot.original : row), holds && slot.copies > k};
  }

 private:
  struct Slot {
    std::uint64_t hash;
    Index original;
    Index copies;
    Index hold;
  };
  std::vector<Slot> slots_ = std::vector<Slot>(1 << 16);
};

template <class T>
void hash_rows(Space const& space, In<T, 2> rows, Out<HashOrDuplicate, 1> hashes) {
  for_each_team(
      space, "shardops::knn::hashes", side(rows, 0), memory_is_host ? 1 : 32, 0,
      KOKKOS_LAMBDA(Team const& team, Index i) {
        auto const hash = team_sum<std::uint64_t>(team, {0, side(rows, 1)}, [&](Index j) {
          constexpr std::uint64_t odd = 0x9e3779b97f4a7c15U;
          double const value = rows(i, j);
          std::uint64_t bits = 0;
          __builtin_memcpy(&bits, &value, sizeof bits);
          bits = ((bits ^ bits >> 32) + j * odd) * odd;
          bits = (bits ^ bits >> 29) * odd;
          return bits ^ bits >> 32;
        });
        if (team.team_rank() == 0) hashes(i).hash = hash;
      });
}

/// Whether the rows of `run` really equal their originals.
template <class T>
bool are_equal(Space const& space, In<T, 2> rows, Range run, In<HashOrDuplicate, 1> hashes) {
  Index differences = 0;
  Kokkos::parallel_reduce(
      "shardops::knn::compare_duplicates", Kokkos::RangePolicy<Space>(space, 0, run.size()),
      KOKKOS_LAMBDA(Index i, Index & sum) {
        auto const original = static_cast<Index>(hashes(i).duplicate.original);
        if (original == run.begin + i) return;
        for (Index j = 0; j < side(rows, 1); ++j) sum += rows(original, j) != rows(run.begin + i, j) ? 1 : 0;
      },
      differences);
  return differences == 0;
}

template <class R>
void exclude_surplus(Space const& space, In<HashOrDuplicate, 1> hashes, Range run, Out<R, 1> terms) {
  R const excluded = std::numeric_limits<R>::quiet_NaN();
  for_each(
      space, "shardops::knn::exclude_duplicates", run.size(), KOKKOS_LAMBDA(Index i) {
        if (hashes(i).duplicate.surplus != 0) terms(run.begin + i) = excluded;
      });
}

template <class T>
void exclude_duplicates(Space const& space, In<T, 2> rows, Index k, Out<Real<T>, 1> terms) {
  Buffer<HashOrDuplicate> const hashes("shardops::knn::hashes", lesser(side(rows, 0), rows_per_launch(side(rows, 1))));
  if (side(rows, 0) <= k) return;
  FrequentHashes frequent;
  for (Index index = 0; index * hashes.size() < side(rows, 0); ++index) {
    Range const run = piece({0, side(rows, 0)}, hashes.size(), index);
    hash_rows<T>(space, rows_of(rows, run), view_of(hashes));
    std::vector<HashOrDuplicate> host = to_host(space, hashes.data(), run.size());
    for (Index i = 0; i < run.size(); ++i) host[i].duplicate = frequent.add(host[i].hash, run.begin + i, k);
    copy_to_device(space, hashes.data(), host.data(), run.size() * Index{sizeof(HashOrDuplicate)});
    // After two different rows with one hash, the counts mean nothing.
    if (!are_equal<T>(space, rows, run, view_of(hashes))) break;
    exclude_surplus<Real<T>>(space, view_of(hashes), run, terms);
  }
  space.fence();
}

template void exclude_duplicates<float>(Space const&, In<float, 2>, Index, Out<float, 1>);
template void exclude_duplicates<double>(Space const&, In<double, 2>, Index, Out<double, 1>);
template void exclude_duplicates<bfloat16>(Space const&, In<bfloat16, 2>, Index, Out<float, 1>);

}  // namespace shardops::knn
