# The runtime's libsystemd must be at least as new as the nodes' journald, or it cannot read their journals.
ARG BUILD_IMAGE=docker.io/library/golang:1.26-trixie
ARG RUNTIME_IMAGE=docker.io/library/debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends libsystemd-dev
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=1 go build -trimpath -ldflags='-s -w' -o /nodesleuth ./cmd/nodesleuth

FROM ${RUNTIME_IMAGE}
# libsystemd is loaded at run time, so ldd does not show it. It loads the decompressors in the same way.
RUN apt-get update && apt-get install --yes --no-install-recommends libsystemd0 liblz4-1 liblzma5 libzstd1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /nodesleuth /usr/local/bin/nodesleuth
ENTRYPOINT ["/usr/local/bin/nodesleuth"]
CMD ["run"]
