#include "shardops/io/read/reshape.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "shardops/core/error.hpp"

namespace shardops::io {
namespace {

/// Where a box is many short runs of the stored tensor, it is quicker to read through gaps this long than to skip them.
constexpr Index longest_gap_read = 4096;
constexpr Index scratch_elements = Index{1} << 21;

Shape resolved(Shape const& before, Shape const& wanted) {
  auto const refusal = [&](std::string const& fault) {
    return InputError(fmt::format("reshape is {}, but {}", to_string(wanted), fault));
  };
  if (std::any_of(wanted.begin(), wanted.end(), [](Index side) { return side < -1; }) ||
      std::count(wanted.begin(), wanted.end(), -1) > 1) {
    throw refusal("only one side may be -1, and no other negative");
  }
  Shape after = wanted;
  if (auto const open = std::find(after.begin(), after.end(), -1); open != after.end()) {
    *open = 1;
    if (volume(after) == 0) throw refusal("-1 could be any size beside a side of 0");
    *open = volume(before) / volume(after);
  }
  if (volume(after) != volume(before)) {
    throw refusal(fmt::format("the tensor's shape is {}, with {} values", to_string(before), volume(before)));
  }
  return after;
}

/// Cuts a run of the elements that `axes` of `shape` span into boxes, from the axis at `level` inwards. The run's
/// first element goes to `window.first`, and its others follow `step` elements apart.
void cut_run(Range run, Shape const& shape, std::vector<int> const& axes, std::size_t level, Index step, Window window,
             std::vector<Window>& windows) {
  if (level == axes.size()) return windows.push_back(std::move(window));
  Index inner = 1;
  for (std::size_t i = level + 1; i < axes.size(); ++i) inner *= shape[axes[i]];
  window.stride[axes[level]] = inner * step;
  for (Index at = run.begin; at < run.end;) {
    Index const offset = at % inner;
    Index const whole_rows = offset == 0 ? (run.end - at) / inner : 0;
    Index const length = whole_rows > 0 ? inner : std::min(inner - offset, run.end - at);
    Index const rows = std::max<Index>(whole_rows, 1);
    Window part = window;
    part.box[axes[level]] = {at / inner, at / inner + rows};
    part.first += (at - run.begin) * step * size_of(window.element);
    cut_run({offset, offset + length}, shape, axes, level + 1, step, std::move(part), windows);
    at += rows * length;
  }
}

}  // namespace

Reshape::Reshape(Shape before, Shape const& wanted) : before_(std::move(before)), after_(resolved(before_, wanted)) {
  if (volume(after_) == 0) return;
  Index elements_before = 1;
  Index elements_after = 1;
  int next_before = 0;
  int next_after = 0;
  auto const take = [](Shape const& shape, int& axis, Index& elements, std::vector<int>& axes) {
    while (shape[axis] == 1) ++axis;
    elements *= shape[axis];
    axes.push_back(axis++);
  };
  while (elements_before < volume(before_)) {
    Group& group = groups_.emplace_back();
    do {
      if (elements_before <= elements_after) {
        take(before_, next_before, elements_before, group.before);
      } else {
        take(after_, next_after, elements_after, group.after);
      }
    } while (elements_before != elements_after);
  }
}

void Reshape::read(std::vector<Window> const& windows, Read read_before) const {
  std::vector<Window> direct;
  for (Window const& window : windows) read_scattered(window, direct, read_before);
  read_before(direct);
}

std::optional<int> Reshape::axis_before(int axis) const {
  for (Group const& group : groups_) {
    if (group.before.size() == 1 && group.after == std::vector<int>{axis}) return group.before[0];
  }
  // A side of 1 is known by the sides before it.
  if (axis < static_cast<int>(before_.size()) && std::equal(after_.begin(), after_.begin() + axis + 1, before_.begin()))
    return axis;
  return std::nullopt;
}

/// The smallest box around `box` that is one run of elements in each group.
Box Reshape::widened(Box box) const {
  for (Group const& group : groups_) {
    bool spread = false;
    for (int const axis : group.after) {
      if (spread) box[axis] = {0, after_[axis]};
      spread = spread || box[axis].size() > 1;
    }
  }
  return box;
}

/// The window's box is one run in each group, and so is its memory.
void Reshape::add_windows(Window const& window, std::vector<Window>& before) const {
  std::vector<Window> parts{{whole(before_), window.element, window.first, Shape(before_.size(), 0)}};
  for (Group const& group : groups_) {
    Index first = 0;
    Index count = 1;
    for (int const axis : group.after) {
      first = first * after_[axis] + window.box[axis].begin;
      count *= window.box[axis].size();
    }
    std::vector<Window> finer;
    for (Window const& part : parts) {
      cut_run({first, first + count}, before_, group.before, 0, window.stride[group.after.back()], part, finer);
    }
    parts = std::move(finer);
  }
  before.insert(before.end(), parts.begin(), parts.end());
}

/// Adds to `direct` what can be read straight into the window, and reads the rest now, by way of a wider box.
void Reshape::read_scattered(Window const& window, std::vector<Window>& direct, Read read_before) const {
  Box const wide = widened(window.box);
  if (wide == window.box) return add_windows(window, direct);
  Index const runs = volume(window.box) / run_length(window.box, after_);
  bool const has_short_gaps = (volume(wide) - volume(window.box)) / runs <= longest_gap_read;
  if (has_short_gaps && volume(wide) <= scratch_elements) {
    std::vector<std::byte> scratch(volume(wide) * size_of(window.element));
    Window const through = Window::row_major(wide, window.element, scratch.data());
    std::vector<Window> parts;
    add_windows(through, parts);
    read_before(parts);
    return copy_values(through, window);
  }
  auto const axis = std::find_if(wide.begin(), wide.end(), [](Range range) { return range.size() > 1; }) - wide.begin();
  Range const range = window.box[axis];
  Index const middle = range.begin + range.size() / 2;
  for (Range const half : {Range{range.begin, middle}, Range{middle, range.end}}) {
    Box box = window.box;
    box[axis] = half;
    read_scattered(window.part(box), direct, read_before);
  }
}

}  // namespace shardops::io
