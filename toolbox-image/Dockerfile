# An image in which most C, Python and Node projects build. `make images` stages Node and uv beside this file.
ARG BASE=debian:12-slim
FROM ${BASE}

RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      build-essential pkg-config python3 python3-dev python3-pip python3-venv python-is-python3 \
      ca-certificates curl file git git-lfs jq less procps ripgrep unzip xz-utils zip zstd \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 1000 --create-home --shell /bin/bash agent \
 && git lfs install --system --skip-repo

# Only these programs go on the path, since the archive also has its own build of OpenSSL's.
ADD tools.tar /opt/tools
RUN for name in node npm npx corepack uv uvx; do ln -s "/opt/tools/bin/$name" /usr/local/bin/; done

# The root filesystem is read-only, so whatever is installed for all projects goes to the home folder. Native modules
# are built against the headers that are here, since a sandbox cannot download them.
ENV LANG=C.UTF-8 PATH=/home/agent/.local/bin:/usr/local/bin:/usr/bin:/bin \
    NPM_CONFIG_PREFIX=/home/agent/.local npm_package_config_node_gyp_nodedir=/opt/tools npm_config_nodedir=/opt/tools
USER 1000:1000
