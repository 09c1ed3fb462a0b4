#pragma once

// The whole library. src/cmake/install.cmake lists the public headers.

#include "shardops/comm/comm.hpp"
#include "shardops/core/error.hpp"
#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/nn/checkpoint_decode.hpp"
#include "shardops/nn/layers.hpp"
#include "shardops/nn/network.hpp"
#include "shardops/ops/conv3d/conv3d.hpp"
#include "shardops/ops/conv3d/local_conv3d.hpp"
#include "shardops/ops/disco/disco_conv.hpp"
#include "shardops/ops/knn/knn.hpp"
#include "shardops/ops/siglip/siglip_loss.hpp"
#include "shardops/ops/tiled/tiled_decode.hpp"
