#include "shardops/run/adapter.hpp"

namespace shardops::run {

// Each is defined in adapters/.
Adapter siglip_adapter();
Adapter conv3d_adapter();
Adapter knn_adapter();
Adapter disco_adapter();
Adapter tiled_adapter();

std::vector<Adapter> const& adapters() {
  static std::vector<Adapter> const table{
      siglip_adapter(), conv3d_adapter(), knn_adapter(), disco_adapter(), tiled_adapter(),
      //
  };
  return table;
}

}  // namespace shardops::run
