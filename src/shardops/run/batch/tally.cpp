#include "shardops/run/batch/tally.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "shardops/exec/copy.hpp"
#include "shardops/io/pieces.hpp"
#include "shardops/run/shard_io.hpp"

namespace shardops::run {
namespace {

// How an output without a sample axis combines over batches is in these two functions. A plain sum needs neither.

/// What a batch's value adds to the tally. A mean that is a share of hits, but for its rounding, adds their count.
double term_of(Port const& port, double value, Index samples) {
  if (!port.is_mean_over_samples) return value;
  double const sum = value * static_cast<double>(samples);
  double const rounding =
      port.element == Element::float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  return std::abs(sum - std::round(sum)) <= rounding * std::abs(sum) ? std::round(sum) : sum;
}

double total_of(Port const& port, double tally, Index samples) {
  return port.is_mean_over_samples ? tally / static_cast<double>(samples) : tally;
}

/// Visits the shard's boxes, each as a window on `packed` and on the row-major `tensor`.
void for_each_box_of(Shard const& shard, Shape const& shape, double* packed, double* tensor,
                     FunctionRef<void(io::Window const& in_shard, io::Window const& in_tensor)> visit) {
  for (Box const& box : shard.boxes) {
    if (volume(box) == 0) continue;
    visit(io::Window::row_major(box, Element::float64, packed),
          io::Window::row_major(whole(shape), Element::float64, tensor).part(box));
    packed += volume(box);
  }
}

/// Collective. The whole tensor, on every rank.
std::vector<double> gather_values(Group const& group, Port const& port, Shard const& shard) {
  std::vector<double> own = visit_real(port.element, [&](auto type) {
    auto const values = to_host(Space(), shard.data<decltype(type)>(), shard.size());
    std::vector<double> wide(values.size());
    std::transform(values.begin(), values.end(), wide.begin(),
                   [](auto value) { return static_cast<Real<decltype(value)>>(value); });
    return wide;
  });
  std::vector<double> all(volume(port.shape));
  for_each_box_of(
      shard, port.shape, own.data(), all.data(),
      [](io::Window const& in_shard, io::Window const& in_tensor) { io::copy_values(in_shard, in_tensor); });
  group.sum(all.data(), static_cast<Index>(all.size()));
  return all;
}

}  // namespace

Tally::Tally(Blueprint const& whole, Index samples, Index timed_runs)
    : whole_(&whole), samples_(samples), timed_runs_(timed_runs), numbers_(first_run + timed_runs_) {
  for (Port const& port : whole.outputs) {
    if (port.sample_axis < 0) numbers_.resize(numbers_.size() + volume(port.shape));
  }
}

void Tally::add(Group const& group, io::StepRecord const& record, Blueprint const& batch, Shards const& outputs,
                Index samples) {
  numbers_[setup_seconds] += record.setup_seconds;
  own_sent_bytes_ += record.sent_bytes;
  numbers_[sent_bytes] = sent_by_earlier_jobs_ + static_cast<double>(group.max(own_sent_bytes_));
  std::size_t place = first_run;
  for (double const seconds : record.seconds) numbers_[place++] += seconds;
  for (Port const& port : batch.outputs) {
    if (port.sample_axis >= 0) continue;
    for (double const value : gather_values(group, port, outputs[port.name]))
      numbers_[place++] += term_of(port, value, samples);
  }
}

void Tally::restore(std::vector<double> const& saved, std::size_t& place) {
  for (double& number : numbers_) number = saved.at(place++);
  sent_by_earlier_jobs_ = numbers_[sent_bytes];
}

void Tally::finish(io::StepRecord& record) const {
  record.setup_seconds = numbers_[setup_seconds];
  record.sent_bytes = static_cast<Index>(numbers_[sent_bytes]);
  record.seconds.assign(numbers_.data() + first_run, numbers_.data() + first_run + timed_runs_);
  if (whole_->summary_of_totals) record.summary = whole_->summary_of_totals(totals());
}

Totals Tally::totals() const {
  Totals totals;
  std::size_t place = first_run + timed_runs_;
  for (Port const& port : whole_->outputs) {
    if (port.sample_axis >= 0) continue;
    std::vector<double>& values = totals[port.name];
    values.resize(volume(port.shape));
    for (double& value : values) value = total_of(port, numbers_[place++], samples_);
  }
  return totals;
}

Shard shard_of_total(Port const& port, std::vector<double> const& values, int rank) {
  Shard shard = allocate_shard(port, rank);
  std::vector<double> all = values;
  std::vector<double> own(shard.size());
  for_each_box_of(
      shard, port.shape, own.data(), all.data(),
      [](io::Window const& in_shard, io::Window const& in_tensor) { io::copy_values(in_tensor, in_shard); });
  visit_real(port.element, [&](auto type) {
    using T = decltype(type);
    std::vector<T> narrow(own.size());
    std::transform(own.begin(), own.end(), narrow.begin(), [](double value) { return T(static_cast<Real<T>>(value)); });
    copy_to_device(Space(), shard.memory.data(), narrow.data(), shard.memory.size());
  });
  return shard;
}

}  // namespace shardops::run
