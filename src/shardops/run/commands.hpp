#pragma once

// The program's commands. Each returns its exit code.

#include <string>
#include <vector>

#include "shardops/io/compare.hpp"

namespace shardops::run {

enum ExitCode : int { done = 0, files_differ = 1, bad_input = 2, failed = 3, stopped = 75 };

std::string version();

/// Starts and ends MPI and Kokkos, and reports its own errors. The others throw theirs.
int run_deck(std::string const& path, std::vector<std::string> const& overrides);

/// As run_deck. `op` is the operator whose kernels to test, or empty for all.
int selftest(std::string const& op);

int check_deck(std::string const& path, std::vector<std::string> const& overrides, int ranks, bool json);

int compare(std::string const& a, std::string const& b, io::Tolerance const& tolerance,
            std::vector<std::string> const& skipped);

/// `topic` is an operator, "run", "step" or "tensor", or empty for all.
int describe(std::string const& topic, bool markdown);

int info();

/// Prints an error that every process of an MPI job has, once.
void print_error_once(std::string const& message);

}  // namespace shardops::run
