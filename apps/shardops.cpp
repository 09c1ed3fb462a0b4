#include <CLI/CLI.hpp>
#include <cmath>

#include "shardops/core/error.hpp"
#include "shardops/run/commands.hpp"

namespace {

using namespace shardops;

constexpr char const* footer = R"(An override is run.KEY=VALUE or STEP.KEY=VALUE; "shardops describe" lists the keys.
Exit codes: 0 done, 1 files differ, 2 bad input, 3 failure while running, 75 stopped early (run.resume=true goes on).)";

std::string require_tolerance(std::string const& text) {
  double value = 0;
  bool const valid = CLI::detail::lexical_cast(text, value) && std::isfinite(value) && value >= 0;
  return valid ? "" : text + " is not a number of 0 or more";
}

int dispatch(int argc, char** argv) {
  std::string deck;
  std::vector<std::string> overrides;
  int ranks = 1;
  bool json = false;
  std::string a;
  std::string b;
  io::Tolerance tolerance;
  std::vector<std::string> skipped;
  std::string topic;
  bool markdown = false;

  CLI::App app("Distributed SigLIP loss, k-NN, DISCO convolution, conv3d and tiled video decode.", "shardops");
  app.set_version_flag("--version", "shardops " + run::version());
  app.require_subcommand(0, 1);
  app.footer(footer);
  auto* const run_command = app.add_subcommand("run", "Run a deck, in one process or under mpirun or srun");
  auto* const check = app.add_subcommand("check", "Validate a deck, and predict its memory and traffic per rank");
  for (auto* const command : {run_command, check}) {
    command->add_option("deck", deck, "A TOML file of steps")->required();
    command->add_option("overrides", overrides, "run.KEY=VALUE or STEP.KEY=VALUE");
  }
  check->add_option("--ranks", ranks, "The number of ranks to plan for")->check(CLI::Range(1, 1 << 20));
  check->add_flag("--json", json, "Print one JSON object, for scripts");
  auto* const compare = app.add_subcommand("compare", "Compare the datasets of two HDF5 files");
  compare->add_option("a", a, "The file to test")->required();
  compare->add_option("b", b, "The file to hold it against")->required();
  compare->add_option("--rtol", tolerance.relative, "Reals agree where |a - b| <= atol + rtol |b|")
      ->check(require_tolerance)
      ->capture_default_str();
  compare->add_option("--atol", tolerance.absolute, "By default rtol times the largest value of b's dataset")
      ->check(require_tolerance);
  compare->add_option("--skip", skipped, "Leave out the datasets of this name or path, such as rank_loss")
      ->allow_extra_args(false);
  auto* const selftest = app.add_subcommand("selftest", "Test every kernel and transport here against float64");
  selftest->add_option("op", topic, "The operator whose kernels to test; all by default");
  auto* const describe = app.add_subcommand("describe", "List the keys of a deck");
  describe->add_option("topic", topic, "An operator, or run, step or tensor; all by default");
  describe->add_flag("--markdown", markdown, "Print Markdown tables");
  auto* const info = app.add_subcommand("info", "Show the back end, GPU, libraries, transports and kernels");

  try {
    app.parse(argc, argv);
  } catch (CLI::Success const& answered) {
    return app.exit(answered);
  } catch (CLI::ParseError const& error) {
    throw InputError(std::string(error.what()) + "; see shardops --help");
  }
  if (run_command->parsed()) return run::run_deck(deck, overrides);
  if (check->parsed()) return run::check_deck(deck, overrides, ranks, json);
  if (compare->parsed()) return run::compare(a, b, tolerance, skipped);
  if (selftest->parsed()) return run::selftest(topic);
  if (describe->parsed()) return run::describe(topic, markdown);
  if (info->parsed()) return run::info();
  throw InputError("a command is needed: run, check, compare, selftest, describe or info; see shardops --help");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return dispatch(argc, argv);
  } catch (InputError const& error) {
    run::print_error_once(error.what());
    return run::bad_input;
  } catch (std::exception const& error) {
    run::print_error_once(error.what());
    return run::failed;
  }
}
