# shellcheck shell=bash
# Finds a Kokkos 4 or 5, or builds the one in the system's source of Trilinos (whose own binary has no threads): 3.4 in
# Trilinos 13, and 4.5 in Trilinos 16.

# shellcheck source=tools/lib/packages.sh
source "$(dirname "${BASH_SOURCE[0]}")/packages.sh"

# Prints the architecture of the first GPU of back end $1, as 90 or gfx90a, or nothing.
architecture_of_card() {
  if [[ $1 == cuda ]]; then
    local visible=${CUDA_VISIBLE_DEVICES:-0}
    # Older drivers have no compute_cap, and some containers no nvidia-smi.
    { nvidia-smi --query-gpu=compute_cap --format=csv,noheader -i "${visible%%,*}" || true; __nvcc_device_query || true; } 2>/dev/null |
      sed -nE 's/^([0-9]+)\.?([0-9])(,.*)?$/\1\2/p' | sed -n 1p
  else
    { rocm_agent_enumerator || true; amdgpu-arch || true; } 2>/dev/null | sed -nE 's/^(gfx[1-9][0-9a-f]+).*/\1/p' | sed -n 1p
  fi
}

# Prints the architecture to build back end $1 for: the user's, or the card's, or else that of the Kokkos in folder $2, so
# that a login node keeps what a compute node chose.
gpu_architecture() {
  local variable=SHARDOPS_${1^^}_ARCH pattern='^[0-9]{2,3}$' example=90 fallback=80
  [[ $1 == cuda ]] || pattern='^gfx[0-9a-f]{3,4}$' example=gfx90a fallback=gfx908
  local arch=${!variable:-$(architecture_of_card "$1")}
  if [[ -z $arch && ${2:-} =~ /kokkos-$1-(sm)?([a-z0-9]+)/ ]]; then arch=${BASH_REMATCH[2]}; fi
  if [[ -z $arch ]]; then
    arch=$fallback
    say "no GPU was found, so this build is for $arch; $variable names another architecture"
  fi
  arch=${arch#sm_} arch=${arch/./}
  [[ $arch =~ $pattern ]] || die "$variable=${!variable:-} is not an architecture such as $example"
  echo "$arch"
}

# Succeeds if CMake finds Kokkos 4 or later with Kokkos Kernels, for back end $1 (host, cuda or hip).
has_installed_kokkos() {
  local probe status=0
  probe=$(mktemp -d)
  cat >"$probe/CMakeLists.txt" <<EOT
cmake_minimum_required(VERSION 3.20)
project(probe CXX)
find_package(Kokkos REQUIRED)
find_package(KokkosKernels REQUIRED)
set(found host)
foreach(device CUDA HIP)
  if(device IN_LIST Kokkos_DEVICES)
    string(TOLOWER \${device} found)
  endif()
endforeach()
if(Kokkos_VERSION VERSION_LESS 4 OR NOT found STREQUAL "$1")
  message(FATAL_ERROR "not suitable")
endif()
EOT
  cmake -S "$probe" -B "$probe/build" "${@:2}" >/dev/null 2>&1 || status=1
  rm -rf "$probe"
  return $status
}

fetch_kokkos_source() {
  [[ -d $cache/source ]] && return
  command -v apt-get >/dev/null ||
    die "no Kokkos 4 or 5 with Kokkos Kernels was found: install both and put their prefix in CMAKE_PREFIX_PATH"
  install_packages dpkg-dev
  say "no Kokkos 4 or 5 was found; downloading this system's source of Kokkos (inside trilinos, up to 200 MB)"
  local download=$cache/download
  rm -rf "$download"
  mkdir -p "$download/source"
  download_source_package trilinos "$download"
  tar -xf "$download"/trilinos_*.orig.tar.* -C "$download/source" --strip-components=2 \
    --wildcards --no-wildcards-match-slash '*/packages/kokkos' '*/packages/kokkos-kernels'
  mv "$download/source" "$cache/source"
  rm -rf "$download"
}

# Kokkos 3.4 predates CUDA 12. It knows no GPU after sm_86 either, so its AMPERE80 option is pointed at the wanted one.
adapt_to_current_cuda() {
  local kokkos=$1/kokkos cuda_arch=$2
  sed -i "s/^default_arch=.*/default_arch=\"sm_$cuda_arch\"/" "$kokkos/bin/nvcc_wrapper"
  sed -i "s/(AMPERE80  *sm_80)/(AMPERE80 sm_$cuda_arch)/" "$kokkos/cmake/kokkos_arch.cmake"
  sed -i 's/^#ifdef KOKKOS_ENABLE_CUDA$/#if 0/' "$kokkos/core/src/Cuda/Kokkos_Cuda_Half.hpp"
  sed -i '/CUDA_SAFE_CALL(cudaMemPrefetchAsync/,+1d' "$kokkos/core/src/Cuda/Kokkos_CudaSpace.cpp"
  # Its parallel_reduce counts on a warp's lanes running in step, which they need not from sm_70 on.
  sed -i 's/if (CudaTraits::WarpSize < word_count.value) {/{/' "$kokkos/core/src/Cuda/Kokkos_Cuda_Parallel.hpp"
  sed -i -e 's/^    \*my_shared_team_buffer_element = value;/& __syncwarp();/' \
    -e 's/if (lane_id + delta < 32) {/if (lane_id % (2 * delta) == 0) {/' \
    -e 's/^    \*value = \*(value - lane_id);/    if (lane_id != 0) *value = *(value - lane_id);/' \
    "$kokkos/core/src/Cuda/Kokkos_Cuda_ReduceScan.hpp"
}

build_kokkos() {
  local backend=$1 prefix=$2 work=$2.work arch=$3
  local common=(-G Ninja -DCMAKE_BUILD_TYPE=Release "-DCMAKE_INSTALL_PREFIX=$prefix" "-DCMAKE_PREFIX_PATH=$prefix"
    -DCMAKE_CXX_STANDARD=17 -DCMAKE_CXX_EXTENSIONS=OFF -DCMAKE_POSITION_INDEPENDENT_CODE=ON)
  local core=() kernels=(-DKokkosKernels_ADD_DEFAULT_ETI=OFF)
  rm -rf "$work" "$prefix"
  cp -r "$cache/source" "$work"
  local is_old=false
  grep -qi '^set(Kokkos_VERSION_MAJOR 3)' "$work/kokkos/CMakeLists.txt" && is_old=true
  # From GCC 13 on, no other header brings this one in. It goes into the source so that users of the headers get it too.
  $is_old && sed -i '0,/^#define KOKKOS_MACROS_HPP/s//&\n#include <cstdint>/' "$work/kokkos/core/src/Kokkos_Macros.hpp"
  case $backend in
  host)
    core=(-DKokkos_ENABLE_OPENMP=ON)
    # Told how the BLAS names its functions, it needs no Fortran compiler to find out.
    kernels+=(-DKokkosKernels_ENABLE_TPL_BLAS=ON -DBLAS_LIBRARIES=openblas "-DF77_BLAS_MANGLE=(name,NAME) name ## _"
      "-DBLAS_LIBRARY_DIRS=/usr/lib/$(g++ -print-multiarch)/openblas-openmp")
    ;;
  cuda)
    local names=([70]=VOLTA70 [75]=TURING75 [80]=AMPERE80 [86]=AMPERE86 [89]=ADA89 [90]=HOPPER90)
    $is_old && adapt_to_current_cuda "$work" "$arch" && names[arch]=AMPERE80
    core=(-DKokkos_ENABLE_CUDA=ON -DKokkos_ENABLE_CUDA_LAMBDA=ON
      "-DKokkos_ARCH_${names[arch]:?this Kokkos does not know sm_$arch: install a later one}=ON")
    # Where the toolkit has no cuBLAS, shardops links a wheel's itself.
    local has_cublas=OFF
    echo '#include <cublas_v2.h>' >"$work/probe.cpp"
    nvcc -E "$work/probe.cpp" >/dev/null && has_cublas=ON
    kernels+=("-DKokkosKernels_ENABLE_TPL_CUBLAS=$has_cublas" -DKokkosKernels_ENABLE_TPL_CUSPARSE=OFF)
    ;;
  hip)
    common+=(-DCMAKE_CXX_COMPILER=hipcc)
    local name=AMD_${arch^^}
    if $is_old; then # it knows no GPU after gfx908, whose option serves for the others with 64 lanes
      [[ $arch == gfx9* ]] || die "Kokkos 3.4 cannot run on $arch: install Kokkos 4 or 5"
      sed -i "s/(VEGA908 gfx908)/(VEGA908 $arch)/" "$work/kokkos/cmake/kokkos_arch.cmake"
      name=VEGA908
    fi
    core=(-DKokkos_ENABLE_HIP=ON "-DKokkos_ARCH_$name=ON")
    ;;
  esac
  cmake -S "$work/kokkos" -B "$work/core" "${common[@]}" "${core[@]}" &&
    cmake --build "$work/core" --target install -j "$(nproc)" &&
    cmake -S "$work/kokkos-kernels" -B "$work/kernels" "${common[@]}" "${kernels[@]}" &&
    cmake --build "$work/kernels" --target install -j "$(nproc)" &&
    touch "$prefix/complete" && rm -rf "$work"
}

# Prints the prefix of the cached Kokkos for back end $1 and architecture $2, building it first if need be.
cached_kokkos() {
  local backend=$1 arch=$2 prefix=$cache/kokkos-$1
  case $backend in
  cuda) prefix+=-sm$arch ;;
  hip) prefix+=-$arch ;;
  esac
  mkdir -p "$cache"
  [[ -f $prefix/complete ]] || (
    flock -n 9 || { say "waiting for another build of Kokkos in $cache" && flock 9; }
    [[ -f $prefix/complete ]] && exit
    fetch_kokkos_source
    say "building Kokkos and Kokkos Kernels for $backend into $prefix (once; a minute or two)"
    if ! (build_kokkos "$backend" "$prefix" "$arch") >"$prefix.log" 2>&1; then
      tail -n 30 "$prefix.log" >&2
      die "Kokkos did not build; the whole log is $prefix.log"
    fi
  ) 9>"$cache/lock" || exit
  echo "$prefix"
}
