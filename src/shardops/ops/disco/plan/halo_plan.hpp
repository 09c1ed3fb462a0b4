#pragma once

// Who sends what. First the polar ranks exchange whole rows of their own columns. Then the azimuth ranks exchange
// arcs, of the rows just received too, so that corners need no message of their own.

#include <limits>
#include <vector>

#include "shardops/ops/disco/plan/reach.hpp"

namespace shardops::disco {

/// A place in a stack of blocks, each [planes, points]. x is one such block, and so is each message.
struct Place {
  /// The points of a plane in all earlier blocks, and in this one.
  Index before = 0;
  Index points = 0;
  Index offset = 0;

  SHARDOPS_HOST_DEVICE Index index(Index plane, Index planes) const {
    return before * planes + plane * points + offset;
  }
};

/// Columns of one row, to be copied in every plane.
struct Run {
  /// Whether `from` is among the messages received, or else in x.
  bool received = false;
  Place from;
  Place to;
  Index count = 0;
};

struct Exchange {
  struct Message {
    int peer;
    Place place;
  };
  /// Fills the outgoing messages.
  std::vector<Run> packing;
  std::vector<Message> sends;
  std::vector<Message> receives;
};

/// The points of a plane that one rank moves.
struct HaloSizes {
  Index polar_sent = 0;
  Index azimuth_sent = 0;
  Index received = 0;

  /// The two exchanges use one buffer in turn.
  Index outgoing() const { return greater(polar_sent, azimuth_sent); }
  Index sent() const { return polar_sent + azimuth_sent; }
};

/// For each of Reach::rows, the runs that make up its arc. `to.offset` counts from the arc's start.
using Arcs = std::vector<std::vector<Run>>;

/// Adds to the runs of the arc `whole` of a circle those that `run` gives it, which has these columns. An arc that is
/// longer than the circle has some columns twice.
void add_to_arc(std::vector<Run>& runs, Range whole, Index width, Range columns, Run const& run);

/// Some columns of a row, and their place among the messages received.
struct ReceivedColumns {
  Index row;
  Range columns;
  Place place;
};

struct HaloPlan {
  Exchange polar;
  Exchange azimuth;
  HaloSizes sizes;
  Arcs arcs;
  std::vector<ReceivedColumns> received;
};

/// `readers[i]` lists the rows of this rank that polar rank i reads.
HaloPlan plan_halo(Geometry const& geometry, Split const& split, int polar, int azimuth, Reach const& reach,
                   std::vector<std::vector<Index>> const& readers);

/// Calls `visit(owner, columns)` for the parts of `arc` that each azimuth rank holds, with no column twice.
template <class Visit>
void for_each_owner(std::vector<Range> const& columns, Range arc, Visit const& visit) {
  Index const width = columns.back().end;
  Index const begin = arc.size() >= width ? 0 : floor_mod(arc.begin, width);
  Index const end = begin + lesser(arc.size(), width);
  for (Range const side : {Range{begin, lesser(end, width)}, Range{0, end - width}}) {
    if (side.empty()) continue;
    for (int owner = owner_of(columns, side.begin), last = owner_of(columns, side.end - 1); owner <= last; ++owner) {
      if (!columns[owner].empty()) visit(owner, intersect(side, columns[owner]));
    }
  }
}

}  // namespace shardops::disco
