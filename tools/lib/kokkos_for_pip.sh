#!/usr/bin/env bash
# Prints the prefix of the Kokkos that tools/build would make for back end $1, or nothing if compiler $2 has one
# installed. It installs no package.
set -euo pipefail
export SHARDOPS_NO_INSTALL=1
# shellcheck source=tools/lib/kokkos.sh
source "$(dirname "${BASH_SOURCE[0]}")/kokkos.sh"

backend=$1 arch=
[[ $backend =~ ^(host|cuda|hip)$ ]] || die "SHARDOPS_BACKEND=$backend is not host, cuda or hip"
has_installed_kokkos "$backend" "-DCMAKE_CXX_COMPILER=$2" && exit
if [[ $backend != host ]]; then
  arch=$(gpu_architecture "$backend")
elif command -v apt-get >/dev/null; then
  is_installed libopenblas-openmp-dev || die "Kokkos Kernels needs a BLAS: apt-get install libopenblas-openmp-dev"
fi
cached_kokkos "$backend" "$arch"
