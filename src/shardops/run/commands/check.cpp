#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "shardops/exec/host.hpp"
#include "shardops/run/batch/for_each.hpp"
#include "shardops/run/commands.hpp"
#include "shardops/run/machine.hpp"
#include "shardops/run/report.hpp"
#include "shardops/run/runtime.hpp"
#include "shardops/run/units.hpp"

namespace shardops::run {
namespace {

struct CheckedJob {
  Job job;
  std::vector<Forecast> forecasts;
  /// Empty without run.for_each.
  std::string file;

  int steps() const { return static_cast<int>(forecasts.size()); }
  double peak_bytes() const {
    double peak = 0;
    for (Forecast const& step : forecasts) peak = greater(peak, step.memory_bytes);
    return peak;
  }
};

/// What is found of a deck, over all its files if it has run.for_each.
struct Findings {
  /// The job that needs most memory; none if no file is good.
  std::optional<CheckedJob> largest;
  double output_bytes = 0;
  std::optional<Index> files;
  std::vector<std::string> bad_files;
  std::set<std::string> warnings;
};

std::string list_ports(std::vector<Port> const& ports) {
  constexpr std::size_t most = 6;
  std::string text;
  for (std::size_t i = 0; i < std::min(ports.size(), most); ++i) {
    text += fmt::format("{}{} {}", i > 0 ? ", " : "", ports[i].name, to_string(ports[i].shape));
  }
  return ports.size() > most ? fmt::format("{} and {} more", text, ports.size() - most) : text;
}

std::string exactly(double bytes) { return fmt::format("{} ({:.0f} bytes)", format_bytes(bytes), bytes); }

double bytes_in(Port const& port) {
  return static_cast<double>(volume(port.shape)) * static_cast<double>(size_of(port.element));
}

/// Of the values that the step adds to the output.
double saved_bytes(JobStep const& step) {
  double bytes = 0;
  for (Port const& port : step.blueprint.outputs) bytes += step.keys.flag("save") ? bytes_in(port) : 0;
  return bytes;
}

double saved_bytes(Job const& job) {
  double bytes = 0;
  for (JobStep const& step : job.steps) bytes += saved_bytes(step);
  return bytes;
}

/// As `run` does, it reports a bad file and goes on.
Findings examine(std::string const& path, std::vector<std::string> const& overrides, int ranks) {
  std::string const text = deck::read_deck_text(path);
  // The job's nodes are not known here, so a rank may have as much as this whole node, or its whole GPU.
  MemoryLimit const limit = memory_share(1);
  Findings findings;
  auto const add = [&](std::string const& file) {
    CheckedJob checked{draft_job(text, path, overrides, ranks, file), {}, file};
    checked.forecasts = fit_job(checked.job, limit, nullptr);
    require_writable_output(checked.job, path);
    print_warnings(checked.job, &findings.warnings);
    findings.output_bytes += saved_bytes(checked.job);
    if (!findings.largest || checked.peak_bytes() > findings.largest->peak_bytes())
      findings.largest = std::move(checked);
  };
  auto const files = files_for_each(text, path, overrides);
  if (!files) {
    add("");
    return findings;
  }
  findings.files = static_cast<Index>(files->size());
  for (std::string const& file : *files) {
    try {
      add(file);
    } catch (InputError const& error) {
      print_line(stderr, fmt::format("shardops: error: for {}: {}", file, error.what()));
      findings.bad_files.push_back(file);
    }
  }
  return findings;
}

void print_step(Job const& job, int index, Forecast const& forecast) {
  JobStep const& step = job.steps[index];
  fmt::print("\nstep {} ({})\n", step.name, step.op);
  fmt::print("  reads    {}\n", list_ports(step.blueprint.inputs));
  fmt::print("  makes    {}{}\n", list_ports(step.blueprint.outputs),
             step.keys.flag("save") ? "; " + format_bytes(saved_bytes(step)) + " saved" : "; not saved");
  if (Chain const* const chain = job.batches_of(index))
    fmt::print("  batch    {} of {} at a time\n", chain->batch, counted(chain->samples, "sample"));
  fmt::print("  split    {}\n", job.as_run(index).blueprint.decomposition);
  fmt::print("  idle     {} of {}\n", idle_ranks(job, index), counted(job.ranks, "rank"));
  if (step.blueprint.flops > 0) fmt::print("  work     {:.4g} GFLOP in all\n", step.blueprint.flops / 1e9);
  fmt::print("  memory   {} per rank, of which {} is workspace\n", exactly(forecast.memory_bytes),
             format_bytes(forecast.workspace_bytes));
  fmt::print("  traffic  {}{} sent per rank and run\n", forecast.sent_is_bound ? "at most " : "",
             exactly(forecast.sent_bytes));
  if (forecast.received_bytes > 0)
    fmt::print("  handover {} received per rank from earlier steps\n", exactly(forecast.received_bytes));
}

void print_text(Findings const& findings, std::string const& path) {
  if (findings.largest) {
    Job const& job = findings.largest->job;
    fmt::print("{} is valid for {}{}, in {}. Figures are those of the rank that needs most.\n", path,
               counted(job.ranks, "rank"), memory_is_host ? " x " + counted(host_workers(), "thread") : "",
               name_of(job.precision));
    if (findings.files) fmt::print("The file that needs most is {}.\n", findings.largest->file);
    for (int i = 0; i < findings.largest->steps(); ++i) print_step(job, i, findings.largest->forecasts[i]);
    if (!findings.files) fmt::print("\noutput {} will hold {}\n", job.output(), exactly(findings.output_bytes));
  }
  if (!findings.files) return;
  fmt::print("\n{} of {} can run; the outputs will hold {}\n",
             *findings.files - static_cast<Index>(findings.bad_files.size()), counted(*findings.files, "file"),
             exactly(findings.output_bytes));
}

using Json = nlohmann::ordered_json;

/// An integer, unless it passes 64 bits.
Json whole_number(double value) { return value < 0x1p63 ? Json(std::llround(value)) : Json(value); }

Json json_of(std::vector<Port> const& ports) {
  Json all = Json::object();
  for (Port const& port : ports) {
    Json& json = all[port.name];
    json["shape"] = port.shape;
    json["type"] = name_of(port.element);
    json["bytes"] = whole_number(bytes_in(port));
  }
  return all;
}

Json json_of(Job const& job, int index, Forecast const& forecast) {
  JobStep const& step = job.steps[index];
  Chain const* const chain = job.batches_of(index);
  Json json;
  json["name"] = step.name;
  json["op"] = step.op;
  json["inputs"] = json_of(step.blueprint.inputs);
  json["outputs"] = json_of(step.blueprint.outputs);
  json["batch"] = chain != nullptr ? Json(chain->batch) : Json();
  json["decomposition"] = job.as_run(index).blueprint.decomposition;
  json["idle_ranks"] = idle_ranks(job, index);
  json["flops"] = step.blueprint.flops;
  json["memory_bytes"] = whole_number(forecast.memory_bytes);
  json["workspace_bytes"] = whole_number(forecast.workspace_bytes);
  json["sent_bytes"] = whole_number(forecast.sent_bytes);
  json["sent_is_bound"] = forecast.sent_is_bound;
  json["received_bytes"] = whole_number(forecast.received_bytes);
  json["output_bytes"] = whole_number(saved_bytes(step));
  return json;
}

Json json_of(Findings const& findings, std::string const& path, int ranks) {
  Json json;
  json["deck"] = path;
  json["ranks"] = ranks;
  if (memory_is_host) json["threads"] = host_workers();
  json["output_bytes"] = whole_number(findings.output_bytes);
  json["warnings"] = findings.warnings;
  if (findings.files) {
    json["files"] = *findings.files;
    json["bad_files"] = findings.bad_files;
  }
  if (!findings.largest) return json;
  CheckedJob const& largest = *findings.largest;
  if (findings.files) json["file"] = largest.file;
  json["precision"] = name_of(largest.job.precision);
  json["output"] = largest.job.output();
  for (int i = 0; i < largest.steps(); ++i) json["steps"].push_back(json_of(largest.job, i, largest.forecasts[i]));
  return json;
}

}  // namespace

int check_deck(std::string const& path, std::vector<std::string> const& overrides, int ranks, bool json) {
  limit_simd_from_environment();
  Findings const findings = examine(path, overrides, ranks);
  if (json) {
    // A path need not be UTF-8, which JSON must be.
    fmt::print("{}\n", json_of(findings, path, ranks).dump(2, ' ', false, Json::error_handler_t::replace));
  } else {
    print_text(findings, path);
  }
  return findings.bad_files.empty() ? done : bad_input;
}

}  // namespace shardops::run
