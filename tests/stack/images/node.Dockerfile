# A team's own toolchain. It knows nothing of Hangar, runs as root, and has no user 1000.
ARG BASE
FROM ${BASE}
ADD node.tar /opt/node
ENV PATH=/opt/node/bin:/usr/bin:/bin
ENTRYPOINT ["node"]
