#include "shardops/run/redistribute.hpp"

#include <algorithm>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/io/pieces.hpp"
#include "shardops/run/job.hpp"
#include "shardops/run/shard_io.hpp"

namespace shardops::run {

template <class From, class To>
void convert(Space const& space, In<From, 1> from, Out<To, 1> to) {
  for_each(
      space, "shardops::run::convert", grid_of(to), KOKKOS_LAMBDA(Index i) {
        // Through a type that holds every From exactly, or as nearly as any real does.
        using Exact = std::conditional_t<sizeof(From) == 8, double, float>;
        to(i) = static_cast<To>(static_cast<Exact>(from(i)));
      });
}

namespace {

/// A box of a shard, and the element at which it starts.
struct HeldBox {
  Box box;
  Index offset;
};

/// The boxes that hold anything, in the axes of the tensor that is moved.
std::vector<HeldBox> held_boxes(Port const& port, int rank, std::size_t axes) {
  std::vector<HeldBox> held;
  Index offset = 0;
  for (Box const& box : port.layout(rank)) {
    if (volume(box) > 0) held.push_back({with_axes(box, axes), offset});
    offset += volume(box);
  }
  return held;
}

bool meet(Box const& a, Box const& b) {
  return std::equal(a.begin(), a.end(), b.begin(), [](Range x, Range y) { return !intersect(x, y).empty(); });
}

bool can_share(Port const& from, std::vector<HeldBox> const& held, Port const& to, std::vector<HeldBox> const& wanted) {
  return from.element == to.element && std::equal(held.begin(), held.end(), wanted.begin(), wanted.end(),
                                                  [](HeldBox const& a, HeldBox const& b) { return a.box == b.box; });
}

struct Part {
  HeldBox from;
  HeldBox to;
  Box box;
  /// Its first element within the message.
  Index offset;
};

struct Message {
  std::vector<Part> parts;
  Index size = 0;
};

/// Sender and receiver work out the same list.
std::vector<Message> messages_between(std::vector<HeldBox> const& held, std::vector<HeldBox> const& wanted,
                                      Index most) {
  std::vector<Message> messages;
  for (HeldBox const& from : held) {
    for (HeldBox const& to : wanted) {
      if (!meet(from.box, to.box)) continue;
      io::for_each_piece(intersect(from.box, to.box), most, [&](Box const& piece) {
        if (messages.empty() || messages.back().size + volume(piece) > most) messages.emplace_back();
        messages.back().parts.push_back({from, to, piece, messages.back().size});
        messages.back().size += volume(piece);
      });
    }
  }
  return messages;
}

/// In elements.
struct BufferSizes {
  Index outgoing;
  Index incoming;
  Index converted;
};

BufferSizes buffer_sizes(Port const& from, Port const& to, int rank, Index most) {
  Index const incoming = std::min(most, volume(to.layout(rank)));
  return {std::min(most, volume(from.layout(rank))), incoming, from.element == to.element ? 0 : incoming};
}

class Mover {
 public:
  Mover(Shard own, Shard result, BufferSizes const& sizes)
      : own_(std::move(own)),
        result_(std::move(result)),
        outgoing_("shardops::run::outgoing", sizes.outgoing * size_of(own_.element)),
        incoming_("shardops::run::incoming", sizes.incoming * size_of(own_.element)),
        converted_("shardops::run::converted", sizes.converted * size_of(result_.element)) {}

  void exchange(Comm const& comm, int receiver, Message const& out, int sender, Message const& in) const {
    Index const bytes = size_of(own_.element);
    for (Part const& part : out.parts) {
      copy_box(space_, outgoing_.data() + part.offset * bytes, part.box, own_.memory.data() + part.from.offset * bytes,
               part.from.box, part.box, bytes);
    }
    comm.exchange(space_, {{receiver, outgoing_.data(), out.size * bytes}},
                  {{sender, incoming_.data(), in.size * bytes}});
    unpack(in);
  }

 private:
  void unpack(Message const& in) const {
    char const* data = incoming_.data();
    if (own_.element != result_.element) {
      visit_result(own_.element, [&](auto from) {
        visit_real(result_.element, [&](auto to) {
          using From = decltype(from);
          using To = decltype(to);
          convert<From, To>(space_, view_of(reinterpret_cast<From const*>(incoming_.data()), in.size),
                            view_of(reinterpret_cast<To*>(converted_.data()), in.size));
        });
      });
      data = converted_.data();
    }
    Index const bytes = size_of(result_.element);
    for (Part const& part : in.parts) {
      copy_box(space_, result_.memory.data() + part.to.offset * bytes, part.to.box, data + part.offset * bytes,
               part.box, part.box, bytes);
    }
  }

  Space space_;
  Shard own_;
  Shard result_;
  Buffer<char> outgoing_;
  Buffer<char> incoming_;
  Buffer<char> converted_;
};

}  // namespace

Shard redistribute(Comm const& comm, Port const& from, Shard const& own, Port const& to, Index piece_elements) {
  Shard result = receiving_shard(from, own, to, comm.rank());
  redistribute_into(comm, from, own, to, result, piece_elements);
  return result;
}

Shard receiving_shard(Port const& from, Shard const& own, Port const& to, int rank) {
  std::size_t const axes = from.shape.size();
  bool const shares = can_share(from, held_boxes(from, rank, axes), to, held_boxes(to, rank, axes));
  return shares ? Shard{to.element, to.layout(rank), own.memory} : allocate_shard(to, rank);
}

void redistribute_into(Comm const& comm, Port const& from, Shard const& own, Port const& to, Shard const& result,
                       Index piece_elements) {
  Region const region("shardops::run::redistribute");
  std::size_t const axes = from.shape.size();
  auto const held = held_boxes(from, comm.rank(), axes);
  auto const wanted = held_boxes(to, comm.rank(), axes);
  bool const shares = result.memory.data() == own.memory.data();
  Mover const mover(own, result, buffer_sizes(from, to, comm.rank(), piece_elements));

  for (int shift = shares ? 1 : 0; shift < comm.size(); ++shift) {
    int const receiver = (comm.rank() + shift) % comm.size();
    int const sender = (comm.rank() + comm.size() - shift) % comm.size();
    auto out = messages_between(held, held_boxes(to, receiver, axes), piece_elements);
    auto in = messages_between(held_boxes(from, sender, axes), wanted, piece_elements);
    out.resize(std::max(out.size(), in.size()));
    in.resize(out.size());
    for (std::size_t i = 0; i < out.size(); ++i) mover.exchange(comm, receiver, out[i], sender, in[i]);
  }
  Space().fence();
}

Move forecast_move(Port const& from, Port const& to, int rank, Index piece_elements) {
  auto const held = held_boxes(from, rank, from.shape.size());
  auto const wanted = held_boxes(to, rank, from.shape.size());
  Index const needed = volume(to.layout(rank));
  Index at_hand = 0;
  for (HeldBox const& a : held) {
    for (HeldBox const& b : wanted) at_hand += meet(a.box, b.box) ? volume(intersect(a.box, b.box)) : 0;
  }
  auto const bytes = [](Index count, Port const& port) {
    return static_cast<double>(count) * static_cast<double>(size_of(port.element));
  };
  BufferSizes const sizes = buffer_sizes(from, to, rank, piece_elements);
  return {bytes(needed - at_hand, from), bytes(sizes.outgoing + sizes.incoming, from) + bytes(sizes.converted, to),
          can_share(from, held, to, wanted) ? bytes(needed, to) : 0};
}

}  // namespace shardops::run
