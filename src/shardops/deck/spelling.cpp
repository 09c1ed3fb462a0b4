#include "shardops/deck/spelling.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

namespace shardops::deck {
namespace {

char lowered(char c) { return static_cast<char>(std::tolower(static_cast<unsigned char>(c))); }

/// An edit adds, drops or replaces a letter, or swaps two neighbours.
std::size_t edit_distance(std::string const& a, std::string const& b) {
  std::vector<std::vector<std::size_t>> edits(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  std::iota(edits[0].begin(), edits[0].end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    edits[i][0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      bool const swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      edits[i][j] = std::min({edits[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), edits[i - 1][j] + 1,
                              edits[i][j - 1] + 1, swapped ? edits[i - 2][j - 2] + 1 : i + j});
    }
  }
  return edits.back().back();
}

struct Term {
  double amount = 0;
  std::string unit;
};

/// "1h 55m" gives {1, "h"} and {55, "m"}. Empty if the text is not of that form.
std::vector<Term> terms_of(std::string const& text) {
  std::vector<Term> terms;
  char const* at = text.data();
  char const* const end = at + text.size();
  auto const skip_spaces = [&] { at = std::find_if(at, end, [](char c) { return c != ' '; }); };
  for (skip_spaces(); at != end; skip_spaces()) {
    Term term;
    auto const [rest, error] = std::from_chars(at, end, term.amount);
    if (error != std::errc() || !std::isfinite(term.amount) || term.amount < 0) return {};
    at = rest;
    skip_spaces();
    while (at != end && (std::isalpha(static_cast<unsigned char>(*at)) != 0 || *at == ':')) term.unit += lowered(*at++);
    terms.push_back(term);
  }
  return terms;
}

}  // namespace

std::string canonical(std::string const& word) {
  auto const first = word.find_first_not_of(' ');
  if (first == std::string::npos) return {};
  std::string result = word.substr(first, word.find_last_not_of(' ') + 1 - first);
  for (char& c : result) c = c == ' ' || c == '-' ? '_' : lowered(c);
  return result;
}

std::optional<std::string> nearest(std::string const& word, std::vector<std::string> const& candidates) {
  std::string const typed = canonical(word.substr(0, 64));
  std::map<std::pair<std::size_t, std::size_t>, std::string> close;
  for (std::string const& candidate : candidates) {
    // A word that is part of the other, as "scale" is of "logit_scale", is closer than its edits say.
    bool const part = std::min(typed.size(), candidate.size()) >= 4 &&
                      (candidate.find(typed) != std::string::npos || typed.find(candidate) != std::string::npos);
    std::size_t const edits = edit_distance(typed, candidate);
    // A slip changes about one letter in four.
    if (!part && edits > (std::max(typed.size(), candidate.size()) + 2) / 4) continue;
    close.emplace(std::pair(part ? std::min<std::size_t>(edits, 2) : edits, edits), candidate);
  }
  return close.empty() ? std::nullopt : std::optional(close.begin()->second);
}

std::string choices_for(std::string const& word, std::vector<std::string> const& candidates) {
  auto const close = nearest(word, candidates);
  return fmt::format("one of {}{}", fmt::join(candidates, ", "), close ? "; the nearest is " + *close : "");
}

std::optional<double> parse_size(std::string const& text) {
  auto const terms = terms_of(text);
  if (terms.size() != 1) return std::nullopt;
  auto const& [amount, unit] = terms[0];
  if (unit.empty() || unit == "b") return amount;
  auto const prefix = std::string("kmgtp").find(unit[0]);
  std::string const rest = unit.substr(1);
  if (prefix == std::string::npos || !(rest.empty() || rest == "b" || rest == "i" || rest == "ib")) return std::nullopt;
  return amount * std::pow(rest == "b" ? 1000.0 : 1024.0, static_cast<double>(prefix + 1));
}

std::optional<double> parse_duration(std::string const& text) {
  static std::map<std::string, double> const units{{"ms", 1e-3}, {"s", 1},    {"sec", 1},  {"m", 60},
                                                   {"min", 60},  {"h", 3600}, {"d", 86400}};
  // Slurm's days-hours:minutes:seconds.
  if (auto const dash = text.find('-'); dash != std::string::npos && text.find(':', dash) != std::string::npos) {
    auto const days = terms_of(text.substr(0, dash));
    std::string const clock = text.substr(dash + 1);
    auto const rest = clock.find('-') == std::string::npos ? parse_duration(clock) : std::nullopt;
    if (days.size() != 1 || !days[0].unit.empty() || !rest) return std::nullopt;
    return units.at("d") * days[0].amount + *rest;
  }
  auto const terms = terms_of(text);
  if (terms.empty()) return std::nullopt;
  if (terms.size() == 1 && terms[0].unit.empty()) return terms[0].amount;
  if (terms.size() == 3 && terms[0].unit == ":" && terms[1].unit == ":" && terms[2].unit.empty()) {
    return 3600 * terms[0].amount + 60 * terms[1].amount + terms[2].amount;
  }
  double seconds = 0;
  for (auto const& [amount, unit] : terms) {
    auto const found = units.find(unit);
    if (found == units.end()) return std::nullopt;
    seconds += amount * found->second;
  }
  return seconds;
}

}  // namespace shardops::deck
