#!/usr/bin/env bash
# Usage: install.sh [PACKAGE...]
# Installs this checkout, at the tested versions, into a node's own environment. Running it again updates it.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
venv=${POINTSEA_VENV:-$HOME/pointsea-venv}

python=$venv/bin/python
[ -x "$python" ] || python=python$(cat "$checkout/.python-version")
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 14))'; then
  echo "pointsea needs Python 3.14. Install it as python3.14, and delete $venv if an older Python made it." >&2
  exit 1
fi

# Triton comes with torch, but builds a small launcher on each node that has a GPU.
triton_can_build() {
  local headers
  headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
  echo '#include <Python.h>' | "${CC:-gcc}" -E -I "$headers" - >/dev/null 2>&1
}
if nvidia-smi -L >/dev/null 2>&1 && ! triton_can_build; then
  release=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
  if command -v apt-get >/dev/null && sudo -n true 2>/dev/null; then
    # A cloud's new node is often still running its own updates.
    apt=(sudo -n env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600)
    "${apt[@]}" update || true
    "${apt[@]}" install -y gcc libc6-dev "python$release-dev" "python$release-venv" || true
  fi
  triton_can_build || echo "Triton needs gcc and the headers of Python $release. Until then, kernels run in PyTorch." >&2
fi

[ -x "$venv/bin/python" ] || "$python" -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --constraint "$checkout/constraints.txt" "$checkout" "$@"

# `ray up` and `ray exec` run their commands in a shell that reads this file.
if [ -z "${POINTSEA_VENV:-}" ]; then
  line="export PATH=\"$venv/bin:\$PATH\" RAY_USAGE_STATS_ENABLED=0"
  grep -qsxF "$line" "$HOME/.bashrc" || echo "$line" >>"$HOME/.bashrc"
fi
