#include "shardops/comm/comm.hpp"

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

#include "shardops/comm/backend.hpp"
#include "shardops/core/error.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/exec/device.hpp"

namespace shardops {
namespace {

/// Sorts messages into those within this rank and pieces of those that leave it.
template <class Byte, class Message>
std::pair<std::vector<Message>, std::vector<Message>> own_and_remote(std::vector<Message> const& messages, int rank,
                                                                     Index piece_bytes) {
  std::vector<Message> own;
  std::vector<Message> remote;
  for (Message const& message : messages) {
    if (message.peer == rank) {
      if (message.bytes > 0) own.push_back(message);
      continue;
    }
    for (Index first = 0; first < message.bytes; first += piece_bytes) {
      remote.emplace_back(message.peer, static_cast<Byte*>(message.data) + first,
                          std::min(piece_bytes, message.bytes - first));
    }
  }
  return {std::move(own), std::move(remote)};
}

Transport agree_on_transport(Group const& group, Transport wanted) {
  auto facts = detail::local_transport_facts();
  if (facts.on_gpus) {
    DeviceIdentity const own = device_identity();
    auto const on_node = group.node().all_gather(own);
    facts.gpus_are_shared = group.max(Index{std::count(on_node.begin(), on_node.end(), own)}) > 1;
    facts.mpi_takes_device_memory = group.min(Index{facts.mpi_takes_device_memory}) == 1;
  }
  return detail::choose_transport(wanted, facts);
}

std::shared_ptr<CommBackend> make_backend(Group const& group, Transport transport) {
  if (transport == Transport::nccl) return make_nccl_backend(group);
  return transport == Transport::mpi ? make_mpi_backend(group) : make_staged_backend(group);
}

}  // namespace

Comm::Comm(MPI_Comm communicator, CommOptions const& options)
    : Comm(Group(communicator), options, std::make_shared<Index>(0)) {}

Comm::Comm(Group const& group, CommOptions const& options, std::shared_ptr<Index> sent_bytes)
    : Group(group), options_(options), sent_bytes_(std::move(sent_bytes)) {
  require_same("the Comm's options", {static_cast<Index>(options.transport), options.piece_bytes});
  if (options.piece_bytes < 1 || options.piece_bytes > std::numeric_limits<int>::max()) {
    throw InputError("piece_bytes = " + std::to_string(options.piece_bytes) + " is outside 1 to 2^31 - 1");
  }
  options_.transport = agree_on_transport(group, options.transport);
  backend_ = make_backend(group, transport());
}

Comm Comm::split(int color, int key) const { return {Group::split(color, key), options_, sent_bytes_}; }

Transfer Comm::start(Space const& space, std::vector<Send> const& sends, std::vector<Receive> const& receives) const {
  auto const [own_sends, remote_sends] = own_and_remote<char const>(sends, rank(), options_.piece_bytes);
  auto const [own_receives, remote_receives] = own_and_remote<char>(receives, rank(), options_.piece_bytes);
  if (!std::equal(own_sends.begin(), own_sends.end(), own_receives.begin(), own_receives.end(),
                  [](Send const& send, Receive const& receive) { return send.bytes == receive.bytes; })) {
    throw std::logic_error("a rank's messages to itself do not match");
  }
  for (Send const& message : remote_sends) *sent_bytes_ += message.bytes;
  Transfer transfer;
  if (!remote_sends.empty() || !remote_receives.empty()) {
    transfer = Transfer(backend_->start(space, remote_sends, remote_receives));
  }
  for (std::size_t i = 0; i < own_sends.size(); ++i) {
    copy_bytes(space, own_receives[i].data, own_sends[i].data, own_sends[i].bytes);
  }
  return transfer;
}

void Comm::exchange(Space const& space, std::vector<Send> const& sends, std::vector<Receive> const& receives) const {
  start(space, sends, receives).wait();
}

}  // namespace shardops
