#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shardops/core/element.hpp"
#include "shardops/core/group.hpp"
#include "shardops/core/layout.hpp"
#include "shardops/io/coordinates.hpp"

namespace shardops::io {

/// The attributes of the file, beside `format_version` and `ranks`.
struct Provenance {
  std::string version;
  std::string deck;
  std::string backend;
};

/// A step's name, and its attributes under the names of these members.
struct StepRecord {
  std::string name;
  std::string op;
  std::string algorithm;
  std::string transport;
  std::vector<double> seconds;
  double setup_seconds = 0;
  Index sent_bytes = 0;
  /// The largest resident memory of a rank.
  Index peak_bytes = 0;
  /// Nominal, over all ranks, in one run.
  double flops = 0;
  /// The result in a few words.
  std::string summary;
  /// Of the step's keys and inputs, for resume.
  std::string fingerprint;
  /// The kernel that run.tune chose, and the times. Empty, and no attribute, for a step that was not tuned.
  std::string tuning{};
};

/// A tensor of which each element is on exactly one rank.
struct OutputTensor {
  std::string name;
  Shape shape;
  Element element;
  Layout layout;
  /// `count` of this rank's elements, from its element `first`, in host memory that stays good until the next call.
  /// No more than Output::piece_bytes are asked for at once.
  std::function<void const*(Index first, Index count)> fetch;
  Annotations annotations{};
  /// In a BatchedStep, the axis along which the batches follow each other, or -1 for a total over them.
  int sample_axis = -1;
};

/// One of the steps that are written together, a batch of samples at a time. Its tensors have their whole shapes.
struct BatchedStep {
  StepRecord record;
  std::vector<OutputTensor> tensors;
};

struct BatchProgress {
  /// So many, from the first, are on disk.
  Index samples = 0;
  /// What the caller has added up over them. Their number never changes.
  std::vector<double> tallies;
};

/// Throws InputError if `path` cannot be written as an output, or if that would replace one of `inputs`. It leaves
/// nothing behind, and is not collective.
void require_writable(std::string const& path, std::vector<std::string> const& inputs);

/// A job's output. It grows under a temporary name, where each finished step survives a kill, and takes its own name
/// when published. Until then an earlier output stays whole. Until a step is kept or written there is only
/// a lock file, which publish and the destructor remove. Collective calls throw on every rank.
class Output {
 public:
  static constexpr Index piece_bytes = Index{64} << 20;

  /// Collective. With `per_rank` each rank writes a file of its own, and the output joins them as virtual datasets.
  /// Throws InputError if another job is writing to `path`.
  Output(Group const& group, std::string const& path, bool per_rank, Provenance const& provenance);
  Output(Output const&) = delete;
  Output& operator=(Output const&) = delete;
  ~Output();

  /// Collective. The finished steps that an earlier run, be it killed, left for this path in this layout.
  std::vector<StepRecord> earlier_steps();

  /// The decks of the files that have those steps, on rank 0. It does not communicate.
  std::vector<std::string> earlier_decks() const;

  /// Collective, before the first write. Carries the earlier steps of these names over, and gives them these
  /// fingerprints. The job may end at one of its heartbeats. So too the unfinished batches with these keys.
  void keep(std::map<std::string, std::string> const& fingerprints, std::vector<std::string> const& batch_keys = {});

  /// Collective, after keep. No samples if there are no batches with this key.
  BatchProgress kept_batches(std::string const& key);

  /// The file from which the tensors of kept steps can be read between writes, at /STEP/NAME.
  std::string working_path() const;

  /// Collective. The step is on disk when this returns true. `should_stop` is asked between pieces, and if it says
  /// yes on any rank, the step is dropped and all return false. A full disk throws RunError. Either way the steps
  /// before it can still be published.
  bool write_step(StepRecord const& record, std::vector<OutputTensor> const& tensors, FunctionRef<bool()> should_stop);

  /// Collective. As write_step, for the tensors that have samples, whose layouts are those of this batch within the
  /// whole. `key` stands for all that the steps' results depend on. The samples follow those of the last call.
  /// Once they are on disk `progress` is recorded, unless it has no samples.
  bool write_batch(std::string const& key, std::vector<BatchedStep> const& steps, Range samples,
                   BatchProgress const& progress, FunctionRef<bool()> should_stop);

  /// Collective, after the last batch. Only now are they finished steps. Only the totals are fetched, all on rank 0.
  void finish_batches(std::string const& key, std::vector<BatchedStep> const& steps);

  /// On rank 0, the samples of unfinished steps that the working file holds.
  Index unfinished_samples() const;

  /// Gives the file its name and returns true, if it holds a step. It does not communicate: rank 0 alone calls it,
  /// outside write_step, and nothing can be written after it. Throws RunError if a part file is lost. Unfinished
  /// batches stay under the temporary name, and the steps are then copied, unless they are too large for that.
  bool publish();

  /// In place of publish, after a failure: an earlier output is worth more than the first steps of this one. If there
  /// is one, the finished steps stay under the temporary name. Returns the file that has them, if there are any.
  std::optional<std::string> salvage();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardops::io
