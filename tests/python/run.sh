#!/usr/bin/env bash
# Builds the wheel, and runs pytest on it. Arguments go to pytest.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=tools/lib/wheel.sh
source "$here/../../tools/lib/wheel.sh"

require_python
install_package
SHARDOPS_WHEELS=$wheel_folder/dist PYTHONDONTWRITEBYTECODE=1 exec "$python" -m pytest -q -p no:cacheprovider "$here" "$@"
