#include "shardops/exec/conv/vendor_conv.hpp"

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/gpu_api.hpp"

#ifdef SHARDOPS_HAS_CUDNN
#include <cstdlib>
#include <map>
#include <mutex>

#include "shardops/exec/conv/cudnn.hpp"
#endif

namespace shardops {
namespace {

/// cuDNN gets a workspace that is aligned as cudaMalloc's memory is.
constexpr Index conv_alignment = 256;

#ifdef SHARDOPS_HAS_CUDNN

/// The process's handle, which one thread at a time may use, and its plans.
class ConvLibrary {
 public:
  static ConvLibrary& instance() {
    static ConvLibrary library;
    return library;
  }

  bool starts() {
    std::lock_guard const lock(mutex_);
    return start() == CUDNN_STATUS_SUCCESS;
  }

  /// Calls `use(handle, plan)`.
  template <class T, class Y, class Use>
  void with_plan(ConvShape const& shape, Use const& use) {
    std::lock_guard const lock(mutex_);
    cudnn::check(start());
    Key const key{{{cudnn::type_of<T>, cudnn::type_of<Y>, shape.batch},
                   {shape.groups, shape.inputs, shape.outputs},
                   {Index{shape.tf32}, Index{shape.accumulates}, 0},
                   shape.sides,
                   shape.kernel,
                   shape.stride,
                   shape.padding,
                   shape.dilation}};
    auto found = plans_.find(key);
    if (found == plans_.end()) {
      if (plans_.size() == most_plans) forget_plans();
      Index const room = vendor_conv_workspace_bytes(shape) - conv_alignment;
      found = plans_.emplace(key, cudnn::plan_of(handle_, shape, cudnn::type_of<T>, cudnn::type_of<Y>, room)).first;
    }
    use(handle_, found->second);
  }

 private:
  using Key = std::array<std::array<Index, 3>, 8>;
  static constexpr std::size_t most_plans = 1024;

  cudnnStatus_t start() {
    if (tried_) return status_;
    tried_ = true;
    status_ = cudnnCreate(&handle_);
    if (status_ != CUDNN_STATUS_SUCCESS) return status_;
    Kokkos::push_finalize_hook([this] {
      forget_plans();
      cudnnDestroy(handle_);
    });
    return status_;
  }

  void forget_plans() {
    Kokkos::fence();
    plans_.clear();
  }

  std::mutex mutex_;
  bool tried_ = false;
  cudnnStatus_t status_ = CUDNN_STATUS_SUCCESS;
  cudnnHandle_t handle_ = nullptr;
  std::map<Key, cudnn::Descriptor> plans_;
};

#endif

}  // namespace

Index vendor_conv_workspace_bytes(ConvShape const& /*shape*/) { return (Index{1} << 16) + conv_alignment; }

#ifdef SHARDOPS_HAS_CUDNN

bool has_vendor_conv() {
  char const* const wanted = std::getenv("SHARDOPS_CUDNN");
  if (wanted != nullptr && std::string(wanted) == "0") return false;
  return !Kokkos::is_initialized() || ConvLibrary::instance().starts();
}

template <class T, class Y>
void vendor_conv([[maybe_unused]] Space const& space, ConvShape const& shape, T const* x, T const* weight, Y* y,
                 Workspace workspace) {
  std::size_t room = vendor_conv_workspace_bytes(shape);
  void* scratch = workspace.take<char>(room).data();
  std::align(conv_alignment, room - conv_alignment, scratch, room);
  ConvLibrary::instance().with_plan<T, Y>(shape, [&](cudnnHandle_t handle, cudnn::Descriptor const& plan) {
#ifdef KOKKOS_ENABLE_CUDA
    cudnn::check(cudnnSetStream(handle, stream_of(space)));
#endif
    cudnn::execute(handle, plan, {x, weight, y}, scratch);
  });
  heartbeat();
}

template <class T, class Y>
void plan_vendor_conv(ConvShape const& shape) {
  ConvLibrary::instance().with_plan<T, Y>(shape, [](cudnnHandle_t /*handle*/, cudnn::Descriptor const& /*plan*/) {});
}

#else

bool has_vendor_conv() { return false; }

template <class T, class Y>
void vendor_conv(Space const& /*space*/, ConvShape const& shape, T const* /*x*/, T const* /*weight*/, Y* /*y*/,
                 Workspace /*workspace*/) {
  plan_vendor_conv<T, Y>(shape);
}

template <class T, class Y>
void plan_vendor_conv(ConvShape const& /*shape*/) {
  throw RunError("this build has no cuDNN");
}

#endif

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARDOPS_VENDOR_CONV(T, Y)                                                                    \
  template void vendor_conv<T, Y>(Space const&, ConvShape const&, T const*, T const*, Y*, Workspace); \
  template void plan_vendor_conv<T, Y>(ConvShape const&);
// NOLINTEND(bugprone-macro-parentheses)
SHARDOPS_VENDOR_CONV(float, float)
SHARDOPS_VENDOR_CONV(bfloat16, float)
SHARDOPS_VENDOR_CONV(bfloat16, bfloat16)
SHARDOPS_VENDOR_CONV(float16, float)
SHARDOPS_VENDOR_CONV(float16, float16)

}  // namespace shardops
