// Highway 1.0 has none of these instructions, so each function names its own target.

#include "shardops/exec/gemm/bfloat16_units_simd.hpp"

#include <cstdint>
#include <cstring>

#include "shardops/exec/target_simd.hpp"

#if defined(__linux__) && defined(__x86_64__) && (__clang_major__ >= 12 || (__GNUC__ >= 11 && !defined(__NVCOMPILER)))

#include <cpuid.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace shardops::simd {
namespace {

__attribute__((target("avx512f,avx512bf16"))) void multiply_avx512(bfloat16 const* left, bfloat16 const* right,
                                                                   Index blocks, float* sums) {
  constexpr int rows = 8;
  for (Index row = 0; row < block_side; row += rows) {
    __m512 totals[rows][2];
#pragma GCC unroll 8
    for (auto& total : totals) total[0] = total[1] = _mm512_setzero_ps();
    for (Index block = 0; block < blocks; ++block) {
      bfloat16 const* const a = left + block * block_values + row * block_side;
      bfloat16 const* const b = right + block * block_values;
#pragma GCC unroll 2
      for (Index term = 0; term < block_side; term += 2) {
        auto const first = reinterpret_cast<__m512bh>(_mm512_load_si512(b + term * block_side));
        auto const second = reinterpret_cast<__m512bh>(_mm512_load_si512(b + (term + 1) * block_side));
#pragma GCC unroll 8
        for (int i = 0; i < rows; ++i) {
          std::int32_t pair = 0;
          std::memcpy(&pair, a + i * block_side + term, sizeof pair);
          auto const repeated = reinterpret_cast<__m512bh>(_mm512_set1_epi32(pair));
          totals[i][0] = _mm512_dpbf16_ps(totals[i][0], repeated, first);
          totals[i][1] = _mm512_dpbf16_ps(totals[i][1], repeated, second);
        }
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < rows; ++i) {
      _mm512_store_ps(sums + (row + i) * block_side, totals[i][0]);
      _mm512_store_ps(sums + (row + i) * block_side + 16, totals[i][1]);
    }
  }
}

/// What LDTILECFG reads: eight tiles of 16 rows of 64 bytes.
struct alignas(64) TileConfiguration {
  std::uint8_t palette = 1;
  std::uint8_t reserved[15] = {};
  std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
static_assert(sizeof(TileConfiguration) == 64);

/// Done for each product, as another library may have shaped this thread's tiles since the last.
__attribute__((target("amx-tile"))) void configure_tiles() {
  // Static, as GCC 12 believes that the instruction reads only 8 bytes, and drops stores to the others.
  static constexpr TileConfiguration configuration;
  _tile_loadconfig(&configuration);
}

__attribute__((target("amx-tile"))) void release_tiles() { _tile_release(); }

/// Tiles 0 to 3 are the quarters of the sums, 4 and 5 the halves of a left block, and 6 and 7 those of a right one.
__attribute__((target("amx-tile,amx-bf16"))) void multiply_amx(bfloat16 const* left, bfloat16 const* right,
                                                               Index blocks, float* sums) {
  constexpr Index half = block_side / 2;
  constexpr Index left_stride = block_side * sizeof(bfloat16);
  constexpr Index right_stride = 2 * left_stride;
  constexpr Index sums_stride = block_side * sizeof(float);
  __asm__ volatile("" ::: "memory");  // GCC does not know that loading a tile reads memory
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (Index block = 0; block < blocks; ++block, left += block_values, right += block_values) {
    // The right factor streams past, so that the left one stays in the level-1 cache.
    _tile_loadd(4, left, left_stride);
    _tile_stream_loadd(6, right, right_stride);
    _tile_dpbf16ps(0, 4, 6);
    _tile_stream_loadd(7, right + 2 * half, right_stride);
    _tile_dpbf16ps(1, 4, 7);
    _tile_loadd(5, left + half * block_side, left_stride);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  }
  _tile_stored(0, sums, sums_stride);
  _tile_stored(1, sums + half, sums_stride);
  _tile_stored(2, sums + half * block_side, sums_stride);
  _tile_stored(3, sums + half * block_side + half, sums_stride);
}

bool has_amx() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  constexpr unsigned bfloat16_and_tiles = 1U << 22 | 1U << 24;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) return false;
  if ((edx & bfloat16_and_tiles) != bfloat16_and_tiles) return false;
  // Linux kills a process that touches a tile without having asked. Before 5.16 it refuses.
  constexpr long request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr long tile_data = 18;               // XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

std::vector<Bfloat16Unit> find_units() {
  std::vector<Bfloat16Unit> units;
  if (has_amx()) units.push_back({"AMX", multiply_amx, true, configure_tiles, release_tiles});
  // Intel's cores issue VDPBF16PS too seldom for it to beat their float32 multiplications.
  bool const is_amd = __builtin_cpu_is("amd") != 0;
  if (__builtin_cpu_supports("avx512bf16")) units.push_back({"AVX-512 BF16", multiply_avx512, is_amd});
  return units;
}

bool may_use_units() { return vector_bytes() == 64; }

}  // namespace
}  // namespace shardops::simd

#elif defined(__linux__) && defined(__aarch64__) && \
    (defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC) || (__GNUC__ >= 11 && !defined(__NVCOMPILER)))

#include <arm_neon.h>
#include <sys/auxv.h>

#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
#define SHARDOPS_BFDOT
#else
#define SHARDOPS_BFDOT __attribute__((target("arch=armv8.2-a+bf16")))
#endif

namespace shardops::simd {
namespace {

/// Of the sums that stay in registers, in rows and in vectors of four columns.
constexpr int side = 4;

SHARDOPS_BFDOT inline bfloat16x8_t load_pairs(bfloat16 const* from) {
  return vreinterpretq_bf16_u16(vld1q_u16(&from->bits));
}

template <int Pair>
SHARDOPS_BFDOT inline void add_pair(float32x4_t (&totals)[side][side], bfloat16x8_t const (&a)[side],
                                    bfloat16 const* b) {
#pragma GCC unroll 4
  for (int j = 0; j < side; ++j) {
    bfloat16x8_t const columns = load_pairs(b + 2 * Pair * block_side + 8 * j);
#pragma GCC unroll 4
    for (int i = 0; i < side; ++i) totals[i][j] = vbfdotq_laneq_f32(totals[i][j], columns, a[i], Pair);
  }
}

SHARDOPS_BFDOT void multiply_bfdot(bfloat16 const* left, bfloat16 const* right, Index blocks, float* sums) {
  for (Index column = 0; column < block_side; column += 4 * side) {
    for (Index row = 0; row < block_side; row += side) {
      float32x4_t totals[side][side] = {};
      for (Index block = 0; block < blocks; ++block) {
#pragma GCC unroll 1
        for (Index term = 0; term < block_side; term += 8) {
          bfloat16x8_t a[side];
#pragma GCC unroll 4
          for (int i = 0; i < side; ++i) a[i] = load_pairs(left + block * block_values + (row + i) * block_side + term);
          bfloat16 const* const b = right + block * block_values + term * block_side + 2 * column;
          add_pair<0>(totals, a, b);
          add_pair<1>(totals, a, b);
          add_pair<2>(totals, a, b);
          add_pair<3>(totals, a, b);
        }
      }
#pragma GCC unroll 16
      for (int n = 0; n < side * side; ++n) {
        vst1q_f32(sums + (row + n / side) * block_side + column + n % side * 4, totals[n / side][n % side]);
      }
    }
  }
}

/// Arm's own cores issue BFDOT as often as a float32 multiplication, which does half as much. Apple's do not.
bool is_designed_by_arm() {
  if ((getauxval(AT_HWCAP) & HWCAP_CPUID) == 0) return false;
  std::uint64_t identity = 0;
  __asm__ volatile("mrs %0, midr_el1" : "=r"(identity));
  return (identity >> 24 & 0xff) == 'A';
}

std::vector<Bfloat16Unit> find_units() {
  constexpr unsigned long has_bfloat16 = 1UL << 14;  // HWCAP2_BF16
  if ((getauxval(AT_HWCAP2) & has_bfloat16) == 0) return {};
  return {{"BFDOT", multiply_bfdot, is_designed_by_arm()}};
}

bool may_use_units() { return target_name() != "scalar"; }

}  // namespace
}  // namespace shardops::simd

#else

namespace shardops::simd {
namespace {

std::vector<Bfloat16Unit> find_units() { return {}; }
bool may_use_units() { return false; }

}  // namespace
}  // namespace shardops::simd

#endif

namespace shardops::simd {

std::vector<Bfloat16Unit> const& native_bfloat16_units() {
  static std::vector<Bfloat16Unit> const none;
  if (!may_use_units()) return none;
  static std::vector<Bfloat16Unit> const found = find_units();
  return found;
}

}  // namespace shardops::simd
