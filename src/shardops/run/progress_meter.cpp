#include "shardops/run/progress_meter.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "shardops/run/units.hpp"

namespace shardops::run {
namespace {

using namespace std::chrono_literals;

constexpr int bar_width = 24;

}  // namespace

ProgressMeter::ProgressMeter(bool shown) : shown_(shown), on_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressMeter::~ProgressMeter() { clear(); }

void ProgressMeter::begin(std::string const& step, std::string const& stage, Index runs) {
  clear();
  label_ = step + ": " + stage;
  runs_ = runs;
  runs_done_ = 0;
  share_of_run_ = 0;
  samples_ = 0;
  start_ = Clock::now();
  if (shown_) next_show_ = start_ + (on_terminal_ ? 500ms : 5s);
}

void ProgressMeter::finish_run() {
  ++runs_done_;
  share_of_run_ = 0;
}

void ProgressMeter::begin_batch(Range batch, Index samples) {
  if (samples_ == 0) samples_before_ = batch.begin;
  batch_ = batch;
  samples_ = samples;
  runs_done_ = 0;
  share_of_run_ = 0;
}

void ProgressMeter::clear() {
  if (has_bar_) std::fputs("\r\033[K", stderr);
  has_bar_ = false;
  next_show_ = Clock::time_point::max();
}

void ProgressMeter::show() {
  auto const now = Clock::now();
  if (now < next_show_) return;
  // A log's lines come at doubling times, and then every five minutes.
  next_show_ = now + (on_terminal_ ? 200ms : std::min<Clock::duration>(now - start_, 5min));

  double const elapsed = std::chrono::duration<double>(now - start_).count();
  share_of_run_ = Progress::current().value_or(share_of_run_);
  double share = runs_ > 0 ? (static_cast<double>(runs_done_) + share_of_run_) / static_cast<double>(runs_) : 0;
  double share_before = 0;
  std::string count;
  if (samples_ > 0) {
    auto const samples = static_cast<double>(samples_);
    share = (static_cast<double>(batch_.begin) + std::min(share, 1.0) * static_cast<double>(batch_.size())) / samples;
    share_before = static_cast<double>(samples_before_) / samples;
    count = fmt::format(" {} of {} samples,", batch_.begin, samples_);
  }
  std::string line = fmt::format("{},{} {} so far", label_, count, format_seconds(elapsed));
  if (share > share_before) {
    std::string const filled(static_cast<std::size_t>(share * bar_width), '#');
    line = fmt::format("{}{} {:.0f}%,{} {} left", label_,
                       on_terminal_ ? fmt::format(" [{:-<{}}]", filled, bar_width) : ",", 100 * share, count,
                       format_seconds(elapsed * (1 - share) / (share - share_before)));
  }
  std::fprintf(stderr, on_terminal_ ? "\r%s\033[K" : "shardops: %s\n", line.c_str());
  has_bar_ = on_terminal_;
}

}  // namespace shardops::run
