#include <gmock/gmock.h>

#include <numeric>

#include "shardops/core/error.hpp"
#include "shardops/exec/team.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

using testing::HasSubstr;

std::vector<Index> message(int from, int to, Index length) {
  std::vector<Index> values(length);
  std::iota(values.begin(), values.end(), Index{1'000'000} * (10 * from + to));
  return values;
}

TEST(Comm, EveryPairExchangesTwoMessagesInOrder) {
  Comm const& comm = world();
  // Some are empty, and some longer than a piece and than any eager limit.
  auto const length = [](int from, int to) { return Index{20'000} * ((from + 2 * to + 1) % 3); };
  std::vector<Buffer<Index>> outgoing;
  std::vector<Buffer<Index>> incoming;
  std::vector<Send> sends;
  std::vector<Receive> receives;
  Index expected_bytes = 0;
  for (int peer = 0; peer < comm.size(); ++peer) {
    auto const& out = outgoing.emplace_back(to_device("out", message(comm.rank(), peer, length(comm.rank(), peer))));
    auto const& in = incoming.emplace_back("in", length(peer, comm.rank()));
    for (int half = 0; half < 2; ++half) {
      sends.emplace_back(peer, out.data() + half * out.size() / 2, out.size() / 2);
      receives.emplace_back(peer, in.data() + half * in.size() / 2, in.size() / 2);
    }
    expected_bytes += peer == comm.rank() ? 0 : 8 * out.size();
  }
  Index const before = comm.sent_bytes();
  comm.exchange(Space(), sends, receives);
  EXPECT_EQ(comm.sent_bytes() - before, expected_bytes);
  for (int peer = 0; peer < comm.size(); ++peer) {
    EXPECT_EQ(to_host(Space(), incoming[peer].data(), incoming[peer].size()),
              message(peer, comm.rank(), length(peer, comm.rank())));
  }
}

TEST(Comm, TransfersMayBeAwaitedInAnyOrder) {
  Comm const& comm = world();
  int const left = (comm.rank() + comm.size() - 1) % comm.size();
  int const right = (comm.rank() + 1) % comm.size();
  Index const length = 30'000;
  auto const to_right = to_device("out", message(comm.rank(), 1, length));
  auto const to_left = to_device("out", message(comm.rank(), 2, length));
  Buffer<Index> const from_left("in", length);
  Buffer<Index> const from_right("in", length);
  Transfer first = comm.start(Space(), {{right, to_right.data(), length}}, {{left, from_left.data(), length}});
  Transfer second = comm.start(Space(), {{left, to_left.data(), length}}, {{right, from_right.data(), length}});
  second.wait();
  first.wait();
  EXPECT_EQ(to_host(Space(), from_left.data(), length), message(left, 1, length));
  EXPECT_EQ(to_host(Space(), from_right.data(), length), message(right, 2, length));
}

void add_one(Space const& space, Index* values, Index count) {
  for_each(
      space, "add_one", count, KOKKOS_LAMBDA(Index i) { ++values[i]; });
}

/// Kernels and transfers take turns with no fence between them, for more hops than may be in flight.
void expect_ordered_hops(Comm const& comm) {
  Index const length = 20'000;
  int const hops = 12 * comm.size();
  int const left = (comm.rank() + comm.size() - 1) % comm.size();
  Buffer<Index> held = to_device("held", message(comm.rank(), 0, length));
  Buffer<Index> next("next", length);
  for (int hop = 0; hop < hops; ++hop) {
    add_one(Space(), held.data(), length);
    comm.exchange(Space(), {{(comm.rank() + 1) % comm.size(), held.data(), length}}, {{left, next.data(), length}});
    std::swap(held, next);
  }
  auto expected = message(comm.rank(), 0, length);
  for (Index& value : expected) value += hops;
  EXPECT_EQ(to_host(Space(), held.data(), length), expected) << name_of(comm.transport());
}

TEST(Comm, TransfersAndKernelsKeepTheOrderOfTheirSpace) { expect_ordered_hops(world()); }

TEST(Comm, OneRankSendsToItselfThroughEachTransport) {
  for (Transport const transport : available_transports()) {
    Comm const alone(MPI_COMM_SELF, {transport, 100'003});
    expect_ordered_hops(alone);
    EXPECT_EQ(alone.sent_bytes(), 0);
  }
}

TEST(Comm, APartHasItsOwnRanksAndSharesTheCount) {
  Comm const part = world().split(world().rank() % 2, -world().rank());
  EXPECT_EQ(part.size(), (world().size() + 1 - world().rank() % 2) / 2);
  EXPECT_EQ(part.rank(), part.size() - 1 - world().rank() / 2);
  auto const own = to_device("out", message(part.rank(), 0, 5));
  Buffer<Index> const other("in", 5);
  int const mirror = part.size() - 1 - part.rank();
  Index const before = world().sent_bytes();
  part.exchange(Space(), {{mirror, own.data(), 5}}, {{mirror, other.data(), 5}});
  EXPECT_EQ(to_host(Space(), other.data(), 5), message(mirror, 0, 5));
  EXPECT_EQ(world().sent_bytes() - before, mirror == part.rank() ? 0 : 40);
}

TEST(Group, OneRanksErrorIsThrownOnAll) {
  int const last = world().size() - 1;
  EXPECT_EQ(refusal([&] {
              world().agree([&] {
                if (world().rank() >= last / 2) throw InputError("k", "from " + std::to_string(world().rank()));
              });
            }),
            "from " + std::to_string(last / 2));
  EXPECT_THROW(world().agree([&] {
    if (world().rank() == last) throw std::bad_alloc();
  }),
               RunError);
}

TEST(Group, ValuesThatDifferBetweenRanksAreRefused) {
  EXPECT_EQ(refusal([] { world().require_same("k", Shape{3, 4}); }), "no error");
  if (world().size() == 1) return;
  EXPECT_THAT(refusal([] { world().require_same("k", Shape{world().rank() + 5}); }), HasSubstr("5 on rank 0 and 6"));
  EXPECT_THAT(refusal([] { world().require_same("scale", world().rank() + 0.5); }), HasSubstr("0.5 on rank 0 and 1.5"));
}

}  // namespace
}  // namespace shardops::test
