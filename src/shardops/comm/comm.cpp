#include "shardops/comm/comm.hpp"

#include <algorithm>
#include <cstdio>
#include <limits>
#include <stdexcept>
#include <utility>

#include "shardops/comm/backend.hpp"
#include "shardops/core/error.hpp"
#include "shardops/core/group_backend.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/exec/device.hpp"
#include "shardops/exec/memory_pool.hpp"

namespace shardops {
namespace {

/// The messages whose peer is wanted, in pieces that are not empty.
template <class Byte, class Message>
std::vector<Message> pieces_of(std::vector<Message> const& messages, FunctionRef<bool(int)> is_wanted,
                               Index piece_bytes) {
  std::vector<Message> pieces;
  for (Message const& message : messages) {
    for (Index first = 0; is_wanted(message.peer) && first < message.bytes; first += piece_bytes) {
      pieces.emplace_back(message.peer, static_cast<Byte*>(message.data) + first,
                          std::min(piece_bytes, message.bytes - first));
    }
  }
  return pieces;
}

detail::TransportFacts agree_on_facts(Group const& group, Transport wanted) {
  detail::TransportFacts facts;
  group.agree([&] { facts = detail::local_transport_facts(); });
  // Buffers stay out of the pool, but a caller's own views do not.
  if (kokkos_pools_memory && wanted == Transport::automatic) facts.mpi_takes_device_memory = false;
  facts.mpi_takes_device_memory = group.min(Index{facts.mpi_takes_device_memory}) == 1;
  if (facts.on_gpus) {
    DeviceIdentity const own = device_identity();
    auto const on_node = group.node().all_gather(own);
    facts.gpus_are_shared = group.max(Index{std::count(on_node.begin(), on_node.end(), own)}) > 1;
  }
  return facts;
}

std::shared_ptr<CommBackend> make_backend(Group const& group, Transport transport) {
  if (transport == Transport::nccl) return make_nccl_backend(group);
  return transport == Transport::mpi ? make_mpi_backend(group) : make_staged_backend(group);
}

Connection connect_through(Group const& group) {
  if (group.size() == 1) return {Transport::process_group, nullptr};
  auto backend = std::dynamic_pointer_cast<CommBackend>(group.group_backend());
  if (!backend) throw InputError("the group's back end cannot move tensors: derive it from CommBackend too");
  return {Transport::process_group, std::move(backend)};
}

}  // namespace

Connection connect_ranks(Group const& group, Transport wanted, detail::TransportFacts facts) {
  Transport transport = detail::choose_transport(wanted, facts);
  if (group.size() == 1) return {transport, nullptr};
  try {
    return {transport, make_backend(group, transport)};
  } catch (RunError const& error) {
    if (transport != Transport::nccl || wanted != Transport::automatic) throw;
    facts.has_nccl = false;
    transport = detail::choose_transport(wanted, facts);
    if (group.rank() == 0) {
      std::fprintf(stderr, "shardops: warning: %s, so tensors go by %s; NCCL_DEBUG=WARN makes NCCL say why\n",
                   error.what(), name_of(transport));
    }
    return {transport, make_backend(group, transport)};
  }
}

Comm::Comm(MPI_Comm communicator, CommOptions const& options) : Comm(Group(communicator), options) {}

Comm::Comm(Group const& group, CommOptions const& options) : Comm(group, options, std::make_shared<Index>(0)) {
  // A single rank that names a transport sends to itself through it, so that one GPU can test it.
  bool const is_named = options.transport != Transport::automatic && transport() != Transport::process_group;
  if (size() == 1 && is_named) backend_ = make_backend(*this, transport());
}

Comm::Comm(Group const& group, CommOptions const& options, std::shared_ptr<Index> sent_bytes)
    : Group(group), options_(options), sent_bytes_(std::move(sent_bytes)) {
  require_same("the Comm's options", {static_cast<Index>(options.transport), options.piece_bytes});
  if (options.piece_bytes < 1 || options.piece_bytes > std::numeric_limits<int>::max()) {
    throw InputError("piece_bytes = " + std::to_string(options.piece_bytes) + " is outside 1 to 2^31 - 1");
  }
  Connection connection = mpi() == MPI_COMM_NULL
                              ? connect_through(group)
                              : connect_ranks(group, options.transport, agree_on_facts(group, options.transport));
  options_.transport = connection.transport;
  backend_ = std::move(connection.backend);
}

Comm Comm::split(int color, int key) const { return {Group::split(color, key), options_, sent_bytes_}; }

Transfer Comm::start(Space const& space, std::vector<Send> const& sends, std::vector<Receive> const& receives) const {
  auto const is_self = [this](int peer) { return peer == rank(); };
  auto const is_carried = [this](int peer) { return peer != rank() || (size() == 1 && backend_); };
  auto const own_sends = pieces_of<char const>(sends, is_self, std::numeric_limits<Index>::max());
  auto const own_receives = pieces_of<char>(receives, is_self, std::numeric_limits<Index>::max());
  if (!std::equal(own_sends.begin(), own_sends.end(), own_receives.begin(), own_receives.end(),
                  [](Send const& send, Receive const& receive) { return send.bytes == receive.bytes; })) {
    throw std::logic_error("a rank's messages to itself do not match");
  }
  auto const carried_sends = pieces_of<char const>(sends, is_carried, options_.piece_bytes);
  auto const carried_receives = pieces_of<char>(receives, is_carried, options_.piece_bytes);
  for (Send const& message : carried_sends) *sent_bytes_ += is_self(message.peer) ? 0 : message.bytes;
  Transfer transfer;
  if (!carried_sends.empty() || !carried_receives.empty()) {
    if (!backend_) throw RunError("a message names another rank, and there is only one");
    transfer = Transfer(backend_->start(space, carried_sends, carried_receives));
  }
  for (std::size_t i = 0; i < own_sends.size() && !is_carried(rank()); ++i) {
    copy_bytes(space, own_receives[i].data, own_sends[i].data, own_sends[i].bytes);
  }
  return transfer;
}

void Comm::exchange(Space const& space, std::vector<Send> const& sends, std::vector<Receive> const& receives) const {
  start(space, sends, receives).wait();
}

}  // namespace shardops
