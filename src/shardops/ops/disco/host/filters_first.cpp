#include "shardops/ops/disco/host/filters_first.hpp"

namespace shardops::disco {

Entry host_filters_first() { return Entry::of<HostFiltersFirst>("host_filters_first", Kernel::simd); }

}  // namespace shardops::disco
