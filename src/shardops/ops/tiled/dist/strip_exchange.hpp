#pragma once

#include <memory>
#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/ops/tiled/decoder.hpp"
#include "shardops/ops/tiled/kernel.hpp"
#include "shardops/ops/tiled/plan/split.hpp"
#include "shardops/ops/tiled/plan/strip_layout.hpp"

namespace shardops::tiled {

/// Decodes this rank's tiles a few at a time, and hands a core on as soon as all its strips are there. Only the
/// strips that must wait for a later tile or another rank are copied.
template <class T>
class StripExchange {
 public:
  using R = Real<T>;
  /// Makes a box of the video.
  using Fill = FunctionRef<void(Sources<T> const&, Box const&)>;

  /// Does not communicate.
  StripExchange(Space const& space, Comm comm, TileSplit split, std::shared_ptr<TileDecoder<T>> decoder);
  StripExchange(StripExchange const&) = delete;
  StripExchange& operator=(StripExchange const&) = delete;

  TileSplit const& split() const { return split_; }

  /// Collective. Each of the rank's tiles lies within one of the boxes `z`.
  void run(Space const& space, std::vector<Latents<T>> const& z, Fill fill);
  /// Collective. Where the options ask for it, completes the whole video from the cores that each rank has filled.
  void replicate(Space const& space, void* video) const;

 private:
  /// Of the team's samples.
  Tiling const& tiling() const { return assignment_.tiling(); }
  R* strip_memory(std::size_t direction, Index number) const {
    return strips_.data() + layout_.offset(direction, number);
  }
  void list_messages();
  std::vector<Shape> stack_shapes() const;
  void decode(Space const& space, std::vector<Latents<T>> const& z, Range numbers);
  void finish(Index number, Fill fill) const;
  void keep_strips(Space const& space, Index number) const;

  Comm comm_;
  TileSplit split_;
  TileSplit::Member member_;
  TileAssignment const& assignment_;
  std::shared_ptr<TileDecoder<T>> decoder_;
  Range own_;
  StripLayout layout_;
  Buffer<T> tile_;
  Buffer<R> decoded_;
  Buffer<R> strips_;
  Buffer<char> packed_;
  /// The tiles that `decoded_` holds, and each of them.
  Range latest_;
  std::vector<In<R, 5>> latest_tiles_;
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

}  // namespace shardops::tiled
