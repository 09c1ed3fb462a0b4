# shellcheck shell=bash
# The Python environment of tools/bench, tools/plot and the package's tests. It lies in the cache, outside the checkout.

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=tools/lib/packages.sh
source "$tools/lib/packages.sh"

environment=$cache/python
python=${SHARDOPS_PYTHON:-$environment/bin/python}

# Installs the requirements in file $1, once. An interpreter that SHARDOPS_PYTHON names is left as it is.
install_requirements() {
  [[ -z ${SHARDOPS_PYTHON:-} ]] || return 0
  local installed=$environment/${1//\//_}
  cmp -s "$tools/$1" "$installed" && return
  [[ -z ${SHARDOPS_NO_INSTALL:-} ]] || return 1
  if [[ ! -x $environment/bin/pip ]]; then
    install_packages python3-venv
    python3 -m venv "$environment" || return
  fi
  say "installing $(grep -v '^#' "$tools/$1" | paste -sd ' ') into $environment"
  "$python" -m pip install -q -r "$tools/$1" >&2 && cp "$tools/$1" "$installed"
}

require_python() {
  install_requirements lib/requirements.txt && "$python" -c 'import h5py, matplotlib, tomllib' 2>/dev/null && return
  die "this needs Python 3.11 or later with numpy, h5py and matplotlib: name one in SHARDOPS_PYTHON"
}

# Becomes the package $1 of tools/, with the other arguments.
run_package() {
  PYTHONPATH=$tools${PYTHONPATH:+:$PYTHONPATH} PYTHONDONTWRITEBYTECODE=1 exec "$python" -P -m "$@"
}
