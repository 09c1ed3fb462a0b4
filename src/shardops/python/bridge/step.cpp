#include <fmt/format.h>
#include <fmt/ranges.h>

#include "shardops/exec/copy.hpp"
#include "shardops/python/bridge/calls.hpp"
#include "shardops/run/job.hpp"
#include "shardops/run/redistribute.hpp"
#include "shardops/run/shard_io.hpp"

namespace shardops::python {
namespace {

class ArrayContext final : public run::StepContext {
 public:
  ArrayContext(deck::Keys const& run, int ranks, std::map<std::string, Shape> const& shapes)
      : run_(run), ranks_(ranks), shapes_(shapes) {}

  int ranks() const override { return ranks_; }
  Element precision() const override { return run_.choice<Element>("precision"); }
  Kernel kernel() const override { return resolve(run_.choice<Kernel>("kernel")); }
  bool tf32() const override { return precision() == Element::float32 && run_.flag("tf32"); }
  Index workspace_bytes(Index usual) const override {
    Index const bytes = run::first_workspace(run_);
    return bytes > 0 ? bytes : usual;
  }

  Shape shape(deck::Keys const& keys, std::string const& key, std::vector<std::string> const& axes,
              bool leading_ones) override {
    std::string const& array = arrays[keys.path(key)] = std::get<StepTensor>(keys.tensor(key).origin).name;
    Shape const& given = shapes_.at(array);
    Shape shape = leading_ones ? run::with_leading_ones(given, axes.size()) : given;
    if (shape.size() == axes.size()) return shape;
    throw InputError(
        fmt::format("{} has the shape {}, but must be [{}]", keys.path(key), to_string(given), fmt::join(axes, ", ")));
  }

  io::Coordinates coordinates(deck::Keys const& /*keys*/, std::string const& /*key*/, int /*axes*/) override {
    return {};
  }

  /// By the names of the ports.
  std::map<std::string, std::string> arrays;

 private:
  deck::Keys const& run_;
  int ranks_;
  std::map<std::string, Shape> const& shapes_;
};

/// Where a rank's boxes begin in the whole tensor, if they are one run of it.
std::optional<Index> start_of_run(std::vector<Box> const& boxes, Shape const& shape) {
  if (boxes.size() != 1 || volume(boxes) == 0) return std::nullopt;
  Shape const steps = strides(shape);
  Index first = 0, last = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    first += boxes[0][axis].begin * steps[axis];
    last += (boxes[0][axis].end - 1) * steps[axis];
  }
  return last - first + 1 == volume(boxes) ? std::optional(first) : std::nullopt;
}

Index bytes_of(run::Port const& port) { return volume(port.shape) * size_of(port.element); }

/// The array itself on a host.
Buffer<char> memory_for(run::Port const& port, Address array) {
  return memory_is_host ? Buffer<char>::borrowed(at<char>(array), bytes_of(port))
                        : Buffer<char>("shardops::python::array", bytes_of(port));
}

/// It shares the memory of the whole if it can.
run::Shard shard_of(run::Port const& port, int rank, Buffer<char> const& all) {
  std::vector<Box> const boxes = port.layout(rank);
  Index const element = size_of(port.element);
  auto const first = start_of_run(boxes, port.shape);
  return first ? run::Shard{port.element, boxes,
                            Buffer<char>::borrowed(all.data() + *first * element, volume(boxes) * element)}
               : run::allocate_shard(port, rank);
}

run::Shard input_shard(run::Port const& port, int rank, Buffer<char> const& all) {
  run::Shard shard = shard_of(port, rank, all);
  if (start_of_run(shard.boxes, port.shape)) return shard;
  char* next = shard.memory.data();
  for (Box const& box : shard.boxes) {
    copy_box(Space(), next, box, all.data(), whole(port.shape), box, size_of(port.element));
    next += volume(box) * size_of(port.element);
  }
  return shard;
}

}  // namespace

std::vector<deck::Schema> schemas() {
  std::vector<deck::Schema> all = run::operator_schemas();
  all.push_back(deck::run_schema());
  return all;
}

struct Step::Draft {
  run::Blueprint blueprint;
  std::map<std::string, std::string> arrays;
};

Step::Step(Ranks ranks, std::string const& deck, std::map<std::string, Shape> const& shapes)
    : ranks_(std::move(ranks)) {
  deck::Deck const parsed = deck::parse_deck(deck, "call", {}, run::operator_schemas());
  ArrayContext context(parsed.run, ranks_.comm().size(), shapes);
  run::Blueprint blueprint = run::adapters()[parsed.steps.at(0).op].draft(parsed.steps[0].keys, context);
  draft_ = std::make_shared<Draft>(Draft{std::move(blueprint), context.arrays});
}

std::vector<Step::Tensor> Step::inputs() const {
  std::vector<Tensor> tensors;
  for (run::Port const& port : draft_->blueprint.inputs)
    tensors.emplace_back(draft_->arrays.at(port.name), port.element, port.shape);
  return tensors;
}

std::vector<Step::Tensor> Step::outputs() const {
  std::vector<Tensor> tensors;
  for (run::Port const& port : draft_->blueprint.outputs) tensors.emplace_back(port.name, port.element, port.shape);
  return tensors;
}

std::vector<std::string> Step::warnings() const { return draft_->blueprint.warnings; }

std::string Step::run(std::vector<Address> const& inputs, std::vector<Address> const& outputs) const {
  Comm const& comm = ranks_.comm();
  run::Blueprint const& blueprint = draft_->blueprint;
  std::vector<Buffer<char>> given, results;
  run::Shards read, made;
  comm.agree([&] {
    for (run::Port const& port : blueprint.inputs) {
      Address const array = inputs.at(given.size());
      given.push_back(memory_for(port, array));
      if (!memory_is_host) copy_to_device(Space(), given.back().data(), at<char>(array), bytes_of(port));
      read.add(port.name, input_shard(port, comm.rank(), given.back()));
    }
    for (run::Port const& port : blueprint.outputs) {
      results.push_back(memory_for(port, outputs.at(results.size())));
      made.add(port.name,
               comm.size() == 1 ? shard_of(port, 0, results.back()) : run::allocate_shard(port, comm.rank()));
    }
  });
  run::Plan const plan = blueprint.build(comm, read, made);
  plan.run(Space());
  for (std::size_t i = 0; i < results.size(); ++i) {
    run::Port const& port = blueprint.outputs[i];
    run::Port const everywhere{port.name, port.shape, port.element, replicated(port.shape)};
    if (comm.size() > 1 || made[port.name].memory.data() != results[i].data())
      run::redistribute_into(comm, port, made[port.name], everywhere, {port.element, {whole(port.shape)}, results[i]});
    if (!memory_is_host) copy_to_host(Space(), at<char>(outputs[i]), results[i].data(), bytes_of(port));
  }
  return plan.algorithm;
}

}  // namespace shardops::python
