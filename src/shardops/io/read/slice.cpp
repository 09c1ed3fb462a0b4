#include "shardops/io/read/slice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"

namespace shardops::io {
namespace {

/// What stands between two commas.
struct Subscript {
  enum class Kind { index, range, ellipsis, new_axis };

  Kind kind = Kind::range;
  std::string text{};
  /// An index is in `start`.
  std::optional<Index> start{};
  std::optional<Index> stop{};
  Index step = 1;
};

[[noreturn]] void refuse_slice(std::string const& slice, std::string const& fault) {
  throw InputError(fmt::format("slice is \"{}\", but {}", printable(slice), fault));
}

std::string without_blanks(std::string const& text) {
  constexpr char const* blanks = " \t\r\n";
  auto const first = text.find_first_not_of(blanks);
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

std::vector<std::string> items_between(char separator, std::string const& text) {
  std::vector<std::string> items;
  for (std::size_t begin = 0; begin <= text.size();) {
    std::size_t const end = std::min(text.find(separator, begin), text.size());
    items.push_back(without_blanks(text.substr(begin, end - begin)));
    begin = end + 1;
  }
  return items;
}

Subscript subscript_of(std::string const& item, std::string const& slice) {
  if (item == "...") return {Subscript::Kind::ellipsis};
  if (item == "None" || item == "np.newaxis") return {Subscript::Kind::new_axis};
  auto const refuse = [&] {
    refuse_slice(slice,
                 fmt::format("\"{}\" is none of INDEX, START:STOP, START:STOP:STEP, ... and None", printable(item)));
  };
  auto const parts = items_between(':', item);
  if (item.empty() || parts.size() > 3) refuse();
  auto const number = [&](std::size_t i) -> std::optional<Index> {
    if (i >= parts.size() || parts[i].empty() || parts[i] == "None") return std::nullopt;
    char* end = nullptr;
    Index const value = std::strtoll(parts[i].c_str(), &end, 10);  // which saturates, as the ends of a range may
    if (*end != '\0') refuse();
    return value;
  };
  Index const step = number(2).value_or(1);
  if (step < 1) refuse_slice(slice, fmt::format("its steps must be 1 or more, not {}: `flip` reverses an axis", step));
  return {parts.size() == 1 ? Subscript::Kind::index : Subscript::Kind::range, item, number(0), number(1), step};
}

/// With a whole range for each axis that the text leaves out, or that its ellipsis stands for.
std::vector<Subscript> subscripts_of(std::string const& slice, Shape const& shape) {
  auto items = items_between(',', slice);
  if (items.back().empty()) items.pop_back();
  std::vector<Subscript> all(items.size());
  std::transform(items.begin(), items.end(), all.begin(), [&](auto const& item) { return subscript_of(item, slice); });
  auto const is_ellipsis = [](Subscript const& each) { return each.kind == Subscript::Kind::ellipsis; };
  auto gap = std::find_if(all.begin(), all.end(), is_ellipsis);
  if (gap != all.end()) gap = all.erase(gap);
  if (std::any_of(gap, all.end(), is_ellipsis)) refuse_slice(slice, "it may have only one ...");
  auto const takes_axis = [](Subscript const& each) { return each.kind != Subscript::Kind::new_axis; };
  std::size_t const taken = std::count_if(all.begin(), all.end(), takes_axis);
  if (taken > shape.size()) {
    refuse_slice(slice, fmt::format("that indexes {} axes, and the tensor has {}: its shape is {}", taken, shape.size(),
                                    to_string(shape)));
  }
  all.insert(gap, shape.size() - taken, Subscript{});
  return all;
}

}  // namespace

Slice::Slice(Shape const& before, std::string const& text) {
  for (Subscript const& each : subscripts_of(text, before)) {
    if (each.kind == Subscript::Kind::new_axis) {
      after_.push_back(1);
      continue;
    }
    Index const side = before[fates_.size()];
    auto const from_front = [&](Index index) { return index < 0 ? index + side : index; };
    Index const start = from_front(each.start.value_or(0));
    if (each.kind == Subscript::Kind::index) {
      if (start < 0 || start >= side) {
        refuse_slice(text, fmt::format("the index {} is outside axis {}, which has {} values: the shape is {}",
                                       printable(each.text), fates_.size(), side, to_string(before)));
      }
      fates_.push_back({-1, start, 1, 1});
      continue;
    }
    Index const first = clamped<Index>(start, 0, side);
    Index const count = ceil_div(clamped(from_front(each.stop.value_or(side)), first, side) - first, each.step);
    fates_.push_back({static_cast<int>(after_.size()), first, count > 1 ? each.step : 1, count});
    after_.push_back(count);
  }
  Shape counts;
  for (AxisFate const& fate : fates_) {
    lattice_.first.push_back(fate.first);
    lattice_.step.push_back(fate.step);
    counts.push_back(fate.count);
  }
  if (counts == before && after_ == before) return;
  fingerprint_ = fmt::format(" slice from {} step {} count {} as {}", to_string(lattice_.first),
                             to_string(lattice_.step), to_string(counts), to_string(after_));
}

Window Slice::on_lattice(Window const& window) const {
  Window result{Box(fates_.size(), {0, 1}), window.element, window.first, Shape(fates_.size(), 0)};
  for (std::size_t axis = 0; axis < fates_.size(); ++axis) {
    if (fates_[axis].axis < 0) continue;
    result.box[axis] = window.box[fates_[axis].axis];
    result.stride[axis] = window.stride[fates_[axis].axis];
  }
  return result;
}

}  // namespace shardops::io
