#pragma once

// Included ahead of every file of this folder. The kernels keep vectors in arrays, which the sizeless vectors of SVE
// and RVV forbid, and the targets between scalar and AVX2 would only lengthen the build.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
