#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <optional>
#include <vector>

#include "cudnn.h"
#include "shardops/core/bfloat16.hpp"
#include "shardops/core/float16.hpp"

struct cudnnContext {};

namespace {

using shardops::Index;
using Name = cudnnBackendAttributeName_t;
using Kind = cudnnBackendDescriptorType_t;
using Numbers = std::vector<Index>;

/// An attribute that a caller sets. All of a descriptor's are needed.
struct Rule {
  Kind owner;
  cudnnBackendAttributeType_t type;
  Index count = 1;
  /// Of a descriptor that is its value.
  Kind part = {};
};

constexpr Kind tensor = CUDNN_BACKEND_TENSOR_DESCRIPTOR;
constexpr Kind convolution = CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR;
constexpr Kind forward = CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
constexpr Kind backward = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;
constexpr Kind graph = CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR;
constexpr Kind heuristics = CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR;
constexpr Kind configuration = CUDNN_BACKEND_ENGINECFG_DESCRIPTOR;
constexpr Kind execution_plan = CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
constexpr Kind pack = CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR;
constexpr auto nested = CUDNN_TYPE_BACKEND_DESCRIPTOR;

std::map<Name, Rule> const rules{
    {CUDNN_ATTR_TENSOR_UNIQUE_ID, {tensor, CUDNN_TYPE_INT64}},
    {CUDNN_ATTR_TENSOR_DATA_TYPE, {tensor, CUDNN_TYPE_DATA_TYPE}},
    {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {tensor, CUDNN_TYPE_INT64}},
    {CUDNN_ATTR_TENSOR_DIMENSIONS, {tensor, CUDNN_TYPE_INT64, 5}},
    {CUDNN_ATTR_TENSOR_STRIDES, {tensor, CUDNN_TYPE_INT64, 5}},
    {CUDNN_ATTR_CONVOLUTION_COMP_TYPE, {convolution, CUDNN_TYPE_DATA_TYPE}},
    {CUDNN_ATTR_CONVOLUTION_CONV_MODE, {convolution, CUDNN_TYPE_CONVOLUTION_MODE}},
    {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {convolution, CUDNN_TYPE_INT64}},
    {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {convolution, CUDNN_TYPE_INT64, 3}},
    {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {convolution, CUDNN_TYPE_INT64, 3}},
    {CUDNN_ATTR_CONVOLUTION_DILATIONS, {convolution, CUDNN_TYPE_INT64, 3}},
    {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {convolution, CUDNN_TYPE_INT64, 3}},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {forward, nested, 1, tensor}},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {forward, nested, 1, tensor}},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {forward, nested, 1, tensor}},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {forward, nested, 1, convolution}},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, {forward, CUDNN_TYPE_FLOAT}},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, {forward, CUDNN_TYPE_FLOAT}},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, {backward, nested, 1, tensor}},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, {backward, nested, 1, tensor}},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, {backward, nested, 1, tensor}},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, {backward, nested, 1, convolution}},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, {backward, CUDNN_TYPE_FLOAT}},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, {backward, CUDNN_TYPE_FLOAT}},
    {CUDNN_ATTR_OPERATIONGRAPH_OPS, {graph, nested, 1, forward}},
    {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, {graph, CUDNN_TYPE_HANDLE}},
    {CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {heuristics, nested, 1, graph}},
    {CUDNN_ATTR_ENGINEHEUR_MODE, {heuristics, CUDNN_TYPE_HEUR_MODE}},
    {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, {execution_plan, CUDNN_TYPE_HANDLE}},
    {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {execution_plan, nested, 1, configuration}},
    {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {pack, CUDNN_TYPE_INT64, 3}},
    {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, {pack, CUDNN_TYPE_VOID_PTR, 3}},
    {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, {pack, CUDNN_TYPE_VOID_PTR}}};

struct Engine {
  cudnnBackendHeurMode_t mode;
  cudnnBackendNumericalNote_t note;
  Index workspace_bytes = 1000;
  bool is_supported = true;
};

/// Those before the last two give NaN. The one on tensor cores rounds float32 operands as TF32 does.
std::vector<Engine> const engines{{CUDNN_HEUR_MODE_A, CUDNN_NUMERICAL_NOTE_FFT},
                                  {CUDNN_HEUR_MODE_A, CUDNN_NUMERICAL_NOTE_WINOGRAD},
                                  {CUDNN_HEUR_MODE_A, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC},
                                  {CUDNN_HEUR_MODE_A, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS},
                                  {CUDNN_HEUR_MODE_A, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION},
                                  {CUDNN_HEUR_MODE_A, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP, Index{1} << 40},
                                  {CUDNN_HEUR_MODE_A, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP, 0, false},
                                  {CUDNN_HEUR_MODE_A, CUDNN_NUMERICAL_NOTE_TENSOR_CORE},
                                  {CUDNN_HEUR_MODE_FALLBACK, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP}};

/// It has copies of the descriptors that it was given.
struct Node {
  Kind kind;
  bool is_final = false;
  std::map<Name, Numbers> values = {};
  std::vector<std::pair<Name, Node>> parts = {};
  /// Of a configuration or an engine.
  Engine const* engine = nullptr;

  Numbers const& all(Name name) const { return values.at(name); }
  Index one(Name name) const { return all(name)[0]; }
  Node const& part(Name name) const {
    return std::find_if(parts.begin(), parts.end(), [&](auto const& each) { return each.first == name; })->second;
  }
  Numbers const& sides() const { return all(CUDNN_ATTR_TENSOR_DIMENSIONS); }
  template <class Value>
  Value as(Name name, int i = 0) const {
    Value value{};
    std::memcpy(&value, &all(name)[i], sizeof(Value));  // NOLINT(bugprone-sizeof-expression): a handle is a pointer
    return value;
  }
};

Node& node(cudnnBackendDescriptor_t descriptor) { return *static_cast<Node*>(descriptor); }
cudnnStatus_t status_of(bool is_right) { return is_right ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM; }

bool lie_within(Numbers const& numbers, Index least) {
  return std::all_of(numbers.begin(), numbers.end(), [&](Index n) { return least <= n && n <= INT32_MAX; });
}

/// A convolution, or the gradient of its weights.
struct Operation {
  /// The attributes of the two come in the same order.
  static Name named(Node const& operation, Name name) {
    int const shift = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X - CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X;
    return static_cast<Name>(name + (operation.kind == backward ? shift : 0));
  }

  explicit Operation(Node const& operation)
      : is_backward(operation.kind == backward),
        x(operation.part(Operation::named(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X))),
        w(operation.part(Operation::named(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W))),
        y(operation.part(Operation::named(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y))),
        how(operation.part(Operation::named(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC))),
        padding(how.all(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)),
        stride(how.all(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)),
        dilation(how.all(CUDNN_ATTR_CONVOLUTION_DILATIONS)),
        groups(x.sides()[1] / w.sides()[1]) {}

  bool fits() const {
    for (int axis = 0; axis < 3; ++axis) {
      Index const room = x.sides()[2 + axis] + padding[axis] + how.all(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)[axis] -
                         (w.sides()[2 + axis] - 1) * dilation[axis] - 1;
      if (room < 0 || y.sides()[2 + axis] != room / stride[axis] + 1) return false;
    }
    return x.sides()[0] == y.sides()[0] && x.sides()[1] == groups * w.sides()[1] && y.sides()[1] == w.sides()[0] &&
           y.sides()[1] % groups == 0 &&
           x.one(CUDNN_ATTR_TENSOR_DATA_TYPE) == (is_backward ? y : w).one(CUDNN_ATTR_TENSOR_DATA_TYPE);
  }

  bool is_backward;
  Node const& x;
  Node const& w;
  Node const& y;
  Node const& how;
  Numbers const& padding;
  Numbers const& stride;
  Numbers const& dilation;
  Index groups;
};

bool is_valid(Node const& it) {
  for (auto const& [name, rule] : rules) {
    if (rule.owner == it.kind && it.values.count(name) == 0) return false;
  }
  if (it.kind == tensor) {
    return lie_within(it.sides(), 1) && lie_within(it.all(CUDNN_ATTR_TENSOR_STRIDES), 1) &&
           lie_within({it.sides()[0] * it.one(CUDNN_ATTR_TENSOR_STRIDES)}, 1);
  }
  if (it.kind == convolution) {
    return it.one(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) == 3 &&
           it.one(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT &&
           it.one(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION &&
           lie_within(it.all(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS), 0) &&
           lie_within(it.all(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS), 0) &&
           lie_within(it.all(CUDNN_ATTR_CONVOLUTION_DILATIONS), 1) &&
           lie_within(it.all(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES), 1);
  }
  return (it.kind != forward && it.kind != backward) || Operation(it).fits();
}

/// A tensor whose channels are adjacent, with its memory.
struct Bound {
  char* data;
  Index type;
  Numbers steps;

  Index at(Index item, Index t, Index h, Index w) const {
    return item * steps[0] + t * steps[2] + h * steps[3] + w * steps[4];
  }
  float get(Index i) const {
    if (type == CUDNN_DATA_FLOAT) return reinterpret_cast<float*>(data)[i];
    if (type == CUDNN_DATA_HALF) return reinterpret_cast<shardops::float16*>(data)[i];
    return reinterpret_cast<shardops::bfloat16*>(data)[i];
  }
  void set(Index i, float value) const {
    if (type == CUDNN_DATA_FLOAT) reinterpret_cast<float*>(data)[i] = value;
    if (type == CUDNN_DATA_HALF) reinterpret_cast<shardops::float16*>(data)[i] = shardops::float16(value);
    if (type == CUDNN_DATA_BFLOAT16) reinterpret_cast<shardops::bfloat16*>(data)[i] = shardops::bfloat16(value);
  }
};

std::optional<Bound> bound(Node const& it, Node const& pointers) {
  for (int i = 0; i < 3; ++i) {
    if (pointers.all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)[i] != it.one(CUDNN_ATTR_TENSOR_UNIQUE_ID)) continue;
    Index const address = pointers.all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)[i];
    Numbers const& steps = it.all(CUDNN_ATTR_TENSOR_STRIDES);
    if (address == 0 || address % it.one(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) != 0 || steps[1] != 1) break;
    return Bound{pointers.as<char*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, i), it.one(CUDNN_ATTR_TENSOR_DATA_TYPE),
                 steps};
  }
  return {};
}

std::vector<float> values_of(Node const& it, Bound const& memory, bool in_tf32) {
  std::vector<float> values(it.sides()[0] * memory.steps[0]);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = memory.get(static_cast<Index>(i));
    int exponent = 0;
    if (in_tf32 && std::isfinite(values[i])) {
      float const fraction = std::frexp(values[i], &exponent);
      values[i] = std::ldexp(std::round(fraction * 2048), exponent - 11);
    }
  }
  return values;
}

/// Calls `visit(output, tap, sample)` with the offsets of the first channels, for each tap that meets no padding.
template <class Visit>
void for_each_tap(Operation const& f, Bound const& x, Bound const& w, Bound const& y, Visit const& visit) {
  Numbers const& filter = f.w.sides();
  Numbers const& out = f.y.sides();
  for (Index p = 0; p < out[0] * out[2] * out[3] * out[4]; ++p) {
    Index const item = p / out[4] / out[3] / out[2];
    Index const place[] = {p / out[4] / out[3] % out[2], p / out[4] % out[3], p % out[4]};
    for (Index k = 0; k < filter[2] * filter[3] * filter[4]; ++k) {
      Index const tap[] = {k / filter[4] / filter[3], k / filter[4] % filter[3], k % filter[4]};
      Index sample[3];
      bool is_inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        sample[axis] = place[axis] * f.stride[axis] - f.padding[axis] + tap[axis] * f.dilation[axis];
        is_inside = is_inside && 0 <= sample[axis] && sample[axis] < f.x.sides()[2 + axis];
      }
      if (!is_inside) continue;
      visit(y.at(item, place[0], place[1], place[2]), w.at(0, tap[0], tap[1], tap[2]),
            x.at(item, sample[0], sample[1], sample[2]));
    }
  }
}

/// Each sum is one run in float32, as in the library's kernels; tensor cores add 16 channels at a time.
void convolve(Operation const& f, Bound const& x, Bound const& w, Bound const& y, float alpha, float beta,
              bool on_tensor_cores) {
  bool const in_tf32 = on_tensor_cores && x.type == CUDNN_DATA_FLOAT;
  std::vector<float> const samples = values_of(f.x, x, in_tf32);
  std::vector<float> const factors = f.is_backward ? values_of(f.y, y, in_tf32) : values_of(f.w, w, in_tf32);
  Bound const& result = f.is_backward ? w : y;
  Index const outputs = f.y.sides()[1], inputs = f.w.sides()[1];
  Index const at_once = on_tensor_cores ? 16 : 1;
  std::vector<float> sums((f.is_backward ? f.w : f.y).sides()[0] * result.steps[0]);
  for_each_tap(f, x, w, y, [&](Index output, Index tap, Index sample) {
    for (Index o = 0; o < outputs; ++o) {
      float const* const a = &samples[sample + o / (outputs / f.groups) * inputs];
      Index const filter = o * w.steps[0] + tap;
      for (Index c = 0; f.is_backward && c < inputs; ++c) sums[filter + c] += a[c] * factors[output + o];
      for (Index first = 0; !f.is_backward && first < inputs; first += at_once) {
        double sum = sums[output + o];
        for (Index c = first; c < std::min(first + at_once, inputs); ++c) sum += double{a[c]} * factors[filter + c];
        sums[output + o] = static_cast<float>(sum);
      }
    }
  });
  for (Index i = 0; i < static_cast<Index>(sums.size()); ++i) {
    result.set(i, alpha * sums[i] + (beta == 0 ? 0 : beta * result.get(i)));
  }
}

}  // namespace

char const* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "another status";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Node{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete &node(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t count, void const* values) {
  Node& it = node(descriptor);
  auto const rule = rules.find(name);
  if (it.is_final || rule == rules.end() || rule->second.owner != it.kind || rule->second.type != type ||
      rule->second.count != count) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  std::size_t const bytes = type < CUDNN_TYPE_FLOAT ? 8 : 4;
  Numbers& numbers = it.values[name] = Numbers(count);
  for (Index i = 0; i < count; ++i) std::memcpy(&numbers[i], static_cast<char const*>(values) + i * bytes, bytes);
  if (type != nested) return status_of(type != CUDNN_TYPE_HANDLE || numbers[0] != 0);
  Node const& part = node(it.as<void*>(name));
  it.parts.emplace_back(name, part);
  return status_of(part.is_final && (part.kind == backward ? forward : part.kind) == rule->second.part);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  Node& it = node(descriptor);
  if (it.is_final || !is_valid(it)) return CUDNN_STATUS_BAD_PARAM;
  if (it.kind == execution_plan) it.engine = it.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine;
  it.is_final = it.engine == nullptr || it.engine->is_supported;
  // Which mixed types there are depends on the version and the GPU. Here only bfloat16 may have another result.
  if (it.kind == graph) {
    Operation const f(it.part(CUDNN_ATTR_OPERATIONGRAPH_OPS));
    Index const operand = f.x.one(CUDNN_ATTR_TENSOR_DATA_TYPE);
    it.is_final =
        operand == CUDNN_DATA_BFLOAT16 || operand == (f.is_backward ? f.w : f.y).one(CUDNN_ATTR_TENSOR_DATA_TYPE);
  }
  return it.is_final ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t room, std::int64_t* count,
                                       void* values) {
  Node const& it = node(descriptor);
  if (!it.is_final) return CUDNN_STATUS_NOT_INITIALIZED;
  auto const is = [&](Kind kind, Name wanted, cudnnBackendAttributeType_t of) {
    return it.kind == kind && name == wanted && type == of;
  };
  *count = 0;
  // The caller creates the descriptors that are filled in.
  auto const fill = [&](Kind kind, Engine const* engine) {
    if ((*count)++ >= room) return true;
    Node& result = node(static_cast<void**>(values)[*count - 1]);
    if (result.kind != kind || result.is_final) return false;
    result = {kind, true, {}, it.parts, engine};
    return true;
  };
  if (is(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, nested)) {
    return status_of(std::all_of(engines.begin(), engines.end(), [&](Engine const& engine) {
      return engine.mode != it.one(CUDNN_ATTR_ENGINEHEUR_MODE) || fill(configuration, &engine);
    }));
  }
  if (is(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, nested)) {
    return status_of(fill(CUDNN_BACKEND_ENGINE_DESCRIPTOR, it.engine));
  }
  *count = 1;
  if (room > 0 && is(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE)) {
    *static_cast<cudnnBackendNumericalNote_t*>(values) = it.engine->note;
  } else if (room > 0 && is(execution_plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64)) {
    *static_cast<Index*>(values) = it.engine->workspace_bytes;
  } else {
    return CUDNN_STATUS_BAD_PARAM;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variant_pack) {
  Node const& it = node(plan);
  Node const& pointers = node(variant_pack);
  if (it.kind != execution_plan || !it.is_final || pointers.kind != pack || !pointers.is_final ||
      handle != it.as<cudnnHandle_t>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE)) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  Node const& operation = it.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                              .part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)
                              .part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  Operation const f(operation);
  auto const x = bound(f.x, pointers);
  auto const w = bound(f.w, pointers);
  auto const y = bound(f.y, pointers);
  Index const workspace = pointers.one(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  if (!x || !w || !y || workspace == 0 || workspace % 128 != 0) return CUDNN_STATUS_BAD_PARAM;
  std::memset(pointers.as<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), 0xff, it.engine->workspace_bytes);
  bool const is_sound = it.engine >= &engines[engines.size() - 2];
  convolve(
      f, *x, *w, *y,
      is_sound ? operation.as<float>(Operation::named(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA)) : NAN,
      operation.as<float>(Operation::named(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA)),
      it.engine->note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  return CUDNN_STATUS_SUCCESS;
}
