#include "shardops/ops/tiled/tables.hpp"

#include <fmt/format.h>

#include "shardops/exec/copy.hpp"

namespace shardops::tiled {
namespace {

template <class R>
std::array<AxisTables<R>, 3> take_tables(Workspace& memory, Problem const& problem) {
  std::array<AxisTables<R>, 3> tables;
  bool const seamless = problem.options.blend == TileBlend::seamless;
  for (int axis = 0; axis < 3 && problem.has_work; ++axis) {
    Index const row = problem.axes[axis].samples() + row_padding;
    Index const taps = problem.has_decoder ? 0 : seamless ? 1 : 2;
    Index const weights = problem.has_decoder ? problem.axes[axis].depth() + 1 : seamless ? 0 : 2;
    tables[axis] = {memory.take<std::int32_t>(taps, row), memory.take<std::int32_t>(taps, row),
                    memory.take<R>(taps, row), memory.take<R>(weights, row),
                    memory.take<R>(seamless ? weights : 0, row)};
  }
  return tables;
}

/// Sets a row of the table to `value_of` each sample's item, and its padding to 0.
template <class Table, class Item, class ValueOf>
void set_row(Space const& space, Table const& table, Index row, std::vector<Item> const& items,
             ValueOf const& value_of) {
  using Value = typename Table::value_type;
  std::vector<Value> values(table.extent(1));
  for (std::size_t i = 0; i < items.size(); ++i) values[i] = static_cast<Value>(value_of(items[i]));
  copy_to_device(space, table.data() + row * side(table, 1), values.data(), side(table, 1) * Index{sizeof(Value)});
}

template <class R>
void fill_tables(Space const& space, AxisTables<R> const& tables, Axis const& axis, bool like_float32) {
  for (Index distance = 0; distance < side(tables.share, 0); ++distance) {
    std::vector<Tap> const taps = trilinear_taps(axis, distance, like_float32);
    set_row(space, tables.low, distance, taps, [](Tap const& tap) { return tap.low; });
    set_row(space, tables.high, distance, taps, [](Tap const& tap) { return tap.high; });
    set_row(space, tables.share, distance, taps, [](Tap const& tap) { return tap.share; });
  }
  auto const itself = [](double value) { return value; };
  std::vector<double> total(side(tables.total, 0) > 0 ? axis.samples() : 0);
  for (Index distance = 0; distance < side(tables.weight, 0); ++distance) {
    std::vector<double> const weights = strip_weights(axis, distance);
    set_row(space, tables.weight, distance, weights, itself);
    for (std::size_t i = 0; i < total.size(); ++i) total[i] += weights[i];
    if (!total.empty()) set_row(space, tables.total, distance, total, itself);
  }
}

}  // namespace

template <class T>
TableKernel<T>::TableKernel(Space const& space, Problem const& problem)
    : problem_(problem), memory_("shardops::tiled::tables", static_cast<Index>(memory(problem).held_bytes)) {
  Workspace room(memory_);
  tables_ = take_tables<R>(room, problem);
  for (int axis = 0; axis < 3; ++axis)
    fill_tables(space, tables_[axis], problem.axes[axis], problem.rounds_each_step());
}

template <class T>
KernelMemory TableKernel<T>::memory(Problem const& problem) {
  return {static_cast<double>(Workspace::bytes_for([&](Workspace& room) { take_tables<R>(room, problem); }))};
}

template <class T>
StripWeights<Real<T>> TableKernel<T>::weights(Box const& core, Triple const& distance) const {
  StripWeights<R> result{{}, distance[0] > 0 ? 0 : distance[1] > 0 ? 1 : 2};
  bool const seamless = problem_.options.blend == TileBlend::seamless;
  for (int axis = 0; axis < 3; ++axis) {
    auto const row = [&](In<R, 2> table, Index number) { return Kokkos::subview(table, number, span(core[2 + axis])); };
    AxisTables<R> const& tables = tables_[axis];
    result.along[axis] = {row(tables.weight, distance[axis]),
                          seamless ? row(tables.total, distance[axis]) : row(tables.weight, 0)};
  }
  return result;
}

template <class T>
std::string TableKernel<T>::method_of(char const* form) const {
  return fmt::format("{} {} blend, {}", problem_.has_decoder ? "decoded tiles," : "trilinear fused with the",
                     problem_.options.blend == TileBlend::reference ? "reference" : "seamless", form);
}

template class TableKernel<float>;
template class TableKernel<double>;
template class TableKernel<bfloat16>;

}  // namespace shardops::tiled
