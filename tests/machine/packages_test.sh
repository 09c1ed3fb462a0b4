#!/usr/bin/env bash
# On a release that has no toml++, the other packages are installed and CMake says what to do.
# usage: packages_test.sh SOURCE
set -euo pipefail
source=$1 scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# shellcheck disable=SC2016 # the stand-ins expand these
{
  echo 'exit 1' >dpkg-query
  echo '[ "$2" = libtomlplusplus-dev ] || echo "  Candidate: 1.0-1"' >apt-cache
  echo 'case "$*" in *toml*) exit 100 ;; install*) echo "$*" >installed ;; esac' >apt-get
  echo 'exec "$@"' >sudo
}
sed -i '1i#!/bin/sh' ./*
chmod +x ./*
(
  PATH=$scratch:$PATH
  unset SHARDOPS_NO_INSTALL
  # shellcheck source=tools/lib/packages.sh
  source "$source/tools/lib/packages.sh"
  install_packages cmake libtomlplusplus-dev libfmt-dev 2>said
)
grep 'cmake libfmt-dev$' installed
grep 'has no package libtomlplusplus-dev' said

if cmake -S "$source" -B build -DCMAKE_DISABLE_FIND_PACKAGE_tomlplusplus=ON >configured 2>&1; then exit 1; fi
tr -s '\n ' ' ' <configured | grep -o 'toml++ 3 (github.com/marzer/tomlplusplus):[^:]*CMAKE_PREFIX_PATH'
