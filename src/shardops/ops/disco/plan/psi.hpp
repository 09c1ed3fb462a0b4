#pragma once

#include <exception>
#include <functional>
#include <mutex>
#include <tuple>
#include <vector>

#include "shardops/exec/host.hpp"
#include "shardops/ops/disco/plan/basis.hpp"
#include "shardops/ops/disco/plan/reach.hpp"

namespace shardops::disco {

/// An entry of psi, for one output row: filter k at input row h and longitude w of the finer grid, which is signed and
/// lies in (-width / 2, width / 2].
struct Tap {
  int k;
  int h;
  int w;
  double value;

  friend bool operator<(Tap const& a, Tap const& b) { return std::tie(a.k, a.h, a.w) < std::tie(b.k, b.h, b.w); }
};

/// Of some output rows: the time that Fourier space saves, and the arcs of those rows where it saves any.
struct FourierGain {
  double saving = 0;
  double arcs = 0;
};

struct WideRows {
  FourierGain device;
  FourierGain host;

  /// Adds `share` times another.
  WideRows plus(WideRows const& other, double share = 1) const {
    return {{device.saving + share * other.device.saving, device.arcs + share * other.device.arcs},
            {host.saving + share * other.host.saving, host.arcs + share * other.host.arcs}};
  }
};

/// The whole of psi, as the cost model sees it.
struct PsiSummary {
  double entries = 0;
  BasisTraits traits{};
  /// The largest Reach::depth, and ReachSummary::padding.
  Index depth = 0;
  Index padding = 0;
  WideRows wide{};
};

/// The part of psi that makes one rank's output rows.
struct PsiRows {
  Reach reach;
  /// How many filters have a tap at a point that has any, on average.
  double cover = 1;
  /// The taps of an output row, sorted and distinct. Any thread may call it.
  std::function<std::vector<Tap>(Index t)> taps;
};

/// `make(t)` for each of `rows`, on all threads.
template <class Make>
auto map_rows(Range rows, Make const& make) {
  std::vector<decltype(make(Index{}))> results(rows.size());
  std::mutex mutex;
  std::exception_ptr error;
  host_for("shardops::disco::plan", rows.size(), [&](Index row, int /*worker*/) {
    try {
      results[row] = make(rows.begin + row);
    } catch (std::exception const&) {
      std::lock_guard const lock(mutex);
      error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
  return results;
}

}  // namespace shardops::disco
