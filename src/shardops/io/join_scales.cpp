#include "shardops/io/join_scales.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdio>
#include <optional>
#include <sstream>
#include <tuple>

namespace shardops::io {
namespace {

constexpr long double second = 1e9L;
constexpr long double day = 86'400 * second;

/// In lower case, and empty if it is missing.
std::string folded_attribute(Scale const& scale, char const* name) {
  auto const found = scale.attributes.find(name);
  std::string text = found == scale.attributes.end() ? "" : found->second;
  std::transform(text.begin(), text.end(), text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

std::optional<long double> nanoseconds_in(std::string const& unit) {
  static std::map<std::string, long double> const lengths{
      {"day", day},         {"d", day},           {"hour", day / 24}, {"hr", day / 24}, {"h", day / 24},
      {"minute", 60e9L},    {"min", 60e9L},       {"second", second}, {"sec", second},  {"s", second},
      {"millisecond", 1e6}, {"microsecond", 1e3}, {"nanosecond", 1}};
  bool const is_plural = unit.size() > 2 && unit.back() == 's';
  auto const found = lengths.find(unit.substr(0, unit.size() - (is_plural ? 1 : 0)));
  return found == lengths.end() ? std::nullopt : std::optional(found->second);
}

/// A date as a count of days. Two counts can be compared if their `year` is the same.
struct DayNumber {
  Index count;
  /// Its days, or 0 for a calendar of the real world, whose count is the Julian day.
  int year;
};

std::optional<DayNumber> day_number(std::string const& calendar, Index y, Index m, Index d) {
  if (calendar == "360_day") return DayNumber{360 * y + 30 * m + d, 360};
  // Years that begin in March end with their leap day.
  Index const years = y + 4800 - (m < 3 ? 1 : 0);
  Index const common = d + (153 * ((m + 9) % 12) + 2) / 5 + 365 * years;
  if (calendar == "noleap" || calendar == "365_day") return DayNumber{common, 365};
  if (calendar == "all_leap" || calendar == "366_day") return DayNumber{common + years, 366};
  bool const is_mixed = calendar.empty() || calendar == "standard" || calendar == "gregorian";
  if (calendar == "julian" || (is_mixed && std::tuple{y, m, d} < std::tuple<Index, Index, Index>{1582, 10, 15}))
    return DayNumber{common + years / 4 - 32'083, 0};
  if (!is_mixed && calendar != "proleptic_gregorian") return std::nullopt;
  return DayNumber{common + years / 4 - years / 100 + years / 400 - 32'045, 0};
}

/// CF's "UNIT since DATE [TIME] [ZONE]", or a UNIT alone. Times are in nanoseconds.
struct TimeUnits {
  long double unit;
  DayNumber date{0, -1};
  long double time_of_day = 0;
};

std::optional<TimeUnits> time_units_of(Scale const& scale) {
  std::istringstream words(folded_attribute(scale, "units"));
  std::string unit;
  std::string since;
  std::string rest;
  std::getline(words >> unit >> since >> std::ws, rest);
  auto const length = nanoseconds_in(unit);
  if (!length) return std::nullopt;
  if (since.empty()) return TimeUnits{*length};
  int y = 0;
  int m = 0;
  int d = 0;
  int hours = 0;
  int minutes = 0;
  long double seconds = 0;
  int used = 0;
  int const fields = std::sscanf(rest.c_str(), "%6d-%2d-%2d%n%*[ t]%2d:%2d%n:%Lf%n", &y, &m, &d, &used, &hours,
                                 &minutes, &used, &seconds, &used);
  if (since != "since" || fields < 3 || fields == 4) return std::nullopt;
  auto const date = day_number(folded_attribute(scale, "calendar"), y, m, d);
  if (!date) return std::nullopt;
  char sign[2] = {};
  int zone_hours = 0;
  int zone_minutes = 0;
  std::sscanf(rest.c_str() + used, " %1[+-]%2d:%2d", sign, &zone_hours, &zone_minutes);
  minutes += 60 * hours - (sign[0] == '-' ? -1 : 1) * (60 * zone_hours + zone_minutes);
  return TimeUnits{*length, *date, std::round((60 * minutes + seconds) * second)};
}

/// False if the part's values cannot be put in the units of `whole`.
bool convert_units(Scale& part, Scale const& whole) {
  auto const from = time_units_of(part);
  auto const to = time_units_of(whole);
  if (!from || !to) {
    return folded_attribute(part, "units") == folded_attribute(whole, "units") &&
           folded_attribute(part, "calendar") == folded_attribute(whole, "calendar");
  }
  if (from->date.year != to->date.year) return false;
  long double const shift = (from->date.count - to->date.count) * day + (from->time_of_day - to->time_of_day);
  if (shift == 0 && from->unit == to->unit) return true;
  for (long double& number : part.numbers) number = (number * from->unit + shift) / to->unit;
  return true;
}

bool type_holds(Scale const& scale, long double number) {
  if (scale.kind == Scale::Kind::real)
    return scale.bytes == 8 || std::isnan(number) || static_cast<float>(number) == number;
  long double const span = std::ldexp(1.0L, 8 * scale.bytes);
  long double const least = scale.kind == Scale::Kind::signed_integer ? -span / 2 : 0;
  return number == std::floor(number) && number >= least && number < least + span;
}

bool append_scale(Scale& whole, Scale part) {
  if ((part.kind == Scale::Kind::text) != (whole.kind == Scale::Kind::text) || !convert_units(part, whole))
    return false;
  whole.texts.insert(whole.texts.end(), part.texts.begin(), part.texts.end());
  whole.numbers.insert(whole.numbers.end(), part.numbers.begin(), part.numbers.end());
  auto const holds_part = [&] {
    return std::all_of(part.numbers.begin(), part.numbers.end(), [&](auto each) { return type_holds(whole, each); });
  };
  if (!holds_part()) whole.bytes = 8;
  if (!holds_part()) whole.kind = Scale::Kind::real;
  return true;
}

}  // namespace

void join_scales(std::vector<Scale>& joined, std::vector<Scale> const& part, int axis) {
  std::vector<Scale> kept;
  for (Scale& whole : joined) {
    auto const found = std::find_if(part.begin(), part.end(), [&](Scale const& own) { return own.axis == whole.axis; });
    if (found == part.end()) continue;
    Scale own = *found;
    bool const agrees = whole.axis == axis
                            ? append_scale(whole, std::move(own))
                            : convert_units(own, whole) && own.numbers == whole.numbers && own.texts == whole.texts;
    if (agrees) kept.push_back(std::move(whole));
  }
  joined = std::move(kept);
}

}  // namespace shardops::io
