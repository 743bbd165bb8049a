# shellcheck shell=bash
# Builds images with Buildah, from a base made on this machine, so no registry is needed.

IMAGES=$CACHE/images
BASE=localhost/base:stack

# In a mount namespace of its own, so that a failed build leaves no mount on the machine.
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

# As build, unless the same files were built before.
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

# product_images PROFILE
product_images() {
  local built=$PROGRAMS/$1
  base_image
  for service in operator server gateway; do
    image "hangar-$service" "$ROOT/libs/service/Dockerfile" "$built/hangar-$service=program"
  done
  image hangar-companion "$ROOT/companion-image/Dockerfile" "$CACHE/claude=claude" \
    "$built/hangar-companion=hangar-companion"
}

# These stand in for the two images that a cluster would pull.
stack_images() {
  image pause "$STACK/images/pause.Dockerfile" "$DEBIAN/bin/busybox=busybox"
  image postgres "$STACK/images/postgres.Dockerfile"
}
