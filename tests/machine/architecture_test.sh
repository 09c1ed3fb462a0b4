#!/usr/bin/env bash
# A GPU build takes its architecture from the user, the card or its own past, and is configured anew when that changes.
# usage: architecture_test.sh SOURCE
set -euo pipefail
source=$1 scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'echo "failed at line $LINENO" && cat "$scratch"/{said,configured}' ERR
cd "$scratch"
mkdir -p bin checkout cache/kokkos-{cuda-sm{80,86,90,100},hip-gfx{908,90a,942}}/lib
for prefix in cache/*; do touch "$prefix/complete"; done
cp -r "$source/tools" checkout

# shellcheck disable=SC2016 # the stand-ins expand these
{
  echo 'echo "${CARD:-No devices were found}"; [ -n "${CARD:-}" ]' >bin/nvidia-smi
  echo 'printf %s "${OLD_CARD:-}"' >bin/__nvcc_device_query
  echo 'echo gfx000; echo "${CARD:-}"' >bin/rocm_agent_enumerator
  echo 'exit 1' | tee bin/{amdgpu-arch,nvcc,hipcc} >/dev/null
  cat >bin/cmake <<'EOT'
[ "$1" = --build ] && exit
case $2 in */checkout) ;; *) exit 1 ;; esac # no Kokkos is installed
echo "$*" >configured
for word; do case $word in -DKokkos_ROOT=*) echo "Kokkos_DIR:PATH=${word#*=}/lib" >"$4/CMakeCache.txt" ;; esac; done
touch "$4/build.ninja"
EOT
}
sed -i '1i#!/bin/sh' bin/*
chmod +x bin/*
export PATH=$scratch/bin:$PATH SHARDOPS_CACHE=$scratch/cache SHARDOPS_NO_INSTALL=1
unset SHARDOPS_CUDA_ARCH SHARDOPS_HIP_ARCH SHARDOPS_WERROR

# build BACKEND [VARIABLE=VALUE]...
build() { : >configured && env "${@:2}" checkout/tools/build "$1" 2>said; }
configured_for() { grep -q "Kokkos_ROOT=[^ ]*-$1 " configured; }

build cuda
configured_for sm80
grep -q 'no GPU was found' said
build cuda CARD=9.0
configured_for sm90
grep -qF -- '-U Kokkos*' configured
build cuda
[[ ! -s configured ]]
build cuda CARD=10.0
configured_for sm100
build cuda OLD_CARD=86,80
configured_for sm86
build cuda CARD=8.0 SHARDOPS_CUDA_ARCH=sm_90
configured_for sm90
if build cuda SHARDOPS_CUDA_ARCH=hopper; then false; fi
grep -q 'SHARDOPS_CUDA_ARCH=hopper is not' said

build hip
configured_for gfx908
build hip CARD=gfx90a:xnack-
configured_for gfx90a
build hip CARD=gfx90a SHARDOPS_HIP_ARCH=gfx942
configured_for gfx942
