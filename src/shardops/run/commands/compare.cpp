#include <fmt/format.h>

#include "shardops/run/commands.hpp"
#include "shardops/run/units.hpp"

namespace shardops::run {

int compare(std::string const& a, std::string const& b, io::Tolerance const& tolerance,
            std::vector<std::string> const& skipped) {
  io::Comparison const result = io::compare_files(a, b, tolerance, skipped);
  for (std::string const& difference : result.differences) fmt::print("{}\n", difference);
  fmt::print("{} compared, {} different\n", counted(result.datasets, "dataset"), result.differences.size());
  return result.differences.empty() ? done : files_differ;
}

}  // namespace shardops::run
