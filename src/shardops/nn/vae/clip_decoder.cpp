#include "shardops/nn/vae/clip_decoder.hpp"

#include <algorithm>
#include <numeric>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/copy.hpp"

namespace shardops::vae {
namespace {

Slab largest_slab(Timing timing, std::array<Index, 3> const& sides, Index ranks) {
  Slab slab{sides[0], sides[1], sides[2], {0, sides[0]}, {0, ranks}, 0};
  if (timing == Timing::whole_clip) return slab;
  // Small frames go in pairs, which repays reading the weights.
  Index const frames = timing == Timing::earlier_frames && slab.rows().size() * slab.width <= 512 ? 2 : 1;
  if (frames < slab.frames) slab.chunk = {1, 1 + frames};
  return slab;
}

/// Memory that is in use from the making of one value to that of another.
struct Tenancy {
  Index bytes;
  Value first, last;
  Index place = 0;
};

/// The largest first, each at the lowest place that is free for all of its time.
void settle(std::vector<Tenancy>& tenancies) {
  std::vector<Tenancy*> order, settled;
  order.reserve(tenancies.size());
  for (Tenancy& each : tenancies) order.push_back(&each);
  std::stable_sort(order.begin(), order.end(), [](auto* a, auto* b) { return a->bytes > b->bytes; });
  for (Tenancy* const next : order) {
    for (Tenancy const* const other : settled) {
      if (other->last < next->first || next->last < other->first) continue;
      if (next->place + next->bytes <= other->place) break;
      next->place = greater(next->place, checked_sum(other->place, other->bytes));
    }
    auto const is_lower = [](auto* a, auto* b) { return a->place < b->place; };
    settled.insert(std::upper_bound(settled.begin(), settled.end(), next, is_lower), next);
  }
}

}  // namespace

ClipDecoder::ClipDecoder(Recipe recipe, std::array<Index, 3> const& largest, Index ranks)
    : recipe_(std::move(recipe)),
      model_(*recipe_.model),
      kernels_(recipe_.settings.kernel == Kernel::simd ? host_kernels(recipe_.settings)
                                                       : device_kernels(recipe_.settings)),
      largest_(largest_slab(model_.timing, largest, ranks)) {
  for (Operation const& operation : model_.operations) {
    Site const site{model_.checkpoint, kernels_, largest_, model_.forms[operation.inputs[0]],
                    model_.forms[passes_.size() + 1]};
    passes_.push_back(std::visit([&](auto const& kind) { return make_pass(site, kind); }, operation.kind));
    KernelMemory const memory = passes_.back()->memory();
    held_bytes_ += memory.held_bytes;
    workspace_bytes_ = greater(workspace_bytes_, memory.workspace_bytes);
  }
  held_bytes_ += static_cast<double>(2 * model_.channels(0)) * sizeof(float);
  place_values();
}

void ClipDecoder::place_values() {
  std::vector<Value> last_read(model_.forms.size(), passes_.size());
  for (std::size_t i = 0; i < passes_.size(); ++i) {
    for (Value const input : model_.operations[i].inputs) last_read[input] = i + 1;
  }
  std::vector<Tenancy> tenancies;
  std::vector<std::size_t> tenancy_of;
  for (Value value = 0; value < model_.forms.size(); ++value) {
    std::vector<Value> const inputs = value > 0 ? model_.operations[value - 1].inputs : std::vector<Value>();
    if (inputs.size() == 2 && inputs[0] != inputs[1] && last_read[inputs[1]] == value &&
        passes_[value - 1]->may_overwrite_other()) {
      tenancy_of.push_back(tenancy_of[inputs[1]]);
      tenancies[tenancy_of.back()].last = last_read[value];
      continue;
    }
    Form const& form = model_.forms[value];
    Index const bytes =
        checked_product(largest_.positions(form), kernels_.padded(form.channels) * Index{sizeof(float)});
    tenancy_of.push_back(tenancies.size());
    tenancies.push_back({round_up(bytes, 64), value, last_read[value]});
  }
  settle(tenancies);
  for (std::size_t const number : tenancy_of) {
    places_.push_back(tenancies[number].place);
    value_bytes_ = greater(value_bytes_, checked_sum(places_.back(), tenancies[number].bytes));
  }
}

double ClipDecoder::total(Slab const& slab, double (Pass::*share)(Slab const&) const) const {
  Slab clip = slab;
  if (model_.timing == Timing::own_frame) clip.chunk.end = clip.frames = 1;
  double sum = 0;
  for (auto const& pass : passes_) sum += (*pass.*share)(clip);
  return sum * static_cast<double>(slab.frames) / static_cast<double>(clip.frames);
}

double ClipDecoder::flops(Slab const& slab) const { return total(slab, &Pass::flops); }
double ClipDecoder::sent_bytes(Slab const& slab) const { return total(slab, &Pass::sent_bytes); }

void ClipDecoder::prepare(Space const& space) {
  for (auto const& pass : passes_) pass->prepare(space);
  std::vector<float> affine;
  auto const append = [&](std::vector<double> const& given, double otherwise) {
    for (Index c = 0; c < model_.channels(0); ++c)
      affine.push_back(static_cast<float>(!recipe_.unscale || given.empty() ? otherwise : given[c % given.size()]));
  };
  append(model_.latent_scale, 1);
  append(model_.latent_shift, 0);
  affine_ = to_device(space, "shardops::vae::latent_affine", affine);
  values_ = Buffer<char>("shardops::vae::values", value_bytes_);
  workspace_ = Buffer<char>("shardops::vae::workspace", workspace_bytes_);
}

Tensor ClipDecoder::tensor(Value value, Slab const& slab) const {
  Form const& form = model_.forms[value];
  auto* const data = reinterpret_cast<float*>(values_.data() + places_[value]);
  Index const channels = kernels_.padded(form.channels);
  return {
      view_of(data, slab.frames_of(form).size(), slab.rows().size() * form.space, slab.width * form.space, channels),
      view_of(data, slab.positions(form), channels)};
}

void ClipDecoder::run(Space const& space, Comm const* comm, Slab slab, Clip const& z, Clip const& video,
                      bool clamps) const {
  auto const work = [&](Pass const& pass) { return static_cast<Index>(pass.flops(largest_) / 1e6) + 1; };
  Index chunk_work = 0;
  for (auto const& pass : passes_) chunk_work += work(*pass);
  Progress progress(ceil_div(slab.frames, largest_.chunk.size()) * chunk_work);
  for (Index first = 0; first < slab.frames; first = slab.chunk.end) {
    slab.chunk = {first, lesser(first + largest_.chunk.size(), slab.frames)};
    load_latents(space, z.part(1, slab.chunk), view_of(affine_, 2, model_.channels(0)), tensor(0, slab).frames);
    for (std::size_t i = 0; i < passes_.size(); ++i) {
      std::vector<Value> const& inputs = model_.operations[i].inputs;
      passes_[i]->run({space, comm, slab, tensor(inputs[0], slab),
                       inputs.size() > 1 ? tensor(inputs[1], slab) : Tensor(), tensor(i + 1, slab),
                       Workspace(workspace_)});
      progress.advance(work(*passes_[i]));
    }
    Out<float, 4> const last = tensor(passes_.size(), slab).frames;
    Clip decoded(last.data(), Element::float32, shape_of(last));
    for (Shape* const axes : {&decoded.sides, &decoded.steps}) std::rotate(axes->begin(), axes->end() - 1, axes->end());
    store_video(space, decoded, clamps,
                video.part(1, intersect(slab.frames_of(model_.forms.back()), {0, video.sides[1]})));
  }
}

}  // namespace shardops::vae
