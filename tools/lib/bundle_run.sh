#!/usr/bin/env bash
# Unpacks a bundle, and runs its tests and benchmarks.
set -uo pipefail

usage() {
  cat <<EOT
usage: run [--tests | --bench] [--seconds N] [FOLDER] [-- ARGUMENT OF tools/bench ...]

Runs shardops selftest, the test suites and the benchmarks, with their logs in FOLDER (default: ./shardops-results).
  --tests       only the self-test and the suites
  --bench       only the benchmarks
  --seconds N   stop after this long (default: 460), and say what there was no time for
EOT
}

wants_tests=true wants_bench=true limit=460 folder=shardops-results
while (($#)) && [[ $1 != -- ]]; do
  case $1 in
  --tests) wants_tests=true wants_bench=false ;;
  --bench) wants_tests=false wants_bench=true ;;
  --seconds) limit=${2:-} && shift ;;
  -h | --help) usage && exit ;;
  -*) limit= ;;
  *) folder=$1 ;;
  esac
  [[ $limit =~ ^[1-9][0-9]*$ ]] || { usage >&2 && exit 2; }
  shift
done
bench_arguments=("${@:2}")

archive=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)/bundle.tar.xz
mkdir -p "$folder" && cd "$folder" || exit
here=$PWD/unpacked
rm -f "$here"/bin/test_* # of an earlier bundle
mkdir -p "$here" && tar -xJf "$archive" -C "$here" --no-same-owner || exit

export PATH=$here/bin:$PATH SHARDOPS_PROGRAM=$here/bin/shardops SHARDOPS_MPIEXEC=$here/bin/mpirun
export OPAL_PREFIX=$here OPAL_PKGDATADIR=$here/share/openmpi OPAL_SYSCONFDIR=$here/share PMIX_INSTALL_PREFIX=$here
export OMPI_MCA_mca_base_component_path=$here/openmpi PMIX_MCA_mca_base_component_path=$here/pmix
export OMPI_MCA_plm=isolated OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_hwloc_base_binding_policy=none
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 OMP_PROC_BIND=false
python=${SHARDOPS_PYTHON:-python3}

missing_libraries() { ldd "$SHARDOPS_PROGRAM" | awk '/not found/ { print $1 }' | sort -u | xargs; }

# NVIDIA's libraries may be Python wheels. They are linked in, as LD_LIBRARY_PATH would reach the benchmark's peers too.
if [[ -n $(missing_libraries) ]]; then
  while read -r wheels; do
    ln -s -t "$here/lib" "$wheels"/*/lib/*.so* 2>/dev/null
  done < <("$python" -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2>/dev/null)
fi
if [[ -n $(missing_libraries) ]]; then
  echo "this machine lacks $(missing_libraries): name their folder in LD_LIBRARY_PATH, or install NVIDIA's wheels" >&2
  exit 1
fi

# try END NAME COMMAND...: runs the command into NAME.log, if it can end within END seconds of the start.
try() {
  local end=$1 left=$(($1 - SECONDS)) name=$2 status=124 session
  shift 2
  if ((left > 0)); then
    session=$(mktemp -d) # Open MPI's jobs trip over each other's folders when they start together
    OMPI_MCA_orte_tmpdir_base=$session timeout -k 3 "$left" "$@" >"$name.log" 2>&1 </dev/null
    status=$?
    rm -rf "$session"
  fi
  ((status != 137 || SECONDS < end)) || status=124 # it had to be killed
  case $status in
  0) echo "ok           $name" ;;
  124) echo "out of time  $name" ;;
  *) echo "FAILED       $name: see $PWD/$name.log" ;;
  esac | tee -a summary.log
}

# As try, in the background, with one job for every two cores and at most eight on the GPU.
try_beside() {
  while (($(jobs -pr | wc -l) >= (cores < 2 ? 1 : cores > 16 ? 8 : cores / 2))); do wait -n; done
  try "$@" &
}

run_tests() {
  local end=$1 program words suites=()
  try "$end" selftest shardops selftest
  cat selftest.log
  for program in "$here"/bin/test_*; do
    [[ ! -x $program || $program == */test_conformance ]] || suites+=("${program##*/}")
  done
  try_beside "$end" tour env OMP_NUM_THREADS=2 shardops run "$here/inputs/tour.toml"
  for program in "${suites[@]}"; do try_beside "$end" "$program.1" env OMP_NUM_THREADS=2 "$program"; done
  while [[ -x $here/bin/test_conformance ]] && read -ra words; do
    try_beside "$end" "${words[0]}" test_conformance "folder=$here/cases/${words[0]}" "${words[@]:1}"
  done <"$here/cases/list"
  for program in "${suites[@]}"; do try_beside "$end" "$program.2" env OMP_NUM_THREADS=1 mpirun -n 2 "$program"; done
  wait
}

run_benchmarks() {
  local end=$1 deck
  if "$python" -c 'import h5py, matplotlib, torch' 2>/dev/null; then
    try "$end" bench env "SHARDOPS_PYTHON=$python" "$here/tools/bench" --program "$SHARDOPS_PROGRAM" \
      --json bench.json "${bench_arguments[@]}"
  else
    echo "$python lacks torch, h5py or matplotlib, so the benchmarks run without their peers"
    for deck in "$here"/inputs/bench/*.toml; do
      try "$end" "bench-$(basename "$deck" .toml)" shardops run "$deck" run.output=bench.h5 run.warmup=1 run.repeat=3
    done
    rm -f bench.h5
  fi
  cat bench*.log
}

cores=$(env -u OMP_NUM_THREADS nproc)
: >summary.log
shardops info | tee info.log
if $wants_tests && $wants_bench; then run_tests $((limit / 2)); elif $wants_tests; then run_tests "$limit"; fi
if $wants_bench; then run_benchmarks "$limit"; fi
passed=$(grep -c ^ok summary.log) failed=$(grep -c ^FAILED summary.log)
echo "$passed passed, $failed failed, $(grep -c ^out summary.log) skipped"
((failed == 0 && passed > 0))
