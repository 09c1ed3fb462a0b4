#pragma once

#include <memory>
#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/ops/tiled/decoder.hpp"
#include "shardops/ops/tiled/kernel.hpp"
#include "shardops/ops/tiled/plan/strip_layout.hpp"

namespace shardops::tiled {

/// Decodes this rank's tiles one by one, cuts each into its core and strips, and hands a core on as soon as all
/// its strips are there.
template <class T>
class StripExchange {
 public:
  using R = Real<T>;
  /// Makes a box of the video.
  using Fill = FunctionRef<void(Sources<T> const&, Box const&)>;

  /// Does not communicate.
  StripExchange(Space const& space, Comm comm, Tiling const& tiling, std::shared_ptr<TileDecoder<T>> decoder);
  StripExchange(StripExchange const&) = delete;
  StripExchange& operator=(StripExchange const&) = delete;

  TileAssignment const& assignment() const { return assignment_; }

  /// Collective.
  void run(Space const& space, In<T, 5> z, Fill fill);
  /// Collective. Where the options ask for it, completes the whole video from the cores that each rank has filled.
  void replicate(Space const& space, void* video) const;

 private:
  Tiling const& tiling() const { return assignment_.tiling(); }
  R* strip_memory(std::size_t direction, Index number) const {
    return strips_.data() + layout_.offset(direction, number);
  }
  void list_messages();
  void decode(Space const& space, In<T, 5> z, Index number);
  void finish(Index number, Fill fill) const;

  Comm comm_;
  TileAssignment assignment_;
  std::shared_ptr<TileDecoder<T>> decoder_;
  Range own_;
  StripLayout layout_;
  Buffer<T> tile_;
  Buffer<R> decoded_;
  Buffer<R> strips_;
  Buffer<char> packed_;
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

}  // namespace shardops::tiled
