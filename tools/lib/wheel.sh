# shellcheck shell=bash
# Builds the Python package as pip does, for the tests and the benchmark.

# shellcheck source=tools/lib/python.sh
source "$(dirname "${BASH_SOURCE[0]}")/python.sh"

wheel_folder=${tools%/*}/build-wheel

# Leaves a wheel in $wheel_folder/dist, and installs it where PYTHONPATH then finds it. It takes the settings of build/,
# so that the compiler's cache has nearly all of it.
install_package() {
  local root=${tools%/*} settings=(-Cbuild-dir="$wheel_folder" -Ccmake.define.CMAKE_UNITY_BUILD=OFF) found
  local shared='CMAKE_UNITY_BUILD|CMAKE_CXX_COMPILER|CMAKE_CXX_COMPILER_LAUNCHER|CMAKE_PREFIX_PATH|SHARDOPS_WERROR'
  mapfile -t found < <(sed -nE "s/^($shared):[A-Z]*=/-Ccmake.define.\1=/p" "$root/build/CMakeCache.txt")
  [[ ${found[*]} != *UNITY* ]] || unset 'settings[1]'
  install_packages python3-dev
  install_requirements benchmark/requirements.txt || die "PyTorch and the other peers could not be installed"
  install_requirements lib/wheel_requirements.txt || die "the tools that build the package could not be installed"
  rm -rf "$wheel_folder/dist" "$wheel_folder/site"
  CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 CMAKE_BUILD_PARALLEL_LEVEL=${SHARDOPS_JOBS:-$(nproc)} "$python" -m pip wheel -q \
    --no-build-isolation --no-deps -w "$wheel_folder/dist" "${settings[@]}" "${found[@]}" "$root" >&2
  "$python" -m pip install -q --no-deps --target "$wheel_folder/site" "$wheel_folder"/dist/*.whl >&2
  export PYTHONPATH=$wheel_folder/site${PYTHONPATH:+:$PYTHONPATH}
}
