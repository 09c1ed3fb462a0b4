#include <fmt/format.h>

#include "shardops/exec/host.hpp"
#include "shardops/run/commands.hpp"
#include "shardops/run/machine.hpp"
#include "shardops/run/report.hpp"
#include "shardops/run/runtime.hpp"
#include "shardops/run/units.hpp"

namespace shardops::run {
namespace {

std::string list_ports(std::vector<Port> const& ports) {
  constexpr std::size_t most = 6;
  std::string text;
  for (std::size_t i = 0; i < std::min(ports.size(), most); ++i) {
    text += fmt::format("{}{} {}", i > 0 ? ", " : "", ports[i].name, to_string(ports[i].shape));
  }
  return ports.size() > most ? fmt::format("{} and {} more", text, ports.size() - most) : text;
}

std::string exactly(double bytes) { return fmt::format("{} ({:.0f} bytes)", format_bytes(bytes), bytes); }

void print_step(JobStep const& step, Forecast const& forecast) {
  fmt::print("\nstep {} ({})\n", step.name, step.op);
  fmt::print("  reads    {}\n", list_ports(step.blueprint.inputs));
  fmt::print("  makes    {}{}\n", list_ports(step.blueprint.outputs), step.keys.flag("save") ? "" : "; not saved");
  fmt::print("  split    {}\n", step.blueprint.decomposition);
  if (step.blueprint.flops > 0) fmt::print("  work     {:.4g} GFLOP in all\n", step.blueprint.flops / 1e9);
  fmt::print("  memory   {} per rank, of which {} is workspace\n", exactly(forecast.memory_bytes),
             format_bytes(forecast.workspace_bytes));
  fmt::print("  traffic  {}{} sent per rank and run\n", forecast.sent_is_bound ? "at most " : "",
             exactly(forecast.sent_bytes));
  if (forecast.received_bytes > 0)
    fmt::print("  handover {} received per rank from earlier steps\n", exactly(forecast.received_bytes));
}

}  // namespace

int check_deck(std::string const& path, std::vector<std::string> const& overrides, int ranks) {
  limit_simd_from_environment();
  Job job = draft_job(deck::read_deck_text(path), path, overrides, ranks);
  // The job's nodes are not known here, so a rank may have as much as this whole node, or its whole GPU.
  auto const forecasts = fit_job(job, memory_share(1), nullptr);
  require_writable_output(job, path);
  print_warnings(job);

  fmt::print("{} is valid for {}{}, in {}. Figures are those of the rank that needs most.\n", path,
             counted(ranks, "rank"), memory_is_host ? " x " + counted(host_workers(), "thread") : "",
             name_of(job.precision));
  for (std::size_t i = 0; i < job.steps.size(); ++i) print_step(job.steps[i], forecasts[i]);
  return done;
}

}  // namespace shardops::run
