#include "shardops/run/units.hpp"

#include <fmt/format.h>

#include <cmath>

namespace shardops::run {
namespace {

std::string three_digits(double value) {
  return fmt::format("{:.{}f}", value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
}

}  // namespace

std::string format_bytes(double bytes) {
  if (bytes < 1024) return fmt::format("{:.0f} B", bytes);
  for (char const* const unit : {"KiB", "MiB", "GiB", "TiB", "PiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return three_digits(bytes) + " " + unit;
  }
  return fmt::format("{:.3g} EiB", bytes / 1024);
}

std::string format_seconds(double seconds) {
  if (seconds < 1) return three_digits(1000 * seconds) + " ms";
  if (seconds < 600) return three_digits(seconds) + " s";
  double const minutes = std::round(seconds / 60);
  if (minutes < 60) return fmt::format("{} min", minutes);
  return fmt::format("{} h {} min", std::floor(minutes / 60), std::fmod(minutes, 60));
}

std::string counted(long count, std::string const& noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace shardops::run
