#include "shardops/run/adapter.hpp"

namespace shardops::run {

// Each is defined in adapters/.
Adapter knn_adapter();

std::vector<Adapter> const& adapters() {
  static std::vector<Adapter> const table{
      knn_adapter(),
      //
  };
  return table;
}

}  // namespace shardops::run
