#include "shardops/ops/disco/dist/mesh.hpp"

#include <algorithm>
#include <exception>

#include "shardops/core/error.hpp"
#include "shardops/exec/copy.hpp"

namespace shardops::disco {
namespace {

/// Runs `work`, which is collective within each group across `group`, and throws its error on all of `group`.
void spread_error(Group const& group, FunctionRef<void()> work) {
  std::exception_ptr error;
  try {
    work();
  } catch (std::exception const&) {
    error = std::current_exception();
  }
  group.agree([&] {
    if (error) std::rethrow_exception(error);
  });
}

/// Sends counts[i] of `values`, in turn, to polar rank i. Returns what came, and sets `counts` to its sizes.
template <class V>
std::vector<V> deal(Space const& space, Mesh const& mesh, std::vector<V> const& values, std::vector<Index>& counts) {
  std::vector<Range> const out = ranges_of(counts);
  counts = mesh.polar.all_to_all(counts);
  std::vector<Range> const in = ranges_of(counts);
  Buffer<V> outgoing;
  Buffer<V> incoming;
  std::vector<V> result;
  mesh.agree([&] {
    outgoing = to_device(space, "shardops::disco::deal", values);
    incoming = Buffer<V>("shardops::disco::deal", in.back().end);
    result.resize(incoming.size());
  });
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int peer = 0; peer < mesh.polar.size(); ++peer) {
    sends.emplace_back(peer, outgoing.data() + out[peer].begin, out[peer].size());
    receives.emplace_back(peer, incoming.data() + in[peer].begin, in[peer].size());
  }
  mesh.polar.exchange(space, sends, receives);
  copy_to_host(space, result.data(), incoming.data(), incoming.size() * Index{sizeof(V)});
  return result;
}

}  // namespace

void Mesh::agree(FunctionRef<void()> work) const {
  spread_error(azimuth, [&] { polar.agree(work); });
}

void Mesh::require_same(std::string const& key, std::vector<Index> const& values) const {
  spread_error(azimuth, [&] { polar.require_same(key, values); });
  spread_error(polar, [&] { azimuth.require_same(key, values); });
}

Split Mesh::split(DiscoShards const& shards) const {
  agree([&] {
    for (auto const& [key, sides] : {std::pair{"x", shards.x}, std::pair{"y", shards.y}}) {
      if (*std::min_element(sides.begin(), sides.end()) >= 0 && greater(sides[2], sides[3]) <= most_columns) continue;
      throw InputError(key, std::string(key) + " has the shape " + to_string({sides.begin(), sides.end()}) +
                                " on a rank; its grid's sides must be from 0 to " + std::to_string(most_columns));
    }
  });
  spread_error(polar, [&] {
    azimuth.require_same("in an azimuth communicator, the number of latitudes of x and y",
                         Shape{shards.x[2], shards.y[2]});
  });
  spread_error(azimuth, [&] {
    polar.require_same("in a polar communicator, the number of longitudes of x and y", Shape{shards.x[3], shards.y[3]});
  });
  return {ranges_of(polar.all_gather(shards.x[2])), ranges_of(polar.all_gather(shards.y[2])),
          ranges_of(azimuth.all_gather(shards.x[3])), ranges_of(azimuth.all_gather(shards.y[3]))};
}

std::vector<Nonzero> Mesh::route(Space const& space, Split const& split, std::vector<Nonzero> entries) const {
  if (polar.size() == 1) return entries;
  std::vector<Index> counts(polar.size());
  for (Nonzero const& entry : entries) ++counts[owner_of(split.out_rows, entry.t)];
  return deal(space, *this, entries, counts);
}

std::vector<std::vector<Index>> Mesh::readers(Space const& space, Split const& split, Reach const& reach) const {
  std::vector<Index> rows;
  std::vector<Index> counts(polar.size());
  for (Index row = reach.rows.begin; row < reach.rows.end; ++row) {
    if (reach.of(row) == Reach::unread || split.rows[polar.rank()].contains(row)) continue;
    rows.push_back(row);
    ++counts[owner_of(split.rows, row)];
  }
  // Ranks of one azimuth communicator that disagreed would wait for each other's arcs.
  std::uint64_t digest = 0;
  for (Index const columns : reach.columns) digest = digest * 1'000'003 + static_cast<std::uint64_t>(columns);
  spread_error(polar, [&] {
    azimuth.require_same("in an azimuth communicator, a digest of psi_indices", Shape{static_cast<Index>(digest)});
  });
  std::vector<Index> const asked = deal(space, *this, rows, counts);
  std::vector<std::vector<Index>> lists;
  for (Range const part : ranges_of(counts)) lists.emplace_back(asked.begin() + part.begin, asked.begin() + part.end);
  return lists;
}

}  // namespace shardops::disco
