#include "shardops/run/trials/answer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "shardops/run/redistribute.hpp"
#include "shardops/run/shard_io.hpp"

namespace shardops::run {

TestJob::TestJob(TestProblem const& problem, Element precision, bool tf32, Group const& group) : rank(group.rank()) {
  std::string deck = fmt::format("run.precision = '{}'\nrun.tf32 = {}\n", name_of(precision), tf32);
  if (!problem.workspace.empty()) deck += fmt::format("run.workspace = '{}'\n", problem.workspace);
  deck += fmt::format("[[step]]\nop = '{}'{}\n", problem.op, problem.keys);
  if (problem.op == "tiled_decode" && deck.find("output_type") == std::string::npos) {
    deck += fmt::format("output_type = '{}'\n", name_of(precision));
  }
  job = draft_job(deck, "selftest", {}, group.size());
  for (std::size_t i = 0; i < step().feeds.size(); ++i) {
    Port const& port = step().blueprint.inputs[i];
    inputs.add(port.name, allocate_shard(port, rank));
    read_shard(*step().feeds[i].source, port, rank, inputs[port.name]);
  }
}

Shards TestJob::allocate_outputs() const {
  Shards outputs;
  for (Port const& port : step().blueprint.outputs) outputs.add(port.name, allocate_shard(port, rank));
  return outputs;
}

void TestJob::copy_inputs(Comm const& alone, TestJob const& other) {
  for (std::size_t i = 0; i < step().feeds.size(); ++i) {
    Port const& from = other.step().blueprint.inputs[i];
    inputs.add(from.name, redistribute(alone, from, other.inputs[from.name], step().blueprint.inputs[i]));
  }
}

Answer::Answer(Comm const& alone, std::vector<Port> const& ports, Shards const& outputs)
    : alone_(alone), ports_(ports) {
  for (std::size_t i = 0; i < ports.size(); ++i) {
    ports_[i].layout = replicated(ports[i].shape);
    values_.add(ports[i].name, redistribute(alone, ports[i], outputs[ports[i].name], ports_[i]));
  }
}

double Answer::checksum() const {
  double total = 0;
  for (Port const& port : ports_) {
    Sketch const sketch = sketch_of(values_[port.name]);
    double projection = 0;
    double squares = 0;
    for (std::size_t i = 0; i < sketch.sums.size(); ++i) {
      double const value = sketch.sums[i] + sketch.exact_sums[i];
      projection += value * (2 + std::cos(static_cast<double>(i))) / 2;
      squares += value * value;
    }
    total += projection / std::sqrt(squares) + std::log(squares) / 2;
  }
  return total;
}

double Answer::error_in(Group const& group, std::vector<Port> const& ports, Shards const& outputs) const {
  double error = 0;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    // An output with a value for each rank has no counterpart.
    if (ports[i].shape != ports_[i].shape) continue;
    Shard const& found = outputs[ports[i].name];
    Port own = ports_[i];
    own.layout = [&](int /*rank*/) { return found.boxes; };
    Shard const expected = redistribute(alone_, ports_[i], values_[own.name], own);
    error = std::max(error, error_of(group, sketch_of(found), sketch_of(expected)));
  }
  return error;
}

}  // namespace shardops::run
