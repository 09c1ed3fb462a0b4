#include "shardops/ops/disco/plan/halo_plan.hpp"

#include "shardops/core/heartbeat.hpp"

namespace shardops::disco {
namespace {

/// Messages as they grow. Their places in the stack are known only once all are complete.
class Messages {
 public:
  explicit Messages(std::size_t peers) : places_(peers) {}

  /// Returns the offset of these points in the peer's message.
  Index append(int peer, Index count) { return (places_[peer].points += count) - count; }

  /// Stacks the messages from `top`, which it moves on.
  std::vector<Exchange::Message> stack(Index& top) {
    std::vector<Exchange::Message> messages;
    for (std::size_t peer = 0; peer < places_.size(); ++peer) {
      places_[peer].before = top;
      top += places_[peer].points;
      if (places_[peer].points > 0) messages.push_back({static_cast<int>(peer), places_[peer]});
    }
    return messages;
  }

  Place place(int peer, Index offset) const { return {places_[peer].before, places_[peer].points, offset}; }

 private:
  std::vector<Place> places_;
};

/// Some columns of a row, and where in a peer's message they are.
struct Segment {
  int peer;
  Index row;
  Range columns;
  Index offset;
};

class Planner {
 public:
  Planner(Geometry const& geometry, Split const& split, int polar, int azimuth, Reach const& reach)
      : geometry_(geometry),
        split_(split),
        polar_(polar),
        azimuth_(azimuth),
        own_(split.patch(polar, azimuth)),
        reach_(reach),
        received_rows_(reach.rows.size()) {}

  HaloPlan plan(std::vector<std::vector<Index>> const& readers) {
    plan_.arcs.resize(reach_.rows.size());
    send_rows(readers);
    receive_rows();
    send_arcs();
    receive_arcs();
    return std::move(plan_);
  }

 private:
  template <class Visit>
  void for_each_row_read(Visit const& visit) const {
    for (Index row = reach_.rows.begin; row < reach_.rows.end; ++row) {
      if (reach_.of(row) != Reach::unread) visit(row);
      heartbeat();
    }
  }

  /// Own columns of a row that is here after the polar exchange.
  Run source(Index row, Range columns) const {
    Index const width = own_.columns.size();
    bool const received = !own_.rows.contains(row);
    Place from = received ? received_rows_[row - reach_.rows.begin]
                          : Place{0, own_.rows.size() * width, (row - own_.rows.begin) * width};
    from.offset += columns.begin - own_.columns.begin;
    return {received, from, {}, columns.size()};
  }

  void pack(Exchange& exchange, Messages& messages, std::vector<Segment> const& segments, Index& points) const {
    exchange.sends = messages.stack(points);
    for (Segment const& segment : segments) {
      exchange.packing.push_back(source(segment.row, segment.columns));
      exchange.packing.back().to = messages.place(segment.peer, segment.offset);
    }
  }

  void send_rows(std::vector<std::vector<Index>> const& readers) {
    Messages messages(split_.rows.size());
    std::vector<Segment> segments;
    for (int peer = 0; peer < static_cast<int>(readers.size()); ++peer) {
      if (peer == polar_ || own_.columns.empty()) continue;
      for (Index const row : readers[peer]) {
        segments.push_back({peer, row, own_.columns, messages.append(peer, own_.columns.size())});
      }
    }
    pack(plan_.polar, messages, segments, plan_.sizes.polar_sent);
  }

  void receive_rows() {
    Messages messages(split_.rows.size());
    std::vector<Segment> segments;
    for_each_row_read([&](Index row) {
      int const peer = owner_of(split_.rows, row);
      if (peer != polar_) segments.push_back({peer, row, own_.columns, messages.append(peer, own_.columns.size())});
    });
    plan_.polar.receives = messages.stack(plan_.sizes.received);
    for (Segment const& segment : segments) {
      received_rows_[segment.row - reach_.rows.begin] = messages.place(segment.peer, segment.offset);
      plan_.received.push_back({segment.row, segment.columns, messages.place(segment.peer, segment.offset)});
    }
  }

  Range arc(int azimuth, Index row) const { return geometry_.arc(split_.out_columns[azimuth], reach_.of(row)); }

  void send_arcs() {
    Messages messages(split_.columns.size());
    std::vector<Segment> segments;
    // From here the circle has three parts: before, own and after.
    std::vector<Range> const thirds{{0, own_.columns.begin}, own_.columns, {own_.columns.end, geometry_.width}};
    for (int peer = 0; peer < static_cast<int>(split_.columns.size()); ++peer) {
      if (peer == azimuth_) continue;
      for_each_row_read([&](Index row) {
        for_each_owner(thirds, arc(peer, row), [&](int third, Range columns) {
          if (third == 1) segments.push_back({peer, row, columns, messages.append(peer, columns.size())});
        });
      });
    }
    pack(plan_.azimuth, messages, segments, plan_.sizes.azimuth_sent);
  }

  void supply(Index row, Range columns, Run const& run) {
    add_to_arc(plan_.arcs[row - reach_.rows.begin], arc(azimuth_, row), geometry_.width, columns, run);
  }

  void receive_arcs() {
    Messages messages(split_.columns.size());
    std::vector<Segment> segments;
    for_each_row_read([&](Index row) {
      for_each_owner(split_.columns, arc(azimuth_, row), [&](int peer, Range columns) {
        if (peer == azimuth_) return supply(row, columns, source(row, columns));
        segments.push_back({peer, row, columns, messages.append(peer, columns.size())});
      });
    });
    plan_.azimuth.receives = messages.stack(plan_.sizes.received);
    for (Segment const& segment : segments) {
      supply(segment.row, segment.columns, {true, messages.place(segment.peer, segment.offset), {}, 0});
      plan_.received.push_back({segment.row, segment.columns, messages.place(segment.peer, segment.offset)});
    }
  }

  Geometry const& geometry_;
  Split const& split_;
  int polar_;
  int azimuth_;
  Patch own_;
  Reach const& reach_;
  std::vector<Place> received_rows_;
  HaloPlan plan_;
};

}  // namespace

void add_to_arc(std::vector<Run>& runs, Range whole, Index width, Range columns, Run const& run) {
  for (Index const turn : {-width, Index{0}, width}) {
    Range const part = intersect(whole, {columns.begin + turn, columns.end + turn});
    if (part.empty()) continue;
    Run& piece = runs.emplace_back(run);
    piece.from.offset += part.begin - turn - columns.begin;
    piece.to.offset = part.begin - whole.begin;
    piece.count = part.size();
  }
}

HaloPlan plan_halo(Geometry const& geometry, Split const& split, int polar, int azimuth, Reach const& reach,
                   std::vector<std::vector<Index>> const& readers) {
  return Planner(geometry, split, polar, azimuth, reach).plan(readers);
}

}  // namespace shardops::disco
