# The sandbox's image. `make images` stages the companion and an archive of the agents' CLIs beside this file.
ARG BASE=debian:12-slim
FROM ${BASE}

RUN if ! command -v git-lfs >/dev/null; then \
      apt-get update && apt-get install -y --no-install-recommends ca-certificates git git-lfs \
      && rm -rf /var/lib/apt/lists/*; \
    fi \
 && useradd --uid 1000 --create-home --shell /bin/bash agent \
 && git lfs install --system --skip-repo

# The large CLIs lie below the companion, which changes more often.
ADD agents.tar /usr/local/bin/
COPY hangar-companion /usr/local/bin/hangar-companion

ENV LANG=C.UTF-8 PATH=/usr/local/bin:/usr/bin:/bin
USER 1000:1000
ENTRYPOINT ["/usr/local/bin/hangar-companion"]
