# shellcheck shell=bash
# Builds images with Buildah, from a base made on this machine, so no registry is needed.

IMAGES=$CACHE/images
BASE=localhost/base:stack

# Runs Buildah in a mount namespace of its own, so that a failed build leaves no mount on the machine.
buildah() {
  BUILDAH_ISOLATION=chroot CONTAINERS_CONF=$IMAGES/containers.conf \
    unshare --mount buildah --root "$IMAGES/store" --runroot "$IMAGES/run" --storage-driver overlay \
    "$1" --signature-policy "$IMAGES/policy.json" "${@:2}"
}

# build NAME DOCKERFILE [SOURCE=NAME-IN-CONTEXT]...: leaves the image in the store, and as NAME.tar.
build() {
  step "Building the image $1"
  local context=$IMAGES/context
  rm -rf "$context" && mkdir "$context"
  for pair in "${@:3}"; do cp "${pair%=*}" "$context/${pair##*=}"; done
  quietly buildah build --layers --pull=never --format docker --build-arg BASE=$BASE --file "$2" \
    --ulimit "nofile=$(ulimit -n)" --ulimit "nproc=$(ulimit -u | sed s/unlimited/-1/)" \
    --tag "localhost/$1:stack" "$context"
  quietly buildah push "localhost/$1:stack" "docker-archive:$IMAGES/$1.tar:localhost/$1:stack"
  rm -r "$context"
}

# Takes the same arguments as build, and skips the build if none of its files has changed.
image() {
  local sources=("${@:3}")
  made_once "$IMAGES/$1.tar" "$(cat "$CACHE/base.tar.recipe" "$2" "${sources[@]%=*}" | cksum)" build "$@"
}

base_image() {
  mkdir -p "$IMAGES"
  echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$IMAGES/policy.json"
  # Buildah insists on a network helper, though builds use the machine's own network.
  printf '[engine]\nhelper_binaries_dir = ["%s"]\n[network]\nnetwork_config_dir = "%s"\n' \
    "$DEBIAN/usr/lib/podman" "$IMAGES/networks" >"$IMAGES/containers.conf"
  image base "$STACK/images/base.Dockerfile" "$CACHE/base.tar=base.tar"
}

# product_images PROGRAMS [TREE AGENTS]: builds Hangar's images from the programs in a folder. The Dockerfiles and the
# file with the agents' CLIs are the checkout's, unless others are named.
product_images() {
  local built=$1 tree=${2:-$ROOT} agents=${3:-$CACHE/agents.tar}
  base_image
  for service in operator server gateway; do
    image "hangar-$service" "$tree/libs/service/Dockerfile" "$built/hangar-$service=program"
  done
  image hangar-companion "$tree/companion-image/Dockerfile" "$agents=${agents##*/}" \
    "$built/hangar-companion=hangar-companion"
}

toolbox_image() { image hangar-toolbox "$ROOT/toolbox-image/Dockerfile" "$CACHE/toolbox.tar=tools.tar"; }

# These stand in for the two images that a cluster would pull.
stack_images() {
  image pause "$STACK/images/pause.Dockerfile" "$DEBIAN/bin/busybox=busybox"
  image postgres "$STACK/images/postgres.Dockerfile"
}

import_image() {
  quietly "$STACK/node/node" exec ctr -n k8s.io images import "$IMAGES/$1.tar"
  touch "$STATE/loaded-$1"
}

# load_image NAME: copies an image to the node, unless the node has this build of it.
load_image() { made_once "$STATE/loaded-$1" "$(cat "$IMAGES/$1.tar.recipe")" import_image "$1"; }

# Copies Hangar's images to the node, and prints their tag, which changes whenever one of them does.
load_product_images() {
  local tag name
  tag=$(cat "$IMAGES"/hangar-*.recipe | cksum | cut -d' ' -f1)
  for name in "${COMPONENTS[@]/#/hangar-}"; do
    load_image "$name"
    quietly "$STACK/node/node" exec ctr -n k8s.io images tag --force "localhost/$name:stack" "localhost/$name:$tag"
  done
  echo "$tag"
}
