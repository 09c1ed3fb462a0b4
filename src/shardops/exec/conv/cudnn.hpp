#pragma once

// cuDNN's graph API, for a graph of one convolution. Private to vendor_conv.cpp.

#include <cudnn.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shardops/core/error.hpp"
#include "shardops/exec/conv/vendor_conv.hpp"

namespace shardops::cudnn {

inline void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw RunError(std::string("cuDNN failed: ") + cudnnGetErrorString(status) + "; SHARDOPS_CUDNN=0 does without it");
}

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check(cudnnBackendCreateDescriptor(type, &made));
    raw_.reset(made, cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

  template <class Value>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, Value const* values,
                  Index count = 1) {
    check(cudnnBackendSetAttribute(raw(), name, type, count, values));
    return *this;
  }
  template <std::size_t Count>
  Descriptor& set(cudnnBackendAttributeName_t name, std::array<Index, Count> const& values) {
    return set(name, CUDNN_TYPE_INT64, values.data(), Count);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, Index value) { return set(name, CUDNN_TYPE_INT64, &value); }
  /// Keeps `part` alive.
  Descriptor& set(cudnnBackendAttributeName_t name, Descriptor const& part) {
    parts_.push_back(part);
    cudnnBackendDescriptor_t const value = part.raw();
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &value);
  }

  bool try_finalize() const { return cudnnBackendFinalize(raw()) == CUDNN_STATUS_SUCCESS; }
  Descriptor const& finalize() const {
    check(cudnnBackendFinalize(raw()));
    return *this;
  }

  /// Returns how many values there are, of which at most `room` are written.
  Index get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void* values, Index room = 1) const {
    Index count = 0;
    check(cudnnBackendGetAttribute(raw(), name, type, room, &count, values));
    return count;
  }
  std::vector<Descriptor> get_all(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                  Index room) const {
    std::vector<Descriptor> found;
    std::vector<cudnnBackendDescriptor_t> values;
    for (Index i = 0; i < room; ++i) {
      values.push_back(found.emplace_back(type).raw());
      found.back().parts_.push_back(*this);
    }
    Index const count = room == 0 ? 0 : get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, values.data(), room);
    found.erase(found.begin() + lesser(count, room), found.end());
    return found;
  }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> raw_;
};

template <class T>
constexpr cudnnDataType_t type_of = sizeof(T) == 4               ? CUDNN_DATA_FLOAT
                                    : std::is_same_v<T, float16> ? CUDNN_DATA_HALF
                                                                 : CUDNN_DATA_BFLOAT16;

struct OperationNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t x, weights, y, convolution, alpha, beta;
};

constexpr OperationNames forward_names{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                                       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                                       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                                       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                                       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                                       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                                       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};
constexpr OperationNames backward_filter_names{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};

/// What a graph calls x, the other operand and the result.
constexpr std::array<Index, 3> tensor_ids{1, 2, 3};

inline Descriptor channels_last(Index id, cudnnDataType_t type, Index count, Index channels,
                                std::array<Index, 3> const& sides) {
  using Five = std::array<Index, 5>;
  Index const row = sides[2] * channels;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &type)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 16)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, Five{count, channels, sides[0], sides[1], sides[2]})
      .set(CUDNN_ATTR_TENSOR_STRIDES, Five{sides[0] * sides[1] * row, 1, sides[1] * row, row, channels})
      .finalize();
}

/// None if cuDNN refuses the types or the shape.
inline std::optional<Descriptor> graph_of(cudnnHandle_t handle, ConvShape const& shape, cudnnDataType_t operand,
                                          cudnnDataType_t result) {
  cudnnDataType_t const sums = CUDNN_DATA_FLOAT;
  cudnnConvolutionMode_t const mode = CUDNN_CROSS_CORRELATION;
  Descriptor const convolution = Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                                     .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &sums)
                                     .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode)
                                     .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 3)
                                     .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, shape.padding)
                                     .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, shape.padding)
                                     .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, shape.dilation)
                                     .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, shape.stride)
                                     .finalize();
  float const alpha = 1;
  float const beta = shape.accumulates ? 1 : 0;
  Index const outputs = shape.groups * shape.outputs;
  bool const backward = shape.makes_weights;
  OperationNames const& names = backward ? backward_filter_names : forward_names;
  Descriptor const operation =
      Descriptor(names.operation)
          .set(names.x, channels_last(tensor_ids[0], operand, shape.batch, shape.groups * shape.inputs, shape.sides))
          .set(names.weights, channels_last(tensor_ids[backward ? 2 : 1], backward ? result : operand, outputs,
                                            shape.inputs, shape.kernel))
          .set(names.y, channels_last(tensor_ids[backward ? 1 : 2], backward ? operand : result, shape.batch, outputs,
                                      {shape.output_side(0), shape.output_side(1), shape.output_side(2)}))
          .set(names.convolution, convolution)
          .set(names.alpha, CUDNN_TYPE_FLOAT, &alpha)
          .set(names.beta, CUDNN_TYPE_FLOAT, &beta);
  if (!operation.try_finalize()) return {};
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation).set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, &handle);
  if (!graph.try_finalize()) return {};
  return graph;
}

enum class TensorCores { forbidden, allowed, required };

/// Whether an engine sums plain products in float32, in a fixed order. Transforms would spread a NaN.
inline bool is_sound(Descriptor const& configuration, TensorCores wanted) {
  Descriptor const engine =
      configuration.get_all(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  Index const count =
      engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.data(), notes.size());
  auto const having = [&](cudnnBackendNumericalNote_t note) {
    return std::count(notes.begin(), notes.begin() + lesser<Index>(count, notes.size()), note);
  };
  Index const tensor_cores = having(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  return tensor_cores + having(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP) == count &&
         wanted != (tensor_cores > 0 ? TensorCores::forbidden : TensorCores::required);
}

/// The first sound engine that cuDNN's heuristics offer. Timing them would let results vary from run to run.
inline std::optional<Descriptor> plan_of(cudnnHandle_t handle, ConvShape const& shape, cudnnDataType_t operand,
                                         cudnnDataType_t result, TensorCores wanted, Index workspace_bytes) {
  std::optional<Descriptor> const graph = graph_of(handle, shape, operand, result);
  if (!graph) return {};
  for (cudnnBackendHeurMode_t const mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor advice(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    advice.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, *graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
    if (!advice.try_finalize()) continue;
    Index const count = advice.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
    for (Descriptor const& configuration :
         advice.get_all(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)) {
      if (!is_sound(configuration, wanted)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, &handle)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (!plan.try_finalize()) continue;
      Index bytes = 0;
      plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &bytes);
      if (bytes <= workspace_bytes) return plan;
    }
  }
  return {};
}

/// `tensors` are in the order of their ids.
inline void execute(cudnnHandle_t handle, Descriptor const& plan, std::array<void const*, 3> const& tensors,
                    void* workspace) {
  Descriptor const pointers = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                  .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, tensor_ids)
                                  .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, tensors.data(), 3)
                                  .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &workspace)
                                  .finalize();
  check(cudnnBackendExecute(handle, plan.raw(), pointers.raw()));
}

}  // namespace shardops::cudnn
