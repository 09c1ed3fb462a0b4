#!/usr/bin/env bash
# Builds and runs docs/example as a project of its own, outside the checkout.
# usage: consume.sh (find_package | fetch_content) SOURCE BUILD MPIEXEC [CMAKE OPTION ...]
set -euo pipefail
way=$1 source=$2 build=$3 mpiexec=$4
shift 4
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$source/docs/example" .

if [[ $way == find_package ]]; then
  cpack --config "$build/CPackConfig.cmake" -B "$scratch/archive"
  mkdir prefix
  tar -xf archive/shardops-*.tar.gz -C prefix --strip-components=1
  if readelf -d prefix/bin/shardops | cat - prefix/lib*/cmake/shardops/* | grep -F -e "$source/" -e "$build/"; then
    echo "the installed files point into the checkout" >&2
    exit 1
  fi
  prefix/bin/shardops run prefix/share/shardops/inputs/tour.toml
  [[ -s tour.h5 ]]
  found_by=-DCMAKE_PREFIX_PATH=$scratch/prefix
  cached=$(sed -n 's/^SHARDOPS_INSTALL_KOKKOS:PATH=//p' "$build/CMakeCache.txt")
else
  mkdir repository
  cp -r "$source/CMakeLists.txt" "$source/src" repository
  git -C repository init -q -b main
  git -C repository add .
  git -C repository -c user.name=test -c user.email=test@invalid -c commit.gpgsign=false commit -q -m snapshot
  found_by=-DSHARDOPS_GIT=file://$scratch/repository
fi

export CCACHE_BASEDIR=$scratch CCACHE_NOHASHDIR=1
cmake -S example -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE=-O0 -DCMAKE_UNITY_BUILD=ON "$found_by" "$@"
if [[ -n ${cached:-} ]] && grep -F "$cached/" build/CMakeCache.txt build/build.ninja -s; then
  echo "the installed package needs the Kokkos in $cached" >&2
  exit 1
fi
cmake --build build -j "${SHARDOPS_JOBS:-$(nproc)}"
OMP_NUM_THREADS=1 "$mpiexec" -n 3 build/example
