#pragma once

#include <cstdio>
#include <set>
#include <string>

#include "shardops/io/write/output.hpp"
#include "shardops/run/job.hpp"

namespace shardops::run {

/// Unlike fmt::print it does not throw: a log that cannot be written must not end the job.
void print_line(std::FILE* stream, std::string const& line);

void print_warning(std::string const& message);

/// How many of the job's ranks compute nothing in a step, or in a full batch of it.
int idle_ranks(Job const& job, int step);

/// The warnings of every step, with their places in the deck. A step that leaves over half the ranks idle has one.
/// It adds them to `printed`, and skips those that are there.
void print_warnings(Job const& job, std::set<std::string>* printed = nullptr);

/// The deck's title, and what it runs on.
void print_banner(Job const& job);

/// The table of results on stdout, a row as each step ends. Ranks after the first print nothing.
class ResultTable {
 public:
  ResultTable(Job const& job, Comm const& comm);

  void print_head() const;
  void print_row(JobStep const& step, io::StepRecord const& record, bool kept) const;
  void print_foot(bool was_written) const;

 private:
  void print(std::string const& step, std::string const& op, std::string const& shape, std::string const& time,
             std::string const& rate, std::string const& result) const;

  Job const& job_;
  Comm const& comm_;
  std::size_t step_width_ = 4;
  std::size_t op_width_ = 2;
  std::size_t shape_width_ = 6;
};

}  // namespace shardops::run
