// Each rank holds every kernel to float64 by itself, so every GPU of a job is tested. Then they test the transports.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "shardops/deck/spelling.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/exec/gpu_info.hpp"
#include "shardops/run/commands.hpp"
#include "shardops/run/report.hpp"
#include "shardops/run/runtime.hpp"
#include "shardops/run/supervisor.hpp"
#include "shardops/run/trials/answer.hpp"
#include "shardops/run/units.hpp"

namespace shardops::run {
namespace {

enum Column { in_float64, in_float32, in_tf32, in_bfloat16 };
constexpr std::array<char const*, 4> column_names{"float64", "float32", "tf32", "bfloat16"};

/// It allows for another maths library, which may round a random input the other way.
constexpr double checksum_tolerance = 1e-8;
constexpr double not_measured = -1;

/// A kernel or a transport.
struct Row {
  std::string name;
  std::array<double, 4> errors{not_measured, not_measured, not_measured, not_measured};
  bool ran = false;
  bool failed = false;
};

void require_within(double error, double bound) {
  if (error > bound) throw RunError(fmt::format("the error is {:.1e}, above the bound of {:.0e}", error, bound));
}

/// Collective. Whether this rank got what it sent to itself, and what both its neighbours sent.
bool delivers(Comm const& comm, Index count, Supervisor& supervisor) {
  auto const message = [&](int sender, int direction) {
    std::vector<Index> values(count);
    std::iota(values.begin(), values.end(), 1 + (3 * sender + direction) * count);
    return values;
  };
  Space const space;
  std::vector<Buffer<Index>> buffers;
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int direction = 0; direction < 3; ++direction) {
    buffers.push_back(to_device(space, "shardops::selftest::sent", message(comm.rank(), direction)));
    sends.emplace_back((comm.rank() + comm.size() + direction - 1) % comm.size(), buffers.back().data(), count);
    buffers.push_back(to_device(space, "shardops::selftest::received", std::vector<Index>(count)));
    receives.emplace_back((comm.rank() + comm.size() - direction + 1) % comm.size(), buffers.back().data(), count);
  }
  supervisor.guard([&] { comm.exchange(space, sends, receives); });
  bool intact = true;
  for (int direction = 0; direction < 3; ++direction) {
    Index const* const received = buffers[2 * direction + 1].data();
    intact = intact && to_host(space, received, count) == message(receives[direction].peer, direction);
  }
  return intact;
}

class Selftest {
 public:
  Selftest(Group const& world, Supervisor& supervisor) : world_(world), supervisor_(supervisor) {}

  /// Throws RunError on every rank if anything failed.
  void run(std::vector<TestProblem> const& problems) {
    say(fmt::format("shardops {}, {}{}, {}\nThe largest relative error against float64, over each kernel's problems:\n",
                    version(), Space::name(), memory_is_host ? "" : " on " + gpu_name(),
                    counted(world_.size(), "rank")));
    print_cells("op", "kernel", {column_names.begin(), column_names.end()}, "result");
    for (auto problem = problems.begin(); problem != problems.end();) {
      std::string const& op = problem->op;
      std::vector<Row> rows;
      for (std::string const& name : kernels_of(op)) rows.push_back({name});
      for (bool is_first = true; problem != problems.end() && problem->op == op; ++problem, is_first = false) {
        auto const answer = test_kernels(*problem, Element::float32, rows);
        if (answer && is_first) shared_.emplace_back(*problem, *answer);
        test_kernels(*problem, Element::bfloat16, rows);
      }
      for (Row const& row : rows) print_row(op, row);
    }
    for (Transport const transport : available_transports()) test_transport(transport);
    if (failures_ > 0) throw RunError(fmt::format("the selftest failed in {} of its table", counted(failures_, "row")));
    say("\npassed");
  }

 private:
  void say(std::string const& line) const {
    if (world_.rank() == 0) print_line(stdout, line);
  }

  void print_cells(std::string const& op, std::string const& name, std::vector<std::string> const& errors,
                   std::string const& result) const {
    say(fmt::format("{:<12}  {:<28}  {:>8}  {:>8}  {:>8}  {:>8}  {}", op, name, errors[0], errors[1], errors[2],
                    errors[3], result));
  }

  /// Collective.
  void print_row(std::string const& op, Row const& row) {
    std::vector<std::string> cells;
    for (double const own : row.errors) {
      double const error = world_.max(own);
      cells.push_back(error == not_measured ? "-" : fmt::format("{:.1e}", error));
    }
    print_cells(op, row.name, cells, row.failed ? "FAILED" : row.ran ? "ok" : "not run");
    failures_ += row.failed ? 1 : 0;
  }

  /// Collective. Runs `work`, which involves no other rank. If it throws on any, the row has failed.
  bool attempt(Row& row, std::string const& what, FunctionRef<void()> work) const {
    try {
      world_.agree([&] {
        try {
          work();
        } catch (std::exception const& error) {
          throw RunError(
              fmt::format("shardops: {} failed {}, on rank {}: {}", row.name, what, world_.rank(), error.what()));
        }
      });
      return true;
    } catch (RunError const& error) {
      if (world_.rank() == 0) print_line(stderr, error.what());
      row.failed = true;
      return false;
    }
  }

  /// Collective. Runs the row's kernel if it applies. `judge` notes the outputs' error, and throws if it is too large.
  bool run_kernel(Row& row, TestProblem const& problem, TestJob const& test, Column column,
                  FunctionRef<void(std::vector<Port> const&, Shards const&)> judge) const {
    return attempt(row, fmt::format("{} \"{}\" in {}", problem.op, problem.name, column_names.at(column)), [&] {
      auto const blueprint = draft_variant(test.job, test.step(), {test.step().workspace_bytes, row.name});
      if (!blueprint) return;
      Shards const outputs = test.allocate_outputs();
      Plan plan;
      if (!Trial{alone_, test.inputs, outputs, plan}.first_run(*blueprint)) return;
      row.ran = true;
      judge(blueprint->outputs, outputs);
    });
  }

  void compare(Row& row, TestProblem const& problem, TestJob const& test, Column column, Answer const& answer) const {
    run_kernel(row, problem, test, column, [&](std::vector<Port> const& ports, Shards const& outputs) {
      double const error = answer.error_in(alone_, ports, outputs);
      row.errors.at(column) = std::max(row.errors.at(column), error);
      require_within(error, error_bound(test.job, test.step()));
    });
  }

  /// Collective. The kernel's float64 result, if it has the recorded checksum on every rank.
  std::optional<Answer> certify(Row& row, TestProblem const& problem, TestJob const& test, double checksum) const {
    std::optional<Answer> answer;
    bool const sound = run_kernel(row, problem, test, in_float64, [&](auto const& ports, Shards const& outputs) {
      double const found = answer.emplace(alone_, ports, outputs).checksum();
      double const error = std::abs(found - checksum);
      row.errors[in_float64] = std::max(row.errors[in_float64], error);
      if (error <= checksum_tolerance) return;
      throw RunError(fmt::format("the checksum is {:.13f}, and not the recorded {:.13f}", found, checksum));
    });
    return world_.min(Index{sound && answer}) == 1 ? answer : std::nullopt;
  }

  /// Collective. Returns the float64 result on the inputs as `precision` rounds them, if any kernel gave it.
  std::optional<Answer> test_kernels(TestProblem const& problem, Element precision, std::vector<Row>& rows) const {
    bool const is_float32 = precision == Element::float32;
    TestJob const narrow(problem, precision, false, alone_);
    TestJob wide(problem, Element::float64, false, alone_);
    wide.copy_inputs(alone_, narrow);
    std::optional<Answer> answer;
    for (Row& row : rows) {
      if (!answer) {
        answer = certify(row, problem, wide, is_float32 ? problem.float32_checksum : problem.bfloat16_checksum);
      } else if (is_float32) {
        compare(row, problem, wide, in_float64, *answer);
      }
    }
    if (!answer) return answer;
    for (Row& row : rows) compare(row, problem, narrow, is_float32 ? in_float32 : in_bfloat16, *answer);
    if (!is_float32) return answer;
    TestJob const rounded(problem, precision, true, alone_);
    for (Row& row : rows) {
      if (rounded.step().allows_tf32) compare(row, problem, rounded, in_tf32, *answer);
    }
    return answer;
  }

  /// Collective. A transfer that fails ends the program, as other ranks may be waiting for it.
  void test_transport(Transport transport) {
    Row row{name_of(transport)};
    std::optional<Comm> comm;
    try {
      comm.emplace(world_.mpi(), CommOptions{transport});
    } catch (InputError const& error) {
      return print_cells("transport", row.name, {"-", "-", "-", "-"}, std::string("not run: ") + error.what());
    }
    row.ran = true;
    // MPI and NCCL change their protocols with the size.
    for (Index const count : {1, 1001, 500'001}) {
      bool const intact = delivers(*comm, count, supervisor_);
      attempt(row, fmt::format("to carry {} bytes", 8 * count), [&] {
        if (!intact) throw RunError("they did not arrive as they were sent");
      });
    }
    for (auto const& shared : shared_) {
      if (world_.size() == 1) break;
      TestJob const test(shared.first, Element::float32, false, world_);
      Blueprint const& blueprint = test.step().blueprint;
      Shards const outputs = test.allocate_outputs();
      Plan plan;
      supervisor_.guard([&] { Trial{*comm, test.inputs, outputs, plan}.first_run(blueprint); });
      double const error = shared.second.error_in(world_, blueprint.outputs, outputs);
      row.errors[in_float32] = std::max(row.errors[in_float32], error);
      attempt(row, fmt::format("{} \"{}\"", shared.first.op, shared.first.name),
              [&] { require_within(error, error_bound(test.job, test.step())); });
    }
    print_row("transport", row);
  }

  Group const& world_;
  Supervisor& supervisor_;
  Comm alone_{MPI_COMM_SELF};
  /// The problems that the ranks solve together.
  std::vector<std::pair<TestProblem, Answer>> shared_;
  int failures_ = 0;
};

std::vector<TestProblem> problems_of(std::string const& op) {
  std::string const wanted = deck::canonical(op);
  std::vector<TestProblem> problems;
  for (TestProblem const& problem : test_problems()) {
    if (wanted.empty() || problem.op == wanted) problems.push_back(problem);
  }
  if (!problems.empty()) return problems;
  std::vector<std::string> names;
  for (Adapter const& adapter : adapters()) names.push_back(adapter.schema.name);
  throw InputError(fmt::format("no operator is called \"{}\"; expected {}", op, deck::choices_for(wanted, names)));
}

}  // namespace

int selftest(std::string const& op) {
  auto const problems = problems_of(op);
  MpiRuntime const mpi;
  Group const world(MPI_COMM_WORLD);
  Supervisor supervisor(world);
  // Outside the guard, so that an error does not unwind through them.
  std::optional<KokkosRuntime> kokkos;
  std::optional<Selftest> test;
  supervisor.guard([&] {
    world.agree([] { limit_simd_from_environment(); });
    kokkos.emplace();
    test.emplace(world, supervisor).run(problems);
  });
  return done;
}

}  // namespace shardops::run
