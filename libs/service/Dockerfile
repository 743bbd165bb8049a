# The image of the operator, the server or the gateway: one static program, and no shell.
# `make images` stages the program beside this file.
ARG BASE=debian:12-slim
FROM ${BASE} AS certificates
RUN [ -e /etc/ssl/certs/ca-certificates.crt ] || (apt-get update && apt-get install -y ca-certificates)

FROM scratch
COPY --from=certificates /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY program /hangar
USER 65532:65532
ENTRYPOINT ["/hangar"]
