# shellcheck shell=bash
# What `setup: auto` runs. It installs by the lock files at the top of the checkout.

has_installed=false
run() {
  if ! command -v "$1" >/dev/null; then
    echo "This project needs $1, which the image lacks. Name an image that has it in the SandboxClass." >&2
    exit 127
  fi
  echo "+ $*"
  "$@"
  has_installed=true
}

# Corepack fetches the version of pnpm or Yarn that package.json names. Its links go where git does not look.
provide() {
  local links
  command -v "$1" >/dev/null && return
  links=$(git rev-parse --absolute-git-dir)/hangar-tools
  mkdir -p "$links"
  export PATH=$links:$PATH COREPACK_ENABLE_DOWNLOAD_PROMPT=0 COREPACK_ENABLE_AUTO_PIN=0
  # Neither Corepack nor Yarn 2 reads the usual proxy variables by itself.
  if [ -n "${HTTPS_PROXY:-}" ]; then
    export NODE_USE_ENV_PROXY=1 YARN_HTTP_PROXY=$HTTPS_PROXY YARN_HTTPS_PROXY=$HTTPS_PROXY
  fi
  run corepack enable --install-directory "$links" "$1"
}

use_virtual_environment() {
  echo '*' >.venv/.gitignore
  export VIRTUAL_ENV=$PWD/.venv PATH=$PWD/.venv/bin:$PATH
}

if [ -f pnpm-lock.yaml ]; then
  provide pnpm
  run pnpm install --frozen-lockfile
elif [ -f yarn.lock ]; then
  provide yarn
  # Only the lock files of Yarn 2 and later have this section.
  if grep -q '^__metadata:' yarn.lock; then run yarn install --immutable; else run yarn install --frozen-lockfile; fi
elif [ -f package-lock.json ] || [ -f npm-shrinkwrap.json ]; then
  run npm ci --no-audit --no-fund
fi

if [ -f uv.lock ]; then
  run uv sync --frozen
  use_virtual_environment
elif [ -f requirements.txt ]; then
  run python3 -m venv .venv
  use_virtual_environment
  for list in requirements.txt requirements-dev.txt; do
    if [ -f $list ]; then run pip install --disable-pip-version-check --requirement $list; fi
  done
fi

if [ -f Cargo.lock ]; then run cargo fetch --locked; fi
if [ -f go.sum ]; then run go mod download; fi

$has_installed || echo "The top folder has no lock file of npm, pnpm, Yarn, uv, pip, Cargo or Go, so nothing was installed."
