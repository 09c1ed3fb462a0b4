#include "shardops/exec/copy.hpp"

#include <cstdint>
#include <cstring>

#include "shardops/exec/host.hpp"
#include "shardops/exec/team.hpp"

namespace shardops {
namespace {

using HostBytes = Kokkos::View<char*, Kokkos::LayoutRight, Kokkos::HostSpace, Kokkos::MemoryTraits<Kokkos::Unmanaged>>;

constexpr Index bytes_per_task = Index{256} << 10;

void for_each_piece(char const* label, Index bytes, FunctionRef<void(Index, Index)> visit) {
  host_for(label, ceil_div(bytes, bytes_per_task), [&](Index task, int /*worker*/) {
    visit(task * bytes_per_task, lesser(bytes_per_task, bytes - task * bytes_per_task));
  });
}

void host_copy(void* to, void const* from, Index bytes) {
  for_each_piece("shardops::copy", bytes, [&](Index first, Index count) {
    std::memcpy(static_cast<char*>(to) + first, static_cast<char const*>(from) + first, count);
  });
}

/// A strided copy as contiguous runs, with its other axes innermost first. All in bytes.
struct Runs {
  static constexpr int most_axes = 8;
  Index length = 0;
  Index count = 1;
  int axes = 0;
  Index side[most_axes] = {};
  Index to_stride[most_axes] = {};
  Index from_stride[most_axes] = {};
  char* to = nullptr;
  char const* from = nullptr;

  struct Place {
    char* to;
    char const* from;
  };

  Place place(Index run) const {
    Place result{to, from};
    for (int axis = 0; axis < axes; ++axis) {
      result.to += run % side[axis] * to_stride[axis];
      result.from += run % side[axis] * from_stride[axis];
      run /= side[axis];
    }
    return result;
  }
};

/// A launch takes the four innermost axes of the runs.
template <class Word>
void copy_words(Space const& space, Runs const& runs) {
  auto const layout = [&](Index const* strides) {
    Kokkos::LayoutStride result(1, 0, 1, 0, 1, 0, 1, 0, runs.length / sizeof(Word), 1);
    for (int axis = 0; axis < lesser(runs.axes, 4); ++axis) {
      result.dimension[3 - axis] = runs.side[axis];
      result.stride[3 - axis] = strides[axis] / sizeof(Word);
    }
    return result;
  };
  for (Index first = 0; first < runs.count;) {
    Strided<Word, 5> const to(reinterpret_cast<Word*>(runs.place(first).to), layout(runs.to_stride));
    Strided<Word const, 5> const from(reinterpret_cast<Word const*>(runs.place(first).from), layout(runs.from_stride));
    for_each(
        space, "shardops::copy_box", grid_of(to), KOKKOS_LAMBDA(Index i, Index j, Index k, Index l, Index word) {
          to(i, j, k, l, word) = from(i, j, k, l, word);
        });
    first += grid_of(to).size() / side(to, 4);
  }
}

template <class Word>
void zero_words(Space const& space, Out<Word, 1> words) {
  for_each(
      space, "shardops::zero", grid_of(words), KOKKOS_LAMBDA(Index i) { words(i) = 0; });
}

void copy_runs_on_host(Runs const& runs) {
  Index const per_task = greater<Index>(1, bytes_per_task / runs.length);
  host_for("shardops::copy_box", ceil_div(runs.count, per_task), [&](Index task, int /*worker*/) {
    for (Index run = task * per_task; run < lesser(runs.count, (task + 1) * per_task); ++run) {
      Runs::Place const place = runs.place(run);
      std::memcpy(place.to, place.from, runs.length);
    }
  });
}

}  // namespace

void copy_bytes(Space const& space, void* to, void const* from, Index bytes) {
  if (bytes == 0) return;
  if (memory_is_host) return host_copy(to, from, bytes);
  Kokkos::deep_copy(space, view_of(static_cast<char*>(to), bytes), view_of(static_cast<char const*>(from), bytes));
}

void zero_bytes(Space const& space, void* to, Index bytes) {
  auto* const data = static_cast<char*>(to);
  if (memory_is_host) {
    for_each_piece("shardops::zero", bytes, [&](Index first, Index count) { std::memset(data + first, 0, count); });
  } else if (bytes % 4 == 0 && reinterpret_cast<std::uintptr_t>(to) % 4 == 0) {
    zero_words<std::uint32_t>(space, view_of(static_cast<std::uint32_t*>(to), bytes / 4));
  } else {
    zero_words<char>(space, view_of(data, bytes));
  }
}

void copy_to_device(Space const& space, void* to, void const* host, Index bytes) {
  if (memory_is_host) return host_copy(to, host, bytes);
  Kokkos::deep_copy(space, view_of(static_cast<char*>(to), bytes),
                    HostBytes::const_type(static_cast<char const*>(host), bytes));
  space.fence();
}

void copy_to_host(Space const& space, void* host, void const* from, Index bytes) {
  if (memory_is_host) return host_copy(host, from, bytes);
  Kokkos::deep_copy(space, HostBytes(static_cast<char*>(host), bytes), view_of(static_cast<char const*>(from), bytes));
  space.fence();
}

void copy_box(Space const& space, void* to, Box const& to_box, void const* from, Box const& from_box, Box const& part,
              Index element_bytes) {
  if (volume(part) == 0) return;
  Runs runs;
  runs.length = element_bytes;
  runs.to = static_cast<char*>(to);
  runs.from = static_cast<char const*>(from);
  Index to_stride = element_bytes;
  Index from_stride = element_bytes;
  for (auto axis = part.size(); axis-- > 0;) {
    Index const side = part[axis].size();
    runs.to += (part[axis].begin - to_box[axis].begin) * to_stride;
    runs.from += (part[axis].begin - from_box[axis].begin) * from_stride;
    if (to_stride == runs.length && from_stride == runs.length) {
      runs.length *= side;
    } else if (side > 1) {
      if (runs.axes == Runs::most_axes) throw std::logic_error("copy_box: too many axes");
      runs.side[runs.axes] = side;
      runs.to_stride[runs.axes] = to_stride;
      runs.from_stride[runs.axes++] = from_stride;
      runs.count *= side;
    }
    to_stride *= to_box[axis].size();
    from_stride *= from_box[axis].size();
  }
  if (runs.count == 1) return copy_bytes(space, runs.to, runs.from, runs.length);
  if (memory_is_host) return copy_runs_on_host(runs);
  if (element_bytes % 8 == 0) return copy_words<std::uint64_t>(space, runs);
  if (element_bytes % 4 == 0) return copy_words<std::uint32_t>(space, runs);
  if (element_bytes % 2 == 0) return copy_words<std::uint16_t>(space, runs);
  copy_words<std::uint8_t>(space, runs);
}

}  // namespace shardops
