#include "shardops/run/job.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "shardops/deck/format.hpp"
#include "shardops/io/write/output.hpp"
#include "shardops/run/batch/chain.hpp"

namespace shardops::run {
namespace {

/// Runs `work`, and blames `key` for its error.
template <class Work>
auto about(std::string const& key, Work const& work) {
  try {
    return work();
  } catch (InputError const& error) {
    throw InputError(key, key + ": " + error.what());
  }
}

/// From the end, as a step mostly reads those just before it. -1 if there is none.
template <class Item>
int position_of(std::vector<Item> const& items, std::string const& name) {
  auto const found = std::find_if(items.rbegin(), items.rend(), [&](Item const& item) { return item.name == name; });
  return static_cast<int>(items.rend() - found) - 1;
}

template <class Item>
std::string names_of(std::vector<Item> const& items) {
  std::string names;
  for (Item const& item : items) names += (names.empty() ? "" : ", ") + item.name;
  return names.empty() ? "none" : deck::abridged(names);
}

class Context : public StepContext {
 public:
  /// It opens none of the tensors again that the step has a feed for.
  Context(Job const& job, JobStep const& step, StepVariant variant)
      : job_(job), variant_(std::move(variant)), batch_(step.batch), piece_bytes_(step.piece_bytes) {
    for (std::size_t i = 0; i < step.feeds.size(); ++i) {
      Port const& input = step.blueprint.inputs[i];
      feeds_[input.name] = step.feeds[i];
      if (batch_ > 0 && input.sample_axis >= 0) sample_axes_[input.name] = input.sample_axis;
    }
  }

  int ranks() const override { return job_.ranks; }
  Element precision() const override { return job_.precision; }
  Kernel kernel() const override { return variant_.kernel_name.empty() ? job_.kernel : form_of(variant_.kernel_name); }
  bool tf32() const override { return gave_tf32_ = job_.precision == Element::float32 && job_.deck.run.flag("tf32"); }
  bool is_batch() const override { return batch_ > 0; }
  bool gave_tf32() const { return gave_tf32_; }
  Index workspace_bytes(Index usual) const override {
    return variant_.workspace_bytes > 0 ? variant_.workspace_bytes : usual;
  }
  Index piece_bytes() const override { return piece_bytes_; }
  std::shared_ptr<io::Source const> source(deck::Keys const& keys, std::string const& key) override {
    return open(keys, key).source;
  }

  Shape shape(deck::Keys const& keys, std::string const& key, std::vector<std::string> const& axes,
              bool leading_ones) override {
    Shape const& given = shape_of(open(keys, key));
    Shape shape = leading_ones ? with_leading_ones(given, axes.size()) : given;
    if (auto const axis = sample_axes_.find(keys.path(key)); axis != sample_axes_.end()) shape[axis->second] = batch_;
    if (shape.size() == axes.size()) return variant_.resize ? variant_.resize(shape, axes) : shape;
    char const* const cure = open(keys, key).source ? "a tensor table's reshape can change it"
                                                    : "read it from the output in a second job, with reshape";
    throw InputError(keys.path(key), fmt::format("{} has the shape {}, but must be [{}]; {}", keys.path(key),
                                                 to_string(given), fmt::join(axes, ", "), cure));
  }

  io::Coordinates coordinates(deck::Keys const& keys, std::string const& key, int axes) override {
    Feed const& feed = open(keys, key);
    int const added = axes - static_cast<int>(shape_of(feed).size());
    auto const found = [&] { return feed.source ? feed.source->coordinates() : job_.port_of(feed).coordinates; };
    return io::rearranged(about(keys.path(key), found), [&](int axis) { return io::AxisFate{axis + added}; });
  }

  Feed feed_for(Port const& input) const {
    Feed const& feed = feeds_.at(input.name);
    about(input.name, [&] {
      if (feed.source) return feed.source->require_readable_as(input.element);
      if (input.element == Element::int64 && job_.port_of(feed).element != Element::int64) {
        throw InputError(fmt::format("{} holds reals, where integers are needed", deck::to_toml(feed.form)));
      }
    });
    return feed;
  }

 private:
  Shape const& shape_of(Feed const& feed) const {
    return feed.source ? feed.source->shape() : job_.port_of(feed).shape;
  }

  Feed const& open(deck::Keys const& keys, std::string const& key) {
    std::string const name = keys.path(key);
    if (auto const found = feeds_.find(name); found != feeds_.end()) return found->second;
    return feeds_[name] = about(name, [&] { return open(keys.tensor(key)); });
  }

  Feed open(TensorForm const& form) const {
    auto const* const earlier = std::get_if<StepTensor>(&form.origin);
    if (earlier == nullptr) return {form, io::open_source(form)};
    int const step = position_of(job_.steps, earlier->step);
    if (step < 0) {
      throw InputError(fmt::format("{} names no earlier step; those before this one are: {}",
                                   deck::abridged(deck::to_toml(form)), names_of(job_.steps)));
    }
    auto const& outputs = job_.steps[step].blueprint.outputs;
    int const output = position_of(outputs, earlier->name);
    if (output < 0) {
      throw InputError(fmt::format("{} is not an output of that step, which makes: {}",
                                   deck::abridged(deck::to_toml(form)), names_of(outputs)));
    }
    return {form, nullptr, step, output};
  }

  Job const& job_;
  StepVariant variant_;
  Index batch_;
  Index piece_bytes_;
  std::map<std::string, int> sample_axes_;
  mutable bool gave_tf32_ = false;
  std::map<std::string, Feed> feeds_;
};

Adapter const& adapter_of(std::string const& op) {
  return *std::find_if(adapters().begin(), adapters().end(),
                       [&](Adapter const& each) { return each.schema.name == op; });
}

JobStep draft_step(Job const& job, deck::Step const& written) {
  Adapter const& adapter = adapters()[written.op];
  JobStep step{written.name, adapter.schema.name, written.keys, {}, {}, {}, first_workspace(job.deck.run)};
  try {
    Context context(job, step, {step.workspace_bytes});
    step.blueprint = adapter.draft(written.keys, context);
    step.allows_tf32 = context.gave_tf32();
    for (Port const& input : step.blueprint.inputs) step.feeds.push_back(context.feed_for(input));
    for (auto const* const ports : {&step.blueprint.inputs, &step.blueprint.outputs}) {
      for (Port const& port : *ports)
        about(port.name, [&] { checked_product(volume(port.shape), size_of(port.element)); });
    }
  } catch (InputError const& error) {
    throw step.locate(error);
  }
  step.last_reader.assign(step.blueprint.outputs.size(), -1);
  return step;
}

}  // namespace

Index first_workspace(deck::Keys const& run) {
  if (run.has("workspace")) return static_cast<Index>(lesser(run.real("workspace"), 0x1p60));
  return memory_is_host ? 0 : Index{4} << 30;
}

Shape with_leading_ones(Shape shape, std::size_t axes) {
  while (shape.size() > axes && shape[0] == 1) shape.erase(shape.begin());
  if (shape.size() < axes) shape.insert(shape.begin(), axes - shape.size(), 1);
  return shape;
}

InputError JobStep::locate(InputError const& error) const {
  return InputError(fmt::format("{}: step {}: {}", keys.origin(error.key()), name, error.what()));
}

void require_writable_output(Job const& job, std::string const& deck_path) {
  std::vector<std::string> files{deck_path};
  for (JobStep const& step : job.steps) {
    files.insert(files.end(), step.blueprint.files.begin(), step.blueprint.files.end());
    for (Feed const& feed : step.feeds) {
      if (!feed.source) continue;
      auto const own = feed.source->files();
      files.insert(files.end(), own.begin(), own.end());
    }
  }
  try {
    io::require_writable(job.output(), files);
  } catch (InputError const& error) {
    throw InputError(job.deck.run.origin("output") + ": " + error.what());
  }
}

std::vector<deck::Schema> operator_schemas() {
  std::vector<deck::Schema> schemas;
  for (Adapter const& adapter : adapters()) schemas.push_back(adapter.schema);
  return schemas;
}

Job draft_job(std::string const& deck_text, std::string const& deck_path, std::vector<std::string> const& overrides,
              int ranks, std::string const& file) {
  Job job;
  job.deck = deck::parse_deck(deck_text, deck_path, overrides, operator_schemas(), file);
  job.ranks = ranks;
  job.precision = job.deck.run.choice<Element>("precision");
  job.transport = job.deck.run.choice<Transport>("transport");
  try {
    require_available(job.transport);
    job.kernel = resolve(job.deck.run.choice<Kernel>("kernel"));
  } catch (InputError const& error) {
    throw InputError(job.deck.run.origin(error.key()) + ": " + error.what());
  }
  for (deck::Step const& written : job.deck.steps) {
    job.steps.push_back(draft_step(job, written));
    for (Feed const& feed : job.steps.back().feeds) {
      if (!feed.source) job.steps[feed.step].last_reader[feed.output] = static_cast<int>(job.steps.size()) - 1;
    }
  }
  find_chains(job);
  return job;
}

JobStep draft_batch(Job const& job, JobStep const& step, Index samples) {
  JobStep batch = step;
  batch.batch = samples;
  try {
    Context context(job, batch, {step.workspace_bytes});
    batch.blueprint = adapter_of(step.op).draft(step.keys, context);
  } catch (InputError const& error) {
    throw step.locate(InputError(error.key(), fmt::format("in batches of {}, {}", samples, error.what())));
  }
  // Those of the whole step are the ones that are written, and these ports are copied for every batch.
  for (Port& output : batch.blueprint.outputs) {
    output.annotations = {};
    output.coordinates = {};
  }
  return batch;
}

std::optional<Blueprint> draft_variant(Job const& job, JobStep const& step, StepVariant const& variant) {
  auto entries = step.keys.entries();
  if (!variant.kernel_name.empty()) entries.insert(entries.begin(), {"kernel_name", variant.kernel_name, ""});
  Context context(job, step, variant);
  try {
    return adapter_of(step.op).draft({"", step.keys.origin(""), entries}, context);
  } catch (InputError const&) {
    return std::nullopt;
  }
}

std::vector<std::string> const& kernels_of(std::string const& op) { return adapter_of(op).kernels; }

Kernel form_of(std::string const& kernel_name) {
  return kernel_name.rfind("host_", 0) == 0 ? Kernel::simd : Kernel::team;
}

Box with_axes(Box box, std::size_t axes) {
  if (box.size() > axes) box.erase(box.begin(), box.end() - static_cast<std::ptrdiff_t>(axes));
  box.insert(box.begin(), axes - box.size(), Range{0, 1});
  return box;
}

}  // namespace shardops::run
