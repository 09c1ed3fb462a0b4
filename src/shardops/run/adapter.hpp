#pragma once

// What joins an operator of the library to decks.

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/core/cost.hpp"
#include "shardops/core/layout.hpp"
#include "shardops/deck/keys.hpp"
#include "shardops/deck/schema.hpp"
#include "shardops/exec/kernel.hpp"
#include "shardops/io/coordinates.hpp"
#include "shardops/io/read/source.hpp"
#include "shardops/run/shard.hpp"

namespace shardops::run {

/// A tensor that a step reads or makes. Inputs may overlap between ranks; outputs have each element on exactly one.
struct Port {
  /// An input's is Keys::path of its key.
  std::string name;
  /// An input's is what StepContext::shape gave.
  Shape shape;
  Element element;
  Layout layout;
  /// An input of one axis, whose file may not mark any row as missing.
  bool needs_every_row = false;
  /// The axis that counts independent samples, or -1.
  int sample_axis = -1;
  /// An output that is the mean of a value of each sample.
  bool is_mean_over_samples = false;
  /// An output's dimension scales and attributes in the file.
  io::Annotations annotations{};
  /// An output's, as StepContext::coordinates gives them to later steps.
  io::Coordinates coordinates{};
  /// An output that is the sum of a term of each sample.
  bool is_sum_over_samples = false;
};

/// A step that is ready to run.
struct Plan {
  /// Collective. Does all the work again at each call.
  std::function<void(Space const&)> run;
  /// What really runs.
  std::string algorithm;
  /// Optional. Called on every rank after the last run; rank 0's few words go into the table of results.
  std::function<std::string()> summary;
  /// Optional. Called before the runs of each batch, with the number of its first sample among all.
  std::function<void(Index first_sample)> start_batch{};
};

/// The values of the outputs that are taken over all samples, by name.
using Totals = std::map<std::string, std::vector<double>>;

/// All that can be known of a step from its keys and the shapes of its inputs. Making one reads no data, does not
/// communicate and allocates nothing large. It and its functions serve `shardops check` for thousands of ranks.
struct Blueprint {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// How the work is split, in a few words.
  std::string decomposition;
  /// Nominal, over all ranks, in one run; 0 where that means nothing.
  double flops = 0;
  std::vector<std::string> warnings;
  std::function<Cost(int rank)> cost;
  /// Collective. The shards outlive the plan. It may look at options, weights, psi and the train set alone.
  std::function<Plan(Comm const& comm, Shards const& inputs, Shards const& outputs)> build;
  /// Optional. Whether a rank computes nothing. By default that is one with no part of any output.
  std::function<bool(int rank)> is_idle;
  /// Optional. Stands for Plan::summary in a step that ran in batches.
  std::function<std::string(Totals const&)> summary_of_totals;
  /// Whether it would heed StepContext::piece_bytes.
  bool can_stream = false;
  /// Files that `build` reads by itself, besides those of the inputs. A change in one stops the step from resuming.
  std::vector<std::string> files;
  /// Optional. What would make the step fit, if a rank may take so many bytes, for the refusal of a job that does not.
  std::function<std::string(double limit_bytes)> cure_for_memory;
};

/// The job around a step.
class StepContext {
 public:
  virtual ~StepContext() = default;

  virtual int ranks() const = 0;
  /// The type of the operands: float32, float64 or bfloat16.
  virtual Element precision() const = 0;
  /// Never `automatic`.
  virtual Kernel kernel() const = 0;
  virtual bool tf32() const = 0;
  /// Whether `shape` gives the sample axes the length of a batch. The step has then been drafted whole before.
  virtual bool is_batch() const { return false; }
  /// What a step may spend on temporaries. `usual` is its operator's own default.
  virtual Index workspace_bytes(Index usual) const = 0;
  /// If above 0, the inputs without samples do not fit, and a rank is to read about so much of them at a time.
  virtual Index piece_bytes() const { return 0; }
  /// For that. Null unless the tensor at `key` is in files, or random.
  virtual std::shared_ptr<io::Source const> source(deck::Keys const& /*keys*/, std::string const& /*key*/) {
    return nullptr;
  }

  /// The shape of the tensor at `key`, with one axis for each of `axes`, which name them in messages. With
  /// `leading_ones`, leading axes of size 1 are added or dropped to fit. Throws InputError.
  virtual Shape shape(deck::Keys const& keys, std::string const& key, std::vector<std::string> const& axes,
                      bool leading_ones = false) = 0;

  /// Those that its files or its step give the tensor at `key`, after its options, once it is fitted to so many axes.
  virtual io::Coordinates coordinates(deck::Keys const& keys, std::string const& key, int axes) = 0;
};

struct Adapter {
  /// Its name is the step's `op`. Every step also takes the keys of deck::step_schema.
  deck::Schema schema;
  /// Throws InputError, with the key at fault, for whatever `run` would refuse without seeing the data.
  Blueprint (*draft)(deck::Keys const& keys, StepContext& context);
  /// The names of the operator's kernels that this build can run, best first.
  std::vector<std::string> kernels{};
};

/// The step's `kernel_name`, as the operators' options take it.
inline std::string kernel_name_of(deck::Keys const& keys) {
  return keys.has("kernel_name") ? keys.text("kernel_name") : "";
}

/// Every operator.
std::vector<Adapter> const& adapters();

}  // namespace shardops::run
