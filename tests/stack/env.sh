# shellcheck shell=bash
# The paths, addresses and helper functions that all of the stack's scripts share.
# shellcheck disable=SC2034
set -euo pipefail
shopt -s inherit_errexit
# Gitea, Postgres and the images' programs run as other users.
umask 022

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
STACK=$ROOT/tests/stack
CACHE=${HANGAR_CACHE:-/var/cache/hangar}
STATE=/var/lib/hangar-stack
CONDA=$CACHE/conda
DEBIAN=$CACHE/debian
BROWSER_ROOT=$CACHE/browser
WEB_LINT=$CACHE/web-lint
SQL_LINT_ROOT=$CACHE/sql-lint
export AXE_CORE=$CACHE/axe-core
export GITHUB_DESCRIPTIONS=$CACHE/github
export MIRRORED_PACKAGES=$CACHE/packages

NODE_IP=10.250.0.1
# The tests' own servers listen here, because the gateway never treats the forge's address as an allowed host.
OUTSIDE_IP=10.250.0.2
POD_CIDR=10.244.0.0/22
SERVICE_CIDR=10.96.0.0/16
FORGE_URL=http://$NODE_IP:3000
MODEL_URL=http://$NODE_IP:8000
WAY_OUT_PORT=3128
WEB_NODE_PORT=30080
WEB_PORT=${HANGAR_WEB_PORT:-18080}

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CACHE/target}
# The agents whose CLIs go into the images. Only `make images` builds with fewer.
AGENTS=${HANGAR_AGENTS:-claude codex}
COMPONENTS=(operator server gateway companion)
PROGRAMS=$CARGO_TARGET_DIR/$(uname -m)-unknown-linux-gnu

# Most tests wait more than they compute.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-6}

# sudo resets PATH, which hides a toolchain installed in the caller's home.
if [ -n "${SUDO_USER:-}" ]; then
  caller_home=$(getent passwd "$SUDO_USER" | cut -d: -f6)
  PATH=$PATH:$caller_home/.cargo/bin:$caller_home/.local/bin
  [ ! -d "$caller_home/.rustup" ] || export RUSTUP_HOME=${RUSTUP_HOME:-$caller_home/.rustup}
fi
PATH=$CACHE/bin:$PATH

step() { printf '==> [%d:%02d] %s\n' $((elapsed = EPOCHSECONDS - HANGAR_STARTED, elapsed / 60)) $((elapsed % 60)) "$*" >&2; }
export HANGAR_STARTED=${HANGAR_STARTED:-$EPOCHSECONDS}

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || die "$1 failed:"$'\n'"$output"
}

# await SECONDS WHAT COMMAND...: repeats the command until it succeeds.
await() {
  local deadline=$((SECONDS + $1)) what=$2
  shift 2
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "gave up waiting for $what; the logs are in $STATE/logs, or once it is down in $CACHE/last-logs"
    sleep 0.2
  done
}

# made_once PATH RECIPE COMMAND...: runs the command unless PATH was completed from the same recipe.
made_once() {
  local path=$1 recipe=$2
  shift 2
  [ ! -e "$path" ] || [ "$(cat "$path.recipe" 2>/dev/null)" != "$recipe" ] || return 0
  rm -rf "$path" "$path.recipe"
  "$@"
  echo "$recipe" >"$path.recipe"
}
