// With few features, writing and reading the bounds takes longer than multiplying. This kernel tests them in the
// tensor cores' registers. A block keeps 256 queries in shared memory, and streams its share of the rows past them.

#include "shardops/exec/device.hpp"
#include "shardops/exec/gpu_api.hpp"
#include "shardops/ops/knn/device/screen.hpp"

namespace shardops::knn {

#ifdef KOKKOS_ENABLE_CUDA
namespace fused {

// Eight warps, four along the queries by two along the rows, take 64 x 64 products each.
constexpr int threads = 256;
constexpr int block_queries = 256;
constexpr int block_rows = screen_tile;

/// A thread's 16 bounds for one query, where one of them has passed. A warp queues these, since an atomic in device
/// memory for each would stall it.
struct Queue {
  static constexpr int room = 64;
  uint4 bounds[room][2];
  int query[room];
  int place[room];
};

constexpr Index shared_bytes(Index depth) {
  return (block_queries + 2 * block_rows) * depth * Index{sizeof(float16)} + threads / 32 * Index{sizeof(Queue)};
}

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
#define SHARDOPS_PTX(...) asm volatile(__VA_ARGS__)
#else
#define SHARDOPS_PTX(...) __trap()
#endif

__device__ inline void start_copy(unsigned to, float16 const* from, int values) {
  for (int i = 8 * static_cast<int>(threadIdx.x); i < values; i += 8 * threads) {
    SHARDOPS_PTX("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + 2 * i), "l"(from + i) : "memory");
  }
  SHARDOPS_PTX("cp.async.commit_group;" ::: "memory");
}

/// Four blocks of 8 x 8 values. Each lane gives the address of one of their rows.
__device__ inline void load_blocks(unsigned* to, unsigned address) {
  SHARDOPS_PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// A warp's products, from the 64 rows at each address. The first 8 columns start the sums, and 16 at a time follow.
__device__ inline void multiply(float (&sums)[4][8][4], unsigned queries, unsigned rows, int pitch, int lane) {
  unsigned a[16];
  unsigned b[16];
  for (int i = 0; i < 2; ++i) {
    load_blocks(a + 4 * i, queries + (32 * i + lane) * pitch);
    load_blocks(b + 4 * i, rows + (32 * i + lane) * pitch);
  }
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    float* const c = sums[i / 8][i % 8];
    SHARDOPS_PTX("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %7, %7, %7};"
                 : "=f"(c[0]), "=f"(c[1]), "=f"(c[2]), "=f"(c[3])
                 : "r"(a[i / 8 * 2]), "r"(a[i / 8 * 2 + 1]), "r"(b[i % 8]), "f"(0.0F));
  }
  queries += lane % 16 * pitch + lane / 16 * 16;
  rows += (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 16;
#pragma unroll 2
  for (int byte = 16; byte < pitch; byte += 32) {
    for (int i = 0; i < 4; ++i) {
      load_blocks(a + 4 * i, queries + 16 * i * pitch + byte);
      load_blocks(b + 4 * i, rows + 16 * i * pitch + byte);
    }
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      float* const c = sums[i / 8][i % 8];
      unsigned const* const x = a + i / 8 * 4;
      SHARDOPS_PTX(
          "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
          "{%0, %1, %2, %3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(b[i % 8 * 2]), "r"(b[i % 8 * 2 + 1]));
    }
  }
}

__device__ inline unsigned pair_of_bounds(float const* sums) {
  return float16(sums[0] * bound_scale).bits | unsigned{float16(sums[1] * bound_scale).bits} << 16;
}

__device__ inline void flush(Queue const& queue, int& queued, ScreenLists const& lists, int lane) {
  __syncwarp();
#pragma unroll 1
  for (int i = lane; i < queued; i += 32) {
    auto const* const bounds = reinterpret_cast<float16 const*>(queue.bounds[i]);
    float const threshold = bound_of(lists.queries(queue.query[i]).threshold);
    unsigned passed = 0;
    for (int j = 0; j < 16; ++j) passed |= (bounds[j] >= threshold ? 1U : 0U) << j;
    lists.append(
        queue.query[i], passed, [&](int j) { return bounds[j]; },
        [&](int j) { return queue.place[i] + j / 2 * 8 + j % 2; });
  }
  __syncwarp();
  queued = 0;
}

__global__ void __launch_bounds__(threads, 1) filter(float16 const* queries, int count, float16 const* rows, int tiles,
                                                     int depth, int first_place, ScreenLists const lists) {
  extern __shared__ uint4 shared[];
  int const lane = threadIdx.x % 32;
  int const warp = threadIdx.x / 32;
  int const pitch = 2 * depth;
  Queue& queue = reinterpret_cast<Queue*>(shared + (block_queries + 2 * block_rows) * depth / 8)[warp];
  auto const kept = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  auto const stage = [&](int turn) { return kept + (block_queries + turn % 2 * block_rows) * pitch; };
  auto const fetch = [&](int turn, int tile) {
    if (tile < tiles) start_copy(stage(turn), rows + Index{tile} * block_rows * depth, block_rows * depth);
  };

  int const first_query = blockIdx.x * block_queries;
  start_copy(kept, queries + first_query * depth, min(count - first_query, block_queries) * depth);
  fetch(0, blockIdx.y);
  // This thread has products of every eighth query from here. Nothing passes for those beyond the batch.
  int const own_query = first_query + warp % 4 * 64 + lane / 4;
  float thresholds[8];
  for (int i = 0; i < 8; ++i) {
    thresholds[i] = bound_of(own_query + 8 * i < count ? lists.queries(own_query + 8 * i).threshold : 0);
  }

  int queued = 0;
  for (int turn = 0, tile = blockIdx.y; tile < tiles; ++turn, tile += gridDim.y) {
    SHARDOPS_PTX("cp.async.wait_group 0;" ::: "memory");
    // The warps flush together, as all would wait for one that did.
    bool const filling = __syncthreads_or(queued > Queue::room - 32) != 0;
    fetch(turn + 1, tile + gridDim.y);
    if (filling) flush(queue, queued, lists, lane);
    float sums[4][8][4];
    multiply(sums, kept + warp % 4 * 64 * pitch, stage(turn) + warp / 4 * 64 * pitch, pitch, lane);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      auto const pair = [&](int j) { return &sums[i / 2][j][i % 2 * 2]; };
      float best = fmaxf(pair(0)[0], pair(0)[1]);
#pragma unroll
      for (int j = 1; j < 8; ++j) best = fmaxf(best, fmaxf(pair(j)[0], pair(j)[1]));
      bool const passes = float16(best * bound_scale) >= thresholds[i];
      unsigned const passing = __ballot_sync(~0U, passes);
      if (passing == 0) continue;
      if (queued + __popc(passing) > Queue::room) flush(queue, queued, lists, lane);
      int const slot = queued + __popc(passing & ((1U << lane) - 1));
      queued += __popc(passing);
      if (!passes) continue;
#pragma unroll
      for (int j = 0; j < 8; j += 4) {
        queue.bounds[slot][j / 4] = {pair_of_bounds(pair(j)), pair_of_bounds(pair(j + 1)), pair_of_bounds(pair(j + 2)),
                                     pair_of_bounds(pair(j + 3))};
      }
      queue.query[slot] = own_query + 8 * i;
      queue.place[slot] = first_place + tile * block_rows + warp / 4 * 64 + lane % 4 * 2;
    }
  }
  flush(queue, queued, lists, lane);
}

#undef SHARDOPS_PTX

struct Card {
  int multiprocessors = 0;
  /// 0 where the kernel cannot run.
  int shared_bytes = 0;

  Card() {
    int device = 0;
    cudaFuncAttributes compiled{};
    check_gpu(cudaGetDevice(&device), "asking for the current GPU");
    check_gpu(cudaFuncGetAttributes(&compiled, filter), "asking about k-NN's filter");
    if (compiled.ptxVersion < 80) return;
    check_gpu(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device), "asking about the GPU");
    check_gpu(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
              "asking about the GPU");
    check_gpu(cudaFuncSetAttribute(filter, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
              "giving k-NN's filter its shared memory");
  }
};

Card const& card() {
  static Card const current;
  return current;
}

}  // namespace fused

bool can_fuse(Index queries, Index depth) {
  return depth <= most_fused_depth && 2 * queries >= fused::block_queries &&
         fused::shared_bytes(depth) <= fused::card().shared_bytes;
}

void filter_fused(Space const& space, In<float16, 2> queries, In<float16, 2> rows, Index first_place,
                  ScreenLists const& lists) {
  Index const count = side(queries, 0);
  Index const depth = side(rows, 1);
  // The blocks that share a row run side by side, so that it comes from memory once.
  Index const blocks = ceil_div(count, fused::block_queries);
  Index const tiles = side(rows, 0) / fused::block_rows;
  dim3 const launch(blocks, clamped<Index>(fused::card().multiprocessors / blocks, 1, tiles));
  begin_launch();
  fused::filter<<<launch, fused::threads, fused::shared_bytes(depth), stream_of(space)>>>(
      queries.data(), count, rows.data(), tiles, depth, first_place, lists);
  check_launch("shardops::knn::filter_fused");
}

#else

bool can_fuse(Index /*queries*/, Index /*depth*/) { return false; }

void filter_fused(Space const& /*space*/, In<float16, 2> /*queries*/, In<float16, 2> /*rows*/, Index /*first_place*/,
                  ScreenLists const& /*lists*/) {}

#endif

}  // namespace shardops::knn
