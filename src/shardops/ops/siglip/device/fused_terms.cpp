// A GEMM on mma.sync that ends in the loss. A block of threads stays for many squares of the tile, and its copies run
// ahead from one square into the next. Two blocks share a multiprocessor, so that one multiplies while the other takes
// exponentials.

#include "shardops/ops/siglip/device/fused_terms.hpp"

#include "shardops/exec/gpu_api.hpp"

namespace shardops::siglip {

#if defined(KOKKOS_ENABLE_CUDA) && defined(__CUDA_ARCH_LIST__)
namespace fused {

/// A block has 2 by 2 warps, of 64 by 64 pairs each.
constexpr int threads = 128;
constexpr int square = 128;
constexpr int warp_side = 64;
/// A stage of shared memory has this many features of a square's images, and then of its texts.
constexpr int slice = 64;
constexpr int row_bytes = 2 * slice;
constexpr int stage_bytes = 2 * square * row_bytes;
constexpr int stages = 3;

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
#define SHARDOPS_SM80_ASM(...) asm volatile(__VA_ARGS__)
#else
#define SHARDOPS_SM80_ASM(...) __trap()
#endif

/// Fills with zeros unless `exists`.
__device__ __forceinline__ void start_copy(unsigned to, void const* from, bool exists) {
  SHARDOPS_SM80_ASM("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0));
}

__device__ __forceinline__ void wait_for_stage() {
  SHARDOPS_SM80_ASM("cp.async.wait_group %0;" ::"n"(stages - 2));
  __syncthreads();
}

__device__ __forceinline__ void load_fragment(unsigned (&to)[4], unsigned from) {
  SHARDOPS_SM80_ASM("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                    : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                    : "r"(from));
}

template <class N>
__device__ __forceinline__ void multiply_add(float (&c)[4], unsigned const (&a)[4], unsigned b0, unsigned b1) {
#define SHARDOPS_MMA(type)                                                                 \
  SHARDOPS_SM80_ASM("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
                    ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                    : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
                    : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<N, float16>) {
    SHARDOPS_MMA("f16");
  } else {
    SHARDOPS_MMA("bf16");
  }
#undef SHARDOPS_MMA
}

__device__ __forceinline__ unsigned next_stage(unsigned offset) {
  return offset == (stages - 1) * stage_bytes ? 0 : offset + stage_bytes;
}

/// The squares of a tile, numbered down the columns of bands, so that those at work together share rows in the cache.
struct Squares {
  static constexpr int band = 16;
  int down;
  int across;

  __host__ __device__ int size() const { return down * across; }

  /// The first image and text.
  __device__ int2 corner(int number) const {
    int const top = number / (band * across) * band;
    int const height = lesser(int{band}, down - top);
    int const within = number - top * across;
    return make_int2((top + within % height) * square, within / height * square);
  }
};

template <class N>
struct Factors {
  N const* image;
  N const* text;
  int depth;
  Squares squares;
};

/// A thread's share of the copies into shared memory: one octet of every 16th row. Within a row the octets are
/// shuffled by the row's place among the eight that are read together, which puts those in different banks.
template <class N>
struct Copier {
  static constexpr int rows_apart = threads / (slice / octet);
  static constexpr int parts = 3;

  Factors<N> const& factors;
  TileTerms<N> const& terms;
  unsigned shared;
  int number;
  unsigned stage = 0;
  int feature = 0;
  int images_left = 0;
  int texts_left = 0;
  N const* image = nullptr;
  N const* text = nullptr;

  __device__ __forceinline__ static int row() { return static_cast<int>(threadIdx.x) / octet; }
  __device__ __forceinline__ static int column() { return static_cast<int>(threadIdx.x) % octet; }

  __device__ __forceinline__ void begin_square() {
    bool const exists = number < factors.squares.size();
    int2 const corner = factors.squares.corner(exists ? number : 0);
    feature = 0;
    images_left = exists ? terms.images - corner.x - row() : 0;
    texts_left = exists ? terms.texts - corner.y - row() : 0;
    image = factors.image + Index{corner.x + row()} * factors.depth + column() * octet;
    text = factors.text + Index{corner.y + row()} * factors.depth + column() * octet;
  }

  __device__ __forceinline__ void start_part(int part) const {
    bool const within = feature + column() * octet < factors.depth;
    int const images = within ? images_left : 0;
    int const texts = within ? texts_left : 0;
#pragma unroll
    for (int n = 0; n < square / rows_apart; ++n) {
      int const r = row() + n * rows_apart;
      int const offset = n * rows_apart * factors.depth;
      unsigned const to = shared + stage + r * row_bytes;
      if (n % parts == part) start_copy(to + (column() ^ (r & 7)) * 16, image + offset, n * rows_apart < images);
      if ((n + 1) % parts != part) continue;
      int const place = (r & 1) | ((r >> 2) & 6);
      start_copy(to + square * row_bytes + (column() ^ place) * 16, text + offset, n * rows_apart < texts);
    }
  }

  __device__ __forceinline__ void end_stage() {
    SHARDOPS_SM80_ASM("cp.async.commit_group;");
    stage = next_stage(stage);
    image += slice;
    text += slice;
    feature += slice;
    if (feature < factors.depth) return;
    number += static_cast<int>(gridDim.x);
    begin_square();
  }
};

/// A warp's dot products: 4 by 8 results of mma.
using Dots = float[4][8][4];

/// 16 features of a warp's rows. mma gives a thread two columns in eight, so texts are read in the order that makes
/// four such couples an octet: result q of four has the texts 2q + {0, 1, 8, 9, 16, 17, 24, 25}.
struct Fragments {
  unsigned image[4][4];
  unsigned text[4][4];

  /// `step` counts 16 features.
  __device__ __forceinline__ void load(unsigned images, unsigned texts, int step) {
    int const lane = static_cast<int>(threadIdx.x) % 32;
    int const place = lane % 8;
    images += lane % 16 * row_bytes + ((2 * step + lane / 16) ^ place) * 16;
    texts += (place / 2 * 8 + place % 2 + lane / 16 * 2) * row_bytes + ((2 * step + lane / 8 % 2) ^ place) * 16;
#pragma unroll
    for (int n = 0; n < 4; ++n) load_fragment(image[n], images + n * 16 * row_bytes);
#pragma unroll
    for (int n = 0; n < 4; ++n) load_fragment(text[n], texts + (n / 2 * 32 + n % 2 * 4) * row_bytes);
  }

  template <class N>
  __device__ __forceinline__ void add_to(Dots& dots) const {
#pragma unroll
    for (int m = 0; m < 4; ++m) {
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        int const n = m % 2 == 0 ? k : 7 - k;  // back and forth, so that each mma keeps an operand of the last
        multiply_add<N>(dots[m][n], image[m], text[n / 2][n % 2 * 2], text[n / 2][n % 2 * 2 + 1]);
      }
    }
  }
};

/// The warp's pairs begin at (i, j).
template <bool Gradients, bool Plain, class N>
__device__ __forceinline__ void add_warp_terms(TileTerms<N> const& terms, int i, int j, Dots const& dots,
                                               PairSums& sums) {
  int const lane = static_cast<int>(threadIdx.x) % 32;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    int const column = j + half * 32 + lane % 4 * octet;
    Octet<float> const column_scales = Plain ? Octet<float>{} : terms.text_scales_at(column);
    ShortSums part;
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      int const row = i + n * 8 + lane / 4;
      Octet<float> values;
#pragma unroll
      for (int k = 0; k < octet; ++k) values[k] = dots[n / 2][half * 4 + k / 2][n % 2 * 2 + k % 2];
      terms.template add<Gradients, Plain>(row, column, values, Plain ? 1 : terms.image_scale(row), column_scales,
                                           part);
    }
    sums += part.total();
  }
}

template <class N, bool Gradients>
__global__ void __launch_bounds__(threads, 2)
    fused_terms(Factors<N> const factors, TileTerms<N> const terms, PairSums* places) {
  extern __shared__ __align__(128) char stage_memory[];
  auto const shared = static_cast<unsigned>(__cvta_generic_to_shared(stage_memory));
  int const warp = static_cast<int>(threadIdx.x) / 32;
  int const first_image = warp / 2 * warp_side;
  int const first_text = warp % 2 * warp_side;
  unsigned const images = shared + first_image * row_bytes;
  unsigned const texts = shared + (square + first_text) * row_bytes;

  Copier<N> copier{factors, terms, shared, static_cast<int>(blockIdx.x)};
  copier.begin_square();
  for (int ahead = 0; ahead < stages - 1; ++ahead) {
#pragma unroll
    for (int part = 0; part < Copier<N>::parts; ++part) copier.start_part(part);
    copier.end_stage();
  }
  wait_for_stage();
  unsigned stage = 0;
  Fragments fragments[2];
  fragments[0].load(images, texts, 0);

  PairSums sums;
  for (int number = static_cast<int>(blockIdx.x); number < factors.squares.size(); number += gridDim.x) {
    Dots dots = {};
#pragma unroll 1
    for (int feature = 0; feature < factors.depth; feature += slice) {
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        if (step == 3) {
          copier.end_stage();
          wait_for_stage();
          stage = next_stage(stage);
        }
        fragments[(step + 1) % 2].load(images + stage, texts + stage, (step + 1) % 4);
        if (step < Copier<N>::parts) copier.start_part(step);
        fragments[step % 2].template add_to<N>(dots);
      }
    }
    int2 const corner = factors.squares.corner(number);
    int const i = corner.x + first_image;
    int const j = corner.y + first_text;
    if (terms.is_plain(i, j, warp_side, warp_side)) {
      add_warp_terms<Gradients, true>(terms, i, j, dots, sums);
    } else {
      add_warp_terms<Gradients, false>(terms, i, j, dots, sums);
    }
  }
  SHARDOPS_SM80_ASM("cp.async.wait_group 0;");

  for (int apart = 16; apart > 0; apart /= 2) {
    sums += {__shfl_xor_sync(~0U, sums.loss, apart), __shfl_xor_sync(~0U, sums.grad_bias, apart),
             __shfl_xor_sync(~0U, sums.grad_scale, apart)};
  }
  if (threadIdx.x % 32 == 0) places[blockIdx.x * (threads / 32) + warp] += sums;
}

#undef SHARDOPS_SM80_ASM

template <class N, bool Gradients>
void launch(Space const& space, Factors<N> const& factors, TileTerms<N> const& terms, Out<PairSums, 1> places) {
  constexpr char const* label = "shardops::siglip::fused_terms";
  constexpr int bytes = stages * stage_bytes;
  auto* const kernel = fused_terms<N, Gradients>;
  static int const resident = [&] {
    int each = 0;
    int device = 0;
    int multiprocessors = 0;
    check_gpu(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes), label);
    check_gpu(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, bytes), label);
    check_gpu(cudaGetDevice(&device), label);
    check_gpu(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device), label);
    return each * multiprocessors;
  }();
  int const blocks = lesser(lesser(resident, factors.squares.size()), static_cast<int>(side(places, 0) * 32 / threads));
  begin_launch();
  kernel<<<blocks, threads, bytes, stream_of(space)>>>(factors, terms, places.data());
  check_launch(label);
}

}  // namespace fused

bool has_fused_terms() {
  constexpr int architectures[]{__CUDA_ARCH_LIST__};
  return architectures[0] >= 800;
}

template <class N>
void add_fused_terms(Space const& space, TileTerms<N> const& terms, In<N, 2> image, In<N, 2> text,
                     Out<PairSums, 1> places) {
  auto const squares = [](int rows) { return static_cast<int>(ceil_div(rows, fused::square)); };
  fused::Factors<N> const factors{
      image.data(), text.data(), static_cast<int>(side(image, 1)), {squares(terms.images), squares(terms.texts)}};
  (terms.has_gradients() ? fused::launch<N, true> : fused::launch<N, false>)(space, factors, terms, places);
}

#else

bool has_fused_terms() { return false; }

template <class N>
void add_fused_terms(Space const& /*space*/, TileTerms<N> const& /*terms*/, In<N, 2> /*image*/, In<N, 2> /*text*/,
                     Out<PairSums, 1> /*places*/) {
  throw std::logic_error("this build has no fused SigLIP kernel");
}

#endif

template void add_fused_terms(Space const&, TileTerms<bfloat16> const&, In<bfloat16, 2>, In<bfloat16, 2>,
                              Out<PairSums, 1>);
template void add_fused_terms(Space const&, TileTerms<float16> const&, In<float16, 2>, In<float16, 2>,
                              Out<PairSums, 1>);

}  // namespace shardops::siglip
