#include "shardops/run/batch/read_ahead.hpp"

#include "shardops/exec/copy.hpp"
#include "shardops/run/batch/chain.hpp"
#include "shardops/run/shard_io.hpp"

namespace shardops::run {

void ReadAhead::add(JobStep const& step, Port const& port, std::shared_ptr<io::Source const> source,
                    Shard const& shard) {
  Buffer<char> const stage("shardops::run::next_" + port.name, shard.memory.size(), Where::pinned);
  reads_.push_back({&step, port, std::move(source), shard, stage});
}

void ReadAhead::clear() {
  wait();
  reads_.clear();
}

void ReadAhead::start(Index first_sample, Index samples) {
  thread_.start([this, first_sample, samples] { read_all(first_sample, samples); });
}

void ReadAhead::read_all(Index first_sample, Index samples) {
  for (Read const& read : reads_) {
    try {
      read_to_host(*read.source, within_all(read.port, first_sample, samples), rank_, read.stage.data());
    } catch (InputError const& error) {
      throw read.step->locate(InputError(read.port.name, read.port.name + ": " + error.what()));
    }
  }
}

void ReadAhead::deliver() {
  thread_.finish();
  for (Read const& read : reads_)
    copy_to_device(Space(), read.shard.memory.data(), read.stage.data(), read.stage.size());
}

}  // namespace shardops::run
