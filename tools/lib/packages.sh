# shellcheck shell=bash
# Installs Debian packages. Sourced by the scripts in tools/.

# shellcheck disable=SC2034 # read by the scripts that source this one
cache=${SHARDOPS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/shardops}

say() { printf 'shardops: %s\n' "$*" >&2; }

die() {
  say "$*"
  exit 1
}

is_installed() { [[ $(dpkg-query -W -f='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

is_offered() { [[ $(LC_ALL=C apt-cache policy "$1" 2>/dev/null) == *'Candidate: '[0-9]* ]]; }

# Installs those of the named packages that are missing. What apt does not have is left to CMake, which looks elsewhere
# and says what to install.
install_packages() {
  [[ -z ${SHARDOPS_NO_INSTALL:-} ]] && command -v apt-get >/dev/null || return 0
  local package missing=() as_root=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null ||
      die "ask an administrator for: apt-get install ${missing[*]} (or bring your own and set SHARDOPS_NO_INSTALL=1)"
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq >&2 || say "some package lists could not be updated; trying with those at hand"
  local offered=()
  for package in "${missing[@]}"; do
    if is_offered "$package"; then
      offered+=("$package")
    else
      say "this release has no package $package: once you have built it yourself, set SHARDOPS_NO_INSTALL=1"
    fi
  done
  ((${#offered[@]})) || return 0
  say "installing ${offered[*]}${as_root[*]:+ (with sudo)}"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${offered[@]}" >/dev/null ||
    die "could not install ${offered[*]}"
}

# Downloads source package $1 into folder $2, through a private apt state so that it needs no root.
download_source_package() {
  local name=$1 folder=$2 state=$2/apt
  mkdir -p "$state/lists/partial" "$state/cache/archives/partial" "$state/empty"
  # shellcheck disable=SC2016 # apt, not the shell, fills these fields in
  apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' 'Created-By: Packages' |
    awk -v suite="$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" \
      '$2 == suite && ($3 == "main" || $3 == "universe") { print "deb-src", $0 }' | sort -u >"$state/sources.list"
  [[ -s $state/sources.list ]] || die "apt knows no mirror for this release, so the source of $name cannot be fetched"
  local keyring options=(-qq -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/empty"
    -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state/cache" -o "APT::Sandbox::User=$(id -un)")
  for keyring in /usr/share/keyrings/{debian,ubuntu}-archive-keyring.gpg; do
    [[ -f $keyring ]] && options+=(-o "Dir::Etc::Trusted=$keyring")
  done
  apt-get "${options[@]}" update >&2 || say "a source index could not be read; trying with the others"
  (cd "$folder" && apt-get "${options[@]}" source --download-only "$name" >&2) ||
    die "could not download the source package $name"
  rm -rf "$state"
}
