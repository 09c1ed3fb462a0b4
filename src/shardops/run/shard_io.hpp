#pragma once

// Shards to and from files. On a GPU they pass through a bounded host buffer.

#include "shardops/io/read/source.hpp"
#include "shardops/io/write/output.hpp"
#include "shardops/run/adapter.hpp"

namespace shardops::run {

/// Uninitialised.
Shard allocate_shard(Port const& port, int rank);

void read_shard(io::Source const& source, Port const& port, int rank, Shard const& shard);

/// The same into host memory. It calls neither Kokkos nor MPI, so any thread may.
void read_to_host(io::Source const& source, Port const& port, int rank, char* host);

io::OutputTensor for_output(Port const& port, Shard const& shard);

}  // namespace shardops::run
