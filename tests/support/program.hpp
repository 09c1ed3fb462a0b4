#pragma once

// Runs the built program as a user would. Needs neither Kokkos nor MPI_Init, and must not be used after MPI_Init.

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "shardops/core/function_ref.hpp"
#include "support/scratch.hpp"

namespace shardops::test {

/// Empty if there is no such file.
std::string read_file(std::filesystem::path const& path);

struct Launch {
  /// More than one run under mpiexec, with one thread each.
  int ranks = 1;
  /// The current folder, if not the test's own.
  std::filesystem::path folder{};
  /// NAME=VALUE, for the ranks but not for mpiexec.
  std::vector<std::string> environment{};
  /// A command that runs the program on each rank, such as {"prlimit", "--fsize=4096"}.
  std::vector<std::string> wrapper{};
  std::chrono::seconds time_limit{120};
};

struct Outcome {
  /// 128 + N after signal N, and -1 if the time limit ended the job.
  int exit_code = -1;
  std::string out;
  std::string err;
};

std::ostream& operator<<(std::ostream& stream, Outcome const& outcome);

/// The program while it runs. The destructor kills what is left of it.
class Job {
 public:
  explicit Job(std::vector<std::string> const& arguments, Launch const& launch = {});
  Job(Job const&) = delete;
  Job& operator=(Job const&) = delete;
  ~Job();

  /// What it has printed so far.
  std::string out() const;
  std::string err() const;

  /// Polls. False if the job ends or the time limit passes first.
  bool wait_until(FunctionRef<bool()> condition);

  /// False if there is no such rank, yet or any more.
  bool signal_rank(int rank, int signal) const;
  /// Every rank, and not mpiexec, as a batch system does.
  void signal_ranks(int signal) const;
  /// SIGKILL for mpiexec and every rank.
  void kill() const;

  /// Returns when all its processes have ended.
  Outcome wait();

 private:
  bool has_ended();
  std::vector<pid_t> processes() const;

  Scratch logs_;
  int ranks_;
  std::chrono::steady_clock::time_point deadline_;
  pid_t leader_ = 0;
  std::optional<int> exit_code_;
};

Outcome run_program(std::vector<std::string> const& arguments, Launch const& launch = {});

}  // namespace shardops::test
