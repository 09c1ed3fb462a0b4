#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shardops/core/error.hpp"
#include "shardops/deck/deck.hpp"
#include "shardops/io/read/source.hpp"
#include "shardops/run/adapter.hpp"

namespace shardops::run {

/// Where one of a step's inputs comes from.
struct Feed {
  TensorForm form;
  /// Null for the output of an earlier step.
  std::shared_ptr<io::Source const> source;
  /// That step, and that output, by position.
  int step = -1;
  int output = -1;
};

struct JobStep {
  std::string name;
  std::string op;
  deck::Keys keys;
  Blueprint blueprint;
  /// One for each of the blueprint's inputs.
  std::vector<Feed> feeds;
  /// For each of its outputs, the last step that reads it, or -1.
  std::vector<int> last_reader;
  /// For its temporaries; 0 leaves it to the operator.
  Index workspace_bytes = 0;
  /// Whether run.tf32 is set, and means anything to this step.
  bool allows_tf32 = false;
  /// The samples that the blueprint is drafted for, or 0 for all.
  Index batch = 0;
  /// Its place in Job::chains, or -1.
  int chain = -1;
  /// As StepContext::piece_bytes. fit_job sets it.
  Index piece_bytes = 0;

  /// The error with the step's name, and the file and line of its key.
  InputError locate(InputError const& error) const;
};

/// Steps that follow each other, and that the same samples can go through a batch at a time.
struct Chain {
  int first = 0;
  int end = 0;
  Index samples = 0;
  /// 0 if each step takes all samples at once.
  Index batch = 0;
  /// Its steps, drafted for a full batch, and for the shorter last one if there is one.
  std::vector<JobStep> full{};
  std::vector<JobStep> last{};
};

/// A deck whose keys, files and shapes have all been checked for a number of ranks.
struct Job {
  deck::Deck deck;
  int ranks = 1;
  Element precision = Element::float32;
  Transport transport = Transport::automatic;
  /// Never `automatic`.
  Kernel kernel = Kernel::team;
  std::vector<JobStep> steps;
  /// What this rank may hold. fit_job sets it.
  double memory_limit = 0;
  /// fit_job sets their batches.
  std::vector<Chain> chains;

  /// Null unless the step runs in batches.
  Chain const* batches_of(int step) const {
    int const chain = steps[step].chain;
    return chain >= 0 && chains[chain].batch > 0 ? &chains[chain] : nullptr;
  }
  /// The step as it runs, which may be on a batch.
  JobStep const& as_run(int step) const {
    Chain const* const chain = batches_of(step);
    return chain != nullptr ? chain->full[step - chain->first] : steps[step];
  }
  std::string const& output() const { return deck.run.text("output"); }
  /// The output that `feed` reads, if it has no source.
  Port const& port_of(Feed const& feed) const { return steps[feed.step].blueprint.outputs[feed.output]; }
};

/// Those of `adapters()`, in their order.
std::vector<deck::Schema> operator_schemas();

/// Reads metadata alone, and does not communicate. Throws InputError. `file` is one of those of run.for_each.
Job draft_job(std::string const& deck_text, std::string const& deck_path, std::vector<std::string> const& overrides,
              int ranks, std::string const& file = "");

/// The step, for so many of its samples. Throws InputError.
JobStep draft_batch(Job const& job, JobStep const& step, Index samples);

/// Another way to run a step.
struct StepVariant {
  Index workspace_bytes = 0;
  /// Empty for the step's own choice.
  std::string kernel_name{};
  /// Optional. Changes the shape of an input, given the names of its axes.
  std::function<Shape(Shape shape, std::vector<std::string> const& axes)> resize{};
};

/// None if the operator refuses the variant.
std::optional<Blueprint> draft_variant(Job const& job, JobStep const& step, StepVariant const& variant);

/// The operator's kernels that this build can run, best first.
std::vector<std::string> const& kernels_of(std::string const& op);

/// A kernel's name begins with "host_" if, and only if, its form is `simd`.
Kernel form_of(std::string const& kernel_name);

/// Throws InputError if the output cannot be written, or would replace the deck or one of its inputs.
void require_writable_output(Job const& job, std::string const& deck_path);

/// What a step may spend on temporaries, unless memory is short; 0 leaves it to the operator.
Index first_workspace(deck::Keys const& run);

/// With leading sides of 1 added or dropped, as far as that brings it to so many axes.
Shape with_leading_ones(Shape shape, std::size_t axes);

/// A box of an input, in the axes of the tensor that feeds it, which may have more or fewer leading axes of size 1.
Box with_axes(Box box, std::size_t axes);

}  // namespace shardops::run
