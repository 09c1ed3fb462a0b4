#pragma once

#include <memory>
#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/ops/tiled/decoder.hpp"
#include "shardops/ops/tiled/kernels.hpp"
#include "shardops/ops/tiled/plan/shelves.hpp"

namespace shardops::tiled {

/// The boxes of the video that a rank gets when tiles go through a decoder.
std::vector<Box> stitched_part(Schedule const& schedule, int rank);

/// Decodes this rank's tiles one by one, cuts each into its core and strips, and blends a core as soon as all its
/// strips are there.
template <class T>
class Stitcher {
 public:
  using R = Real<T>;

  /// Does not communicate.
  Stitcher(Comm comm, Tiling const& tiling, std::shared_ptr<TileDecoder<T>> decoder);
  Stitcher(Stitcher const&) = delete;
  Stitcher& operator=(Stitcher const&) = delete;

  Schedule const& schedule() const { return schedule_; }

  /// Collective.
  void run(Space const& space, T const* z, void* video);

 private:
  Tiling const& tiling() const { return schedule_.tiling(); }
  R* shelved(std::size_t direction, Index number) const { return strips_.data() + shelves_.offset(direction, number); }
  Index strip_size(Direction const& direction, Index number) const;
  Buffer<R> make_table(int axis) const;
  StripWeights<R> weights(int axis, Index distance, Index first_sample) const;
  void list_messages();

  void decode(Space const& space, T const* z, Index number);
  void finish(Space const& space, Index number, void* video) const;
  void store(Space const& space, R const* values, Box const& core, void* video) const;
  void replicate(Space const& space, void* video) const;

  Comm comm_;
  Schedule schedule_;
  std::shared_ptr<TileDecoder<T>> decoder_;
  Range own_;
  std::vector<Box> part_;
  Shelves shelves_;
  StitchSizes sizes_;
  Buffer<T> tile_;
  Buffer<R> decoded_;
  Buffer<R> strips_;
  Buffer<char> relay_;
  /// By axis; for each distance the two rows of StripWeights.
  std::array<Buffer<R>, 3> tables_;
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

}  // namespace shardops::tiled
