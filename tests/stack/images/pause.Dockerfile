FROM scratch
COPY busybox /sleep
USER 65535:65535
ENTRYPOINT ["/sleep", "inf"]
