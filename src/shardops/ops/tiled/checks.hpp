#pragma once

// Checks of what a caller gives to a decode. They throw InputError.

#include "shardops/ops/tiled/tiled_decode.hpp"

namespace shardops::tiled {

/// Collective.
void require_same_options(Comm const& comm, Shape const& z, TiledDecodeOptions const& options, Element operand);
void require_video(VideoOut const& video, Element element, std::vector<Box> const& part);
void require_rank(int rank, int ranks);

}  // namespace shardops::tiled
