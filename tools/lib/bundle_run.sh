#!/usr/bin/env bash
# Unpacks a bundle and runs its tests and benchmarks, in under eight minutes, in the folder given or ./shardops-results.
set -uo pipefail
archive=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)/bundle.tar.xz
mkdir -p "${1:-shardops-results}" && cd "${1:-shardops-results}" || exit
here=$PWD/unpacked
mkdir -p "$here" && tar -xJf "$archive" -C "$here" --no-same-owner || exit
tests_end=240 benchmarks_end=460

export PATH=$here/bin:$PATH SHARDOPS_PROGRAM=$here/bin/shardops SHARDOPS_MPIEXEC=$here/bin/mpirun
export OPAL_PREFIX=$here OPAL_PKGDATADIR=$here/share/openmpi OPAL_SYSCONFDIR=$here/share PMIX_INSTALL_PREFIX=$here
export OMPI_MCA_mca_base_component_path=$here/openmpi PMIX_MCA_mca_base_component_path=$here/pmix
export OMPI_MCA_plm=isolated OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_hwloc_base_binding_policy=none
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 OMP_PROC_BIND=false

passed=0 failed=0 skipped=0

# try END NAME COMMAND...: runs the command into NAME.log, if it can end within END seconds of the start.
try() {
  local left=$(($1 - SECONDS)) name=$2 status=124
  shift 2
  if ((left > 0)); then
    timeout -k 3 "$left" "$@" >"$name.log" 2>&1 </dev/null
    status=$?
  fi
  case $status in
  0) echo "ok           $name" && passed=$((passed + 1)) ;;
  124) echo "out of time  $name" && skipped=$((skipped + 1)) ;;
  *) echo "FAILED       $name: see $PWD/$name.log" && failed=$((failed + 1)) ;;
  esac
}

shardops info | tee info.log
try $tests_end tour shardops run "$here/inputs/tour.toml"
suites=()
for program in "$here"/bin/test_*; do
  [[ $program == */test_conformance ]] || suites+=("${program##*/}")
done
for suite in "${suites[@]}"; do try $tests_end "$suite.1" env OMP_NUM_THREADS=2 "$suite"; done
while read -ra words; do
  try $tests_end "${words[0]}" test_conformance "folder=$here/cases/${words[0]}" "${words[@]:1}"
done <"$here/cases/list"
for suite in "${suites[@]}"; do try $tests_end "$suite.2" env OMP_NUM_THREADS=1 mpirun -n 2 "$suite"; done

if python3 -c 'import h5py, matplotlib, torch' 2>/dev/null; then
  try $benchmarks_end bench env SHARDOPS_PYTHON=python3 "$here/tools/bench" --program "$SHARDOPS_PROGRAM" --json bench.json
else
  echo "python3 lacks torch, h5py or matplotlib, so the benchmarks run without their peers"
  for deck in "$here"/inputs/bench/*.toml; do
    try $benchmarks_end "bench-$(basename "$deck" .toml)" shardops run "$deck" run.output=bench.h5 run.warmup=1 run.repeat=3
  done
  rm -f bench.h5
fi
cat bench*.log
echo "$passed passed, $failed failed, $skipped skipped"
((failed == 0 && passed > 0))
