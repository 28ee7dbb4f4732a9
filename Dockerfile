# Both bases are Debian's, of one release. The runtime's libsystemd must know the format of the nodes' journals.
ARG BUILD_IMAGE=docker.io/library/golang:1.26-trixie
ARG RUNTIME_IMAGE=docker.io/library/debian:trixie-slim

FROM ${RUNTIME_IMAGE} AS runtime

# Every command runs in this stage, which cross-compiles, so no platform needs an emulator.
FROM --platform=${BUILDPLATFORM} ${BUILD_IMAGE} AS build
ARG TARGETARCH

# The agent loads libsystemd at run time, and that loads the decompressors, so nothing else would miss them.
RUN --mount=type=bind,from=runtime,target=/runtime \
    for library in libsystemd.so.0 libzstd.so.1 liblz4.so.1 liblzma.so.5; do \
        ls /runtime/usr/lib/*-linux-gnu/$library || { echo "RUNTIME_IMAGE lacks $library" >&2; exit 1; }; \
    done

RUN case $TARGETARCH in \
        "$(dpkg --print-architecture)") compiler=gcc cross= ;; \
        amd64) compiler=x86_64-linux-gnu-gcc cross='gcc-x86-64-linux-gnu libc6-dev-amd64-cross' ;; \
        arm64) compiler=aarch64-linux-gnu-gcc cross='gcc-aarch64-linux-gnu libc6-dev-arm64-cross' ;; \
        *) echo "nodesleuth builds for amd64 and arm64, not for '$TARGETARCH'" >&2; exit 1 ;; \
    esac \
    && apt-get -q update && apt-get -q install --yes --no-install-recommends libsystemd-dev $cross \
    && go env -w CGO_ENABLED=1 CC=$compiler GOARCH=$TARGETARCH

WORKDIR /src
ARG GOPROXY
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# There is no .git here. Without these, nodesleuth version says "unknown".
ARG VERSION
ARG COMMIT
RUN stamp=github.com/nodesleuth/nodesleuth/cmd/internal/version \
    && go build -trimpath -ldflags="-s -w -X $stamp.linkedVersion=$VERSION -X $stamp.linkedCommit=$COMMIT" -o /nodesleuth ./cmd/nodesleuth

FROM runtime
ARG VERSION
ARG COMMIT
LABEL org.opencontainers.image.title=nodesleuth \
    org.opencontainers.image.licenses=Apache-2.0 \
    org.opencontainers.image.version=$VERSION \
    org.opencontainers.image.revision=$COMMIT
COPY LICENSE /usr/share/doc/nodesleuth/LICENSE
COPY --from=build /nodesleuth /usr/local/bin/nodesleuth
ENTRYPOINT ["/usr/local/bin/nodesleuth"]
CMD ["run"]
