#include "shardops/run/batch/chain.hpp"

#include <algorithm>

namespace shardops::run {
namespace {

/// 0 if the step cannot be cut.
Index samples_of(JobStep const& step) {
  Blueprint const& blueprint = step.blueprint;
  auto const can_cut = [](Port const& port) {
    return port.sample_axis >= 0 || port.is_mean_over_samples || port.is_sum_over_samples;
  };
  if (!std::all_of(blueprint.outputs.begin(), blueprint.outputs.end(), can_cut)) return 0;
  for (Port const& input : blueprint.inputs) {
    if (input.sample_axis >= 0) return input.shape[input.sample_axis];
  }
  return 0;
}

/// Axes count from the end, as a reader may add or drop leading ones.
bool reads_as_samples(Port const& output, Port const& input) {
  return output.sample_axis >= 0 && input.sample_axis >= 0 &&
         output.shape.size() - output.sample_axis == input.shape.size() - input.sample_axis;
}

int last_reader_of(JobStep const& step) { return *std::max_element(step.last_reader.begin(), step.last_reader.end()); }

int end_of_chain(Job const& job, int first, Index samples) {
  int end = first + 1;
  int last_reader = last_reader_of(job.steps[first]);
  for (int index = end; index <= last_reader && samples_of(job.steps[index]) == samples; ++index) {
    JobStep const& step = job.steps[index];
    bool reads_chain = false;
    for (std::size_t i = 0; i < step.feeds.size(); ++i) {
      Feed const& feed = step.feeds[i];
      if (feed.step < first) continue;
      if (!reads_as_samples(job.port_of(feed), step.blueprint.inputs[i])) return end;
      reads_chain = reads_chain || feed.step < end;
    }
    for (; reads_chain && end <= index; ++end) last_reader = std::max(last_reader, last_reader_of(job.steps[end]));
  }
  return end;
}

}  // namespace

void find_chains(Job& job) {
  for (int first = 0; first < static_cast<int>(job.steps.size()); ++first) {
    Index const samples = samples_of(job.steps[first]);
    if (job.steps[first].chain >= 0 || samples < 2) continue;
    Chain const chain{first, end_of_chain(job, first, samples), samples};
    for (int step = first; step < chain.end; ++step) job.steps[step].chain = static_cast<int>(job.chains.size());
    job.chains.push_back(chain);
  }
}

std::vector<JobStep> draft_chain(Job const& job, Chain const& chain, Index samples) {
  std::vector<JobStep> steps;
  for (int step = chain.first; step < chain.end; ++step) steps.push_back(draft_batch(job, job.steps[step], samples));
  return steps;
}

void set_batch(Job const& job, Chain& chain, Index batch) {
  chain.batch = batch < chain.samples ? batch : 0;
  chain.full.clear();
  chain.last.clear();
  if (chain.batch == 0) return;
  chain.full = draft_chain(job, chain, batch);
  if (Index const rest = chain.samples % batch; rest > 0) chain.last = draft_chain(job, chain, rest);
}

bool is_held(Job const& job, Feed const& feed) {
  return !feed.source && (job.batches_of(feed.step) == nullptr || !job.steps[feed.step].keys.flag("save"));
}

bool is_gathered(Job const& job, Chain const& chain, int step, int output) {
  return job.steps[step].last_reader[output] >= chain.end && !job.steps[step].keys.flag("save");
}

Port within_all(Port port, Index first_sample, Index samples) {
  port.shape[port.sample_axis] = samples;
  port.layout = [layout = port.layout, axis = port.sample_axis, first_sample](int rank) {
    auto boxes = layout(rank);
    for (Box& box : boxes) box[axis] = {box[axis].begin + first_sample, box[axis].end + first_sample};
    return boxes;
  };
  return port;
}

}  // namespace shardops::run
