// Equal rows tie for every query, and no error bound can tell them apart. Only the first k of them can be neighbours.

#include <cstdint>
#include <limits>
#include <vector>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"
#include "shardops/ops/knn/train_set.hpp"

namespace shardops::knn {

/// What a row's fingerprint says of it.
struct Verdict {
  /// The first row with that fingerprint, which may be the row itself.
  std::uint64_t original : 63;
  /// Whether k earlier rows have it.
  std::uint64_t surplus : 1;
};

/// A row's fingerprint on the way to the host, and the verdict on the way back.
union Note {
  std::uint64_t fingerprint;
  Verdict verdict;
};

/// Counts the frequent fingerprints in fixed memory: those that share a slot wear down its holder.
class Census {
 public:
  Verdict add(std::uint64_t fingerprint, Index row, Index k) {
    Slot& slot = slots_[fingerprint % slots_.size()];
    if (slot.hold == 0) slot = {fingerprint, row, 0, 0};
    bool const holds = slot.fingerprint == fingerprint;
    slot.hold += holds ? 1 : -1;
    slot.copies += holds ? 1 : 0;
    return {static_cast<std::uint64_t>(holds ? slot.original : row), holds && slot.copies > k};
  }

 private:
  struct Slot {
    std::uint64_t fingerprint;
    Index original;
    Index copies;
    Index hold;
  };
  std::vector<Slot> slots_ = std::vector<Slot>(1 << 16);
};

template <class T>
void take_fingerprints(Space const& space, Matrix<T const> rows, Note* notes) {
  for_each_team(
      space, "shardops::knn::fingerprints", rows.rows, memory_is_host ? 1 : 32, 0,
      KOKKOS_LAMBDA(Team const& team, Index i) {
        auto const fingerprint = team_sum<std::uint64_t>(team, {0, rows.columns}, [&](Index j) {
          constexpr std::uint64_t odd = 0x9e3779b97f4a7c15U;
          double const value = rows(i, j);
          std::uint64_t bits = 0;
          __builtin_memcpy(&bits, &value, sizeof bits);
          bits = ((bits ^ bits >> 32) + j * odd) * odd;
          bits = (bits ^ bits >> 29) * odd;
          return bits ^ bits >> 32;
        });
        if (team.team_rank() == 0) notes[i].fingerprint = fingerprint;
      });
}

/// Whether the rows of `run` really equal their originals.
template <class T>
bool verdicts_hold(Space const& space, Matrix<T const> rows, Range run, Note const* notes) {
  Index differences = 0;
  Kokkos::parallel_reduce(
      "shardops::knn::compare_copies", Kokkos::RangePolicy<Space>(space, 0, run.size()),
      KOKKOS_LAMBDA(Index i, Index & sum) {
        auto const original = static_cast<Index>(notes[i].verdict.original);
        if (original == run.begin + i) return;
        for (Index j = 0; j < rows.columns; ++j) sum += rows(original, j) != rows(run.begin + i, j) ? 1 : 0;
      },
      differences);
  return differences == 0;
}

template <class R>
void strike(Space const& space, Note const* notes, Index count, R* terms) {
  R const struck = std::numeric_limits<R>::quiet_NaN();
  for_each(
      space, "shardops::knn::strike_copies", count, KOKKOS_LAMBDA(Index i) {
        if (notes[i].verdict.surplus != 0) terms[i] = struck;
      });
}

template <class T>
void strike_surplus_copies(Space const& space, Matrix<T const> rows, Index k, Real<T>* terms) {
  Buffer<Note> const notes("shardops::knn::fingerprints", lesser(rows.rows, rows_per_launch(rows.columns)));
  if (rows.rows <= k) return;
  Census census;
  for (Index index = 0; index * notes.size() < rows.rows; ++index) {
    Range const run = piece({0, rows.rows}, notes.size(), index);
    take_fingerprints(space, rows.block(run), notes.data());
    std::vector<Note> host = to_host(space, notes.data(), run.size());
    for (Index i = 0; i < run.size(); ++i) host[i].verdict = census.add(host[i].fingerprint, run.begin + i, k);
    copy_to_device(space, notes.data(), host.data(), run.size() * Index{sizeof(Note)});
    // After two different rows with one fingerprint, the counts mean nothing.
    if (!verdicts_hold(space, rows, run, notes.data())) break;
    strike(space, notes.data(), run.size(), terms + run.begin);
  }
  space.fence();
}

template void strike_surplus_copies<float>(Space const&, Matrix<float const>, Index, float*);
template void strike_surplus_copies<double>(Space const&, Matrix<double const>, Index, double*);
template void strike_surplus_copies<bfloat16>(Space const&, Matrix<bfloat16 const>, Index, float*);

}  // namespace shardops::knn
