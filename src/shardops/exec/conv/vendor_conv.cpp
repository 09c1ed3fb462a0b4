#include "shardops/exec/conv/vendor_conv.hpp"

#include "shardops/exec/gpu_api.hpp"
#include "shardops/exec/team.hpp"

#ifdef SHARDOPS_HAS_CUDNN
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>

#include "shardops/exec/conv/cudnn.hpp"
#endif

namespace shardops {
namespace {

/// cuDNN gets a workspace that is aligned as cudaMalloc's memory is.
constexpr Index conv_alignment = 256;

/// Engines that need more would copy the tensors. Those that make the weights' gradient keep many partial sums of it.
Index engine_bytes(ConvShape const& shape) {
  Index const weights =
      shape.groups * shape.outputs * shape.inputs * shape.kernel[0] * shape.kernel[1] * shape.kernel[2];
  return (Index{1} << 20) + (shape.makes_weights ? lesser(Index{1} << 27, 1024 * weights) + 4 * weights : 0);
}

/// Of the operand that is not x.
Index second_operand_size(ConvShape const& shape) {
  return shape.groups * shape.outputs *
         (shape.makes_weights ? shape.batch * shape.output_side(0) * shape.output_side(1) * shape.output_side(2)
                              : shape.inputs * shape.kernel[0] * shape.kernel[1] * shape.kernel[2]);
}

struct ConvViews {
  ConvViews(ConvShape const& shape, bool widens, Workspace& workspace)
      : engine(workspace.take<char>(engine_bytes(shape) + conv_alignment)),
        x(workspace.take<float>(widens ? shape.batch : 0, shape.sides[0], shape.sides[1], shape.sides[2],
                                shape.groups * shape.inputs)),
        weight(workspace.take<float>(widens ? second_operand_size(shape) : 0, 1, 1, 1, 1)) {}

  Out<char, 1> engine;
  Out<float, 5> x;
  Out<float, 5> weight;
};

#ifdef SHARDOPS_HAS_CUDNN

/// cuDNN goes straight to the driver, so it cannot run where the CUDA runtime is emulated or forwarded. WSL has the
/// second file.
bool has_driver() {
  return memory_is_host || std::filesystem::exists("/dev/nvidiactl") || std::filesystem::exists("/dev/dxg");
}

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

  /// Calls `use(handle, plan, widens)`. If it widens, the plan is for operands in float32.
  template <class T, class Y, class Use>
  void with_plan(ConvShape const& shape, Use const& use) {
    std::lock_guard const lock(mutex_);
    cudnn::check(start());
    Key const key{{{cudnn::type_of<T>, cudnn::type_of<Y>, Index{shape.tf32}},
                   {shape.batch, shape.groups, shape.inputs},
                   {shape.outputs, Index{shape.accumulates}, Index{shape.makes_weights}},
                   shape.sides,
                   shape.kernel,
                   shape.stride,
                   shape.padding,
                   shape.dilation}};
    auto found = plans_.find(key);
    if (found == plans_.end()) {
      if (plans_.size() == most_plans) forget_plans();
      found = plans_.emplace(key, make_plan(shape, cudnn::type_of<T>, cudnn::type_of<Y>)).first;
    }
    use(handle_, found->second.plan, found->second.widens);
  }

 private:
  using Key = std::array<std::array<Index, 3>, 8>;
  struct Choice {
    cudnn::Descriptor plan;
    bool widens;
  };
  static constexpr std::size_t most_plans = 1024;

  Choice make_plan(ConvShape const& shape, cudnnDataType_t operand, cudnnDataType_t result) const {
    using cudnn::TensorCores;
    auto const plan_for = [&](cudnnDataType_t type, TensorCores wanted) {
      return cudnn::plan_of(handle_, shape, type, result, wanted, engine_bytes(shape));
    };
    bool const widens = operand != result;
    if (widens) {
      if (auto const plan = plan_for(operand, TensorCores::required)) return {*plan, false};
    }
    bool const is_true_float32 = operand == CUDNN_DATA_FLOAT && !shape.tf32;
    if (auto const plan = plan_for(result, is_true_float32 ? TensorCores::forbidden : TensorCores::allowed)) {
      return {*plan, widens};
    }
    throw RunError("cuDNN has no engine for a convolution; SHARDOPS_CUDNN=0 does without it");
  }

  cudnnStatus_t start() {
    if (tried_) return status_;
    tried_ = true;
    status_ = has_driver() ? cudnnCreate(&handle_) : CUDNN_STATUS_NOT_INITIALIZED;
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
  std::map<Key, Choice> plans_;
};

#endif

}  // namespace

Index vendor_conv_workspace_bytes(ConvShape const& shape, bool may_widen) {
  return Workspace::bytes_for([&](Workspace& workspace) { return ConvViews(shape, may_widen, workspace); });
}

#ifdef SHARDOPS_HAS_CUDNN

bool has_vendor_conv() {
  char const* const wanted = std::getenv("SHARDOPS_CUDNN");
  if (wanted != nullptr && std::string(wanted) == "0") return false;
  return !Kokkos::is_initialized() || ConvLibrary::instance().starts();
}

template <class T>
float const* widened(Space const& space, T const* from, Out<float, 5> to) {
  constexpr int run = 4;
  auto const count = static_cast<Index>(to.size());
  In<T, 1> const narrow = view_of(from, count);
  Out<float, 1> const wide = reshaped(to, count);
  Index const threads = ceil_div(count, run);
  for_each(
      space, "shardops::conv::widen", threads, KOKKOS_LAMBDA(Index i) {
        float values[run];
        for (int k = 0; k < run; ++k) values[k] = narrow(lesser(i + k * threads, count - 1));
        for (int k = 0; k < run; ++k) {
          if (i + k * threads < count) wide(i + k * threads) = values[k];
        }
      });
  return to.data();
}

template <class T, class Y>
void vendor_conv(Space const& space, ConvShape const& shape, T const* x, T const* weight, Y* y, Workspace workspace) {
  ConvLibrary::instance().with_plan<T, Y>(shape, [&](cudnnHandle_t handle, cudnn::Descriptor const& plan, bool widens) {
    ConvViews const views(shape, widens, workspace);
    void* scratch = views.engine.data();
    std::size_t room = views.engine.size();
    std::align(conv_alignment, engine_bytes(shape), scratch, room);
    std::array<void const*, 3> tensors{x, weight, y};
    if (widens) tensors = {widened(space, x, views.x), widened(space, weight, views.weight), y};
#ifdef KOKKOS_ENABLE_CUDA
    cudnn::check(cudnnSetStream(handle, stream_of(space)));
#endif
    cudnn::execute(handle, plan, tensors, scratch);
  });
  heartbeat();
}

template <class T, class Y>
void plan_vendor_conv(ConvShape const& shape) {
  ConvLibrary::instance().with_plan<T, Y>(shape, [](auto const&... /*plan*/) {});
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
