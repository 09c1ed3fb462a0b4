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
  start_ = Clock::now();
  if (shown_) next_show_ = start_ + (on_terminal_ ? 500ms : 5s);
}

void ProgressMeter::finish_run() {
  ++runs_done_;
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
  double const share = runs_ > 0 ? (static_cast<double>(runs_done_) + share_of_run_) / static_cast<double>(runs_) : 0;
  std::string line = fmt::format("{}, {} so far", label_, format_seconds(elapsed));
  if (share > 0) {
    std::string const filled(static_cast<std::size_t>(share * bar_width), '#');
    line =
        fmt::format("{}{} {:.0f}%, {} left", label_, on_terminal_ ? fmt::format(" [{:-<{}}]", filled, bar_width) : ",",
                    100 * share, format_seconds(elapsed * (1 - share) / share));
  }
  std::fprintf(stderr, on_terminal_ ? "\r%s\033[K" : "shardops: %s\n", line.c_str());
  has_bar_ = on_terminal_;
}

}  // namespace shardops::run
