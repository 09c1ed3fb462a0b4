// A convolution goes through time in windows of a few frames. Their inputs are normalised onto a canvas, whose first
// and last rows come from the neighbouring ranks. The frames that the next window reads again stay on it, and between
// the chunks of a stream they are all that is kept.

#include <algorithm>

#include "shardops/exec/copy.hpp"
#include "shardops/nn/vae/passes/normalizer.hpp"

namespace shardops::vae {
namespace {

/// What the passes with and without a stencil share.
class WeightedPass : public Pass {
 public:
  WeightedPass(Site const& site, Convolve const& conv, Index frames, Index rows, Index columns)
      : site_(site),
        conv_(conv),
        normalizer_(site, conv.norm),
        kernel_(site.kernels.convolution(
            site.kernels, {site.x.channels, site.y.channels, conv.stencil.taps, conv.stencil.side, conv.upsample.space,
                           conv.activation, frames, rows, columns})) {}

  double flops(Slab const& slab) const override {
    Stencil const& stencil = conv_.stencil;
    return 2 * static_cast<double>(slab.positions(site_.y)) *
           static_cast<double>(site_.x.channels * site_.y.channels * stencil.taps * stencil.side * stencil.side);
  }
  double sent_bytes(Slab const& slab) const override { return normalizer_.sent_bytes(slab); }
  bool may_overwrite_other() const override { return true; }

  void prepare(Space const& space) override {
    std::vector<float> weight, bias;
    auto const append = [](std::vector<float>& all, std::vector<float> more) {
      all.empty() ? all.swap(more) : void(all.insert(all.end(), more.begin(), more.end()));
    };
    for (std::string const& layer : conv_.layers) {
      append(weight, site_.read(layer + ".weight", true));
      if (conv_.has_bias) append(bias, site_.read(layer + ".bias"));
    }
    bias.resize(site_.y.channels);
    bias_ = site_.upload(space, bias);
    kernel_->set_weights(space, weight);
    normalizer_.prepare(space);
  }

 protected:
  /// With a canvas of so many bytes, which gets so many positions of x at a time.
  KernelMemory memory_with(Index canvas_bytes, Index staged_positions) const {
    KernelMemory const norm = normalizer_.memory(staged_positions), own = kernel_->memory();
    return {
        own.held_bytes + norm.held_bytes + static_cast<double>(site_.kernels.padded(site_.y.channels)) * sizeof(float),
        round_up(canvas_bytes, 64) + greater(own.workspace_bytes, norm.workspace_bytes)};
  }

  Canvas canvas_of(Index rows, Index columns) const {
    return {nullptr, site_.kernels.canvas_element, rows, columns, site_.kernels.padded(site_.x.channels)};
  }

  Site site_;
  Convolve conv_;
  Normalizer normalizer_;
  std::unique_ptr<Convolution> kernel_;
  Buffer<float> bias_;
};

class PointwisePass final : public WeightedPass {
 public:
  PointwisePass(Site const& site, Convolve const& conv) : WeightedPass(site, conv, 1, 1, most_staged(site)) {}

  KernelMemory memory() const override {
    return memory_with(stages() ? canvas_of(1, most_staged(site_)).frame_bytes() : 0, most_staged(site_));
  }

  void run(Call const& call) const override {
    NormOperands const norm = normalizer_.measure(call);
    Index const positions = side(call.x.positions, 0), pieces = stages() ? ceil_div(positions, most_staged(site_)) : 1;
    for (Index piece = 0; piece < pieces; ++piece) {
      Range const own = even_part(positions, pieces, piece);
      auto const part = [&](Out<float, 2> all) {
        return view_of(all.data() + own.begin * side(all, 1), 1, 1, own.size(), side(all, 1));
      };
      Workspace workspace = call.workspace;
      Canvas x = canvas_of(1, own.size());
      x.data =
          stages() ? workspace.take<char>(x.frame_bytes()).data() : reinterpret_cast<char*>(call.x.positions.data());
      if (stages())
        site_.kernels.stage(call.space, {reshaped(part(call.x.positions), 1, own.size(), x.channels), norm, x},
                            workspace);
      kernel_->run(call.space, x, {0}, view_of(bias_), part(call.other.positions), part(call.y.positions), workspace);
    }
  }

 private:
  static Index most_staged(Site const& site) {
    return lesser(site.largest.positions(site.x), greater<Index>((Index{1} << 23) / site.x.channels, 1));
  }

  bool stages() const { return conv_.norm.kind != NormKind::none || site_.kernels.canvas_element != Element::float32; }
};

class StencilPass final : public WeightedPass {
 public:
  StencilPass(Site const& site, Convolve const& conv)
      : WeightedPass(site, conv, longest_window(site, conv), site.largest.rows().size() * site.y.space,
                     site.largest.width * site.y.space),
        shared_(conv.stencil.taps - 1),
        slots_(lesser<Index>(longest_window(site, conv), 4) + shared_) {}

  KernelMemory memory() const override {
    KernelMemory memory = memory_with(checked_product(slots_, canvas_for(site_.largest).frame_bytes()),
                                      site_.largest.frame_positions(site_.x));
    memory.held_bytes += static_cast<double>(history_bytes());
    return memory;
  }

  double sent_bytes(Slab const& slab) const override {
    Index const neighbours = (slab.place() > 0 ? 1 : 0) + (slab.place() + 1 < slab.ranks.size() ? 1 : 0);
    Index const frames = staged_for(slab, slab.frames_of(site_.y)).size();
    return WeightedPass::sent_bytes(slab) +
           static_cast<double>(border() * neighbours * frames) * static_cast<double>(canvas_for(slab).row_bytes());
  }

  void prepare(Space const& space) override {
    WeightedPass::prepare(space);
    history_ = Buffer<char>("shardops::vae::history", history_bytes());
  }

  void run(Call const& call) const override {
    NormOperands const norm = normalizer_.measure(call);
    Slab const& slab = call.slab;
    Workspace workspace = call.workspace;
    Canvas canvas = canvas_for(slab);
    Index const bytes = canvas.frame_bytes();
    canvas.data = workspace.take<char>(slots_, bytes).data();
    Range const all = slab.frames_of(site_.y);
    // What two windows share, if the second begins at a frame.
    auto const overlap = [&](Index frame) { return shared_ == 0 ? Range{} : staged_for(slab, {frame, frame}); };
    Index kept = all.begin > 0 ? overlap(all.begin).size() : 0;
    copy_bytes(call.space, canvas.data, history_.data(), kept * bytes);
    for (Range frames{all.begin, all.begin}; frames.end < all.end;) {
      frames = next_window(frames.end, all);
      Range const staged = staged_for(slab, frames);
      stage(call, norm, canvas.from(kept), {staged.begin + kept, staged.end}, workspace);
      Window window;
      for (Index frame = frames.begin - lead(); frame < frames.end - lead() + shared_; ++frame) {
        bool const is_skipped = kernel_->folds() && source_of(slab, frame) == frame_of_zeros;
        window.push_back(is_skipped ? frame_of_zeros : static_cast<int>(stage_number(slab, frame) - staged.begin));
      }
      auto const part = [&](Out<float, 4> whole) {
        return view_of(whole.data() + (frames.begin - all.begin) * side(whole, 1) * side(whole, 2) * side(whole, 3),
                       frames.size(), side(whole, 1), side(whole, 2), side(whole, 3));
      };
      kernel_->run(call.space, canvas, window, view_of(bias_), part(call.other.frames), part(call.y.frames), workspace);

      Range const again = frames.end < site_.y.frames_before(slab.frames) ? overlap(frames.end) : Range{};
      char* const to = frames.end < all.end ? canvas.data : history_.data();
      for (Index i = 0; i < again.size(); ++i) {
        char const* const from = canvas.from(again.begin + i - staged.begin).data;
        if (from != to + i * bytes) copy_bytes(call.space, to + i * bytes, from, bytes);
      }
      kept = again.size();
    }
  }

 private:
  static Index longest_window(Site const& site, Convolve const& conv) {
    bool const takes_fifth = site.kernels.settings.kernel == Kernel::simd && conv.stencil.is_causal;
    return conv.stencil.taps == 1
               ? 1
               : lesser<Index>(site.largest.frames_of(site.y).size(), takes_fifth ? most_window_frames : 4);
  }

  /// A causal clip's first frame needs few products, and joins the next four so that the weights are read once.
  Range next_window(Index first, Range all) const {
    Index const longest = longest_window(site_, conv_);
    bool const joins = first == 0 && all.size() % 4 == 1;
    return {first, lesser(first + (joins ? longest : lesser<Index>(longest, 4)), all.end)};
  }

  Index border() const { return conv_.stencil.side / 2; }
  /// How far back the stencil reaches.
  Index lead() const { return conv_.stencil.is_causal ? shared_ : shared_ / 2; }
  /// What staging has to enlarge.
  Index enlarge() const { return kernel_->folds() ? 1 : conv_.upsample.space; }
  Index history_bytes() const {
    return site_.largest.chunk.size() < site_.largest.frames ? shared_ * canvas_for(site_.largest).frame_bytes() : 0;
  }

  Canvas canvas_for(Slab const& slab) const {
    auto const padded = [&](Index latents) {
      return round_up(latents * site_.y.space, kernel_->tile_side()) / conv_.upsample.space * enlarge() + 2 * border();
    };
    return canvas_of(padded(slab.rows().size()), padded(slab.width));
  }

  /// The frame of x that is nearest to one of the enlarged and padded input.
  Index nearest_source(Slab const& slab, Index frame) const {
    return (clamped<Index>(frame, 0, site_.y.frames_before(slab.frames) - 1) + conv_.upsample.lag()) /
           conv_.upsample.time;
  }

  Index source_of(Slab const& slab, Index frame) const {
    bool const is_padding = !Range{0, site_.y.frames_before(slab.frames)}.contains(frame);
    if (is_padding ? !conv_.stencil.replicates : conv_.stencil.hides_first_frame && frame == 0) return frame_of_zeros;
    return nearest_source(slab, frame);
  }

  /// Frames that have one number share their place on the canvas.
  Index stage_number(Slab const& slab, Index frame) const {
    return kernel_->folds() ? nearest_source(slab, frame) : frame;
  }

  Range staged_for(Slab const& slab, Range outputs) const {
    return {stage_number(slab, outputs.begin - lead()), stage_number(slab, outputs.end - 1 - lead() + shared_) + 1};
  }

  void stage(Call const& call, NormOperands const& norm, Canvas const& canvas, Range numbers,
             Workspace workspace) const {
    Slab const& slab = call.slab;
    In<float, 4> const x = call.x.frames;
    std::vector<Send> sends;
    std::vector<Receive> receives;
    for (Index number = numbers.begin; number < numbers.end; ++number) {
      Canvas const to = canvas.from(number - numbers.begin);
      Index const source = kernel_->folds() ? number : source_of(slab, number);
      if (source == frame_of_zeros) {
        zero_bytes(call.space, to.data, to.frame_bytes());
      } else {
        auto const frame =
            Kokkos::subview(x, source - slab.frames_of(site_.x).begin, Kokkos::ALL(), Kokkos::ALL(), Kokkos::ALL());
        site_.kernels.stage(call.space, {frame, norm, to, enlarge(), border(), conv_.stencil.replicates}, workspace);
      }
      auto const swap_rows = [&](Index peer, Index own, Index theirs) {
        if (border() == 0 || !slab.ranks.contains(peer)) return;
        sends.emplace_back(static_cast<int>(peer), to.data + own * to.row_bytes(), to.row_bytes());
        receives.emplace_back(static_cast<int>(peer), to.data + theirs * to.row_bytes(), to.row_bytes());
      };
      Index const last = side(x, 1) * enlarge();
      swap_rows(slab.rank - 1, 1, 0);
      swap_rows(slab.rank + 1, last, last + 1);
    }
    if (!sends.empty()) call.comm->exchange(call.space, sends, receives);
  }

  /// The frames that one window shares with the next, and those of the canvas.
  Index shared_, slots_;
  Buffer<char> history_;
};

}  // namespace

std::unique_ptr<Pass> make_pass(Site const& site, Convolve const& conv) {
  if (conv.stencil.taps == 1 && conv.stencil.side == 1) return std::make_unique<PointwisePass>(site, conv);
  return std::make_unique<StencilPass>(site, conv);
}

}  // namespace shardops::vae
