# The daemon, from the .deb. In the checkout, on Debian 12:
#
#   scripts/package deb && docker build --file etc/Dockerfile --tag npuprof dist
#
# Run it only privileged and in the host's pid namespace: docs/operating.md says why.
FROM debian:12-slim

# The build's folder may hold several versions and architectures. This takes the newest that fits.
COPY npuprof_*.deb /dist/
RUN package=$(ls -v /dist/npuprof_*_"$(dpkg --print-architecture)".deb | tail -n 1) \
    && test -n "$package" \
    && apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates systemd-standalone-sysusers "$package" \
    && rm -rf /var/lib/apt/lists/* /dist

# Where the host's driver is mounted. Its library needs others from these folders.
ENV LD_LIBRARY_PATH=/usr/local/Ascend/driver/lib64/driver:/usr/local/Ascend/driver/lib64/common:/usr/local/Ascend/driver/lib64

# With no token, the daemon lets in members of the host's groups, not the image's.
ENV NPUPROF_ACCOUNTS_DIR=/proc/1/root/etc

VOLUME /var/lib/npuprof
EXPOSE 9910
ENTRYPOINT ["/usr/bin/npuprofd"]
