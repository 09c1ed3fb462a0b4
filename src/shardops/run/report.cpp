#include "shardops/run/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "shardops/exec/host.hpp"
#include "shardops/run/commands.hpp"
#include "shardops/run/units.hpp"

namespace shardops::run {
namespace {

std::string first_output(JobStep const& step) {
  Port const& port = step.blueprint.outputs.front();
  return port.shape.empty() ? port.name : port.name + " " + to_string(port.shape);
}

}  // namespace

void print_line(std::FILE* stream, std::string const& line) {
  std::fprintf(stream, "%s\n", line.c_str());
  std::fflush(stream);
}

void print_warning(std::string const& message) { print_line(stderr, "shardops: warning: " + message); }

int idle_ranks(Job const& job, int step) {
  Blueprint const& blueprint = job.as_run(step).blueprint;
  auto const& outputs = blueprint.outputs;
  int idle = 0;
  for (int rank = 0; rank < job.ranks; ++rank) {
    auto const makes = [&](Port const& port) { return volume(port.layout(rank)) > 0; };
    idle += blueprint.is_idle ? blueprint.is_idle(rank) : std::none_of(outputs.begin(), outputs.end(), makes);
  }
  return idle;
}

void print_warnings(Job const& job, std::set<std::string>* printed) {
  for (int index = 0; index < static_cast<int>(job.steps.size()); ++index) {
    JobStep const& step = job.steps[index];
    auto const print = [&](std::string const& warning) {
      std::string const message = step.locate(InputError(warning)).what();
      if (printed == nullptr || printed->insert(message).second) print_warning(message);
    };
    for (std::string const& warning : step.blueprint.warnings) print(warning);
    // An empty step leaves all idle, however few they are.
    if (int const idle = idle_ranks(job, index); idle < job.ranks && 2 * idle > job.ranks) {
      print(fmt::format("{} of {} ranks are idle under its split ({}): use fewer ranks{}", idle, job.ranks,
                        job.as_run(index).blueprint.decomposition,
                        job.batches_of(index) != nullptr ? ", or larger batches" : ""));
    }
  }
}

void print_banner(Job const& job) {
  if (!job.deck.title.empty()) print_line(stdout, job.deck.title);
  std::string const threads = memory_is_host ? " x " + counted(host_workers(), "thread") : "";
  print_line(stdout, fmt::format("shardops {}, {}, {}{}, {}\n", version(), Space::name(), counted(job.ranks, "rank"),
                                 threads, name_of(job.precision)));
}

ResultTable::ResultTable(Job const& job, Comm const& comm) : job_(job), comm_(comm) {
  for (JobStep const& step : job.steps) {
    step_width_ = std::max(step_width_, step.name.size());
    op_width_ = std::max(op_width_, step.op.size());
    shape_width_ = std::max(shape_width_, first_output(step).size());
  }
}

void ResultTable::print(std::string const& step, std::string const& op, std::string const& shape,
                        std::string const& time, std::string const& rate, std::string const& result) const {
  if (comm_.rank() > 0) return;
  print_line(stdout, fmt::format("{:<{}}  {:<{}}  {:<{}}  {:>8}  {:>7}  {}", step, step_width_, op, op_width_, shape,
                                 shape_width_, time, rate, result));
}

void ResultTable::print_head() const { print("step", "op", "output", "time", "GFLOP/s", "result"); }

void ResultTable::print_row(JobStep const& step, io::StepRecord const& record, bool kept) const {
  std::string const result = record.summary.empty() ? record.algorithm : record.summary;
  if (kept) return print(step.name, step.op, first_output(step), "kept", "-", result);
  double const best = *std::min_element(record.seconds.begin(), record.seconds.end());
  std::string const rate = record.flops > 0 && best > 0 ? fmt::format("{:.1f}", record.flops / best / 1e9) : "-";
  print(step.name, step.op, first_output(step), format_seconds(best), rate, result);
  if (!record.tuning.empty() && comm_.rank() == 0) print_line(stdout, "  tuned: " + record.tuning);
}

void ResultTable::print_foot(bool was_written) const {
  if (comm_.rank() == 0) print_line(stdout, (was_written ? "\nwrote " : "\nkept ") + job_.output());
}

}  // namespace shardops::run
