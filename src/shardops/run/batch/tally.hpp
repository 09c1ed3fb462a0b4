#pragma once

#include <vector>

#include "shardops/io/write/output.hpp"
#include "shardops/run/adapter.hpp"

namespace shardops::run {

/// What is added up over a step's batches: its times, its traffic, and the outputs that are taken over all samples.
class Tally {
 public:
  /// `whole` is the step's for all samples, and outlives this object.
  Tally(Blueprint const& whole, Index samples, Index timed_runs);

  /// Collective. `record` has this rank's own traffic.
  void add(Group const& group, io::StepRecord const& record, Blueprint const& batch, Shards const& outputs,
           Index samples);

  /// The same on every rank and for any number of ranks, so that another job can go on from them.
  std::vector<double> const& numbers() const { return numbers_; }
  /// Takes its own from `saved`, at `place`, which it moves past them.
  void restore(std::vector<double> const& saved, std::size_t& place);

  /// After the last batch. Sets the times, the traffic and the summary.
  void finish(io::StepRecord& record) const;
  /// After the last batch. The values of the outputs that have no sample axis.
  Totals totals() const;

 private:
  /// The timed runs follow, and then the totals.
  enum Place : std::size_t { setup_seconds, sent_bytes, first_run };

  Blueprint const* whole_;
  Index samples_;
  std::size_t timed_runs_;
  std::vector<double> numbers_;
  double sent_by_earlier_jobs_ = 0;
  Index own_sent_bytes_ = 0;
};

/// The boxes of a total, in the port's type.
Shard shard_of_total(Port const& port, std::vector<double> const& values, int rank);

}  // namespace shardops::run
