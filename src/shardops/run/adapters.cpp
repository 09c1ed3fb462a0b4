#include "shardops/run/adapter.hpp"

namespace shardops::run {

// Each is defined in adapters/.

std::vector<Adapter> const& adapters() {
  static std::vector<Adapter> const table{
      //
  };
  return table;
}

}  // namespace shardops::run
