# One component's image, on Debian. docs/images.md compares it with what hack/images builds.
#
#   podman build --target operator --tag localhost/millwright/machine-api-operator:0.2.0 .
#   podman build --build-arg NAME=aws --tag localhost/millwright/actuator-aws:0.2.0 .
ARG BUILDER=docker.io/library/rust:1.95-bookworm
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BUILDER} AS source
WORKDIR /source
COPY . .

FROM source AS build-operator
RUN cargo build --locked --release --package machine-api-operator --package machine-controller

FROM source AS build-machine-config
RUN cargo build --locked --release --package machine-config

FROM source AS build-actuator
# A folder of providers/, or conformance.
ARG NAME
RUN if [ "${NAME:?give --build-arg NAME=aws, or another provider}" = libvirt ]; then \
        apt-get update && apt-get install --yes --no-install-recommends libvirt-dev && \
        cargo build --locked --release --package actuator-libvirt --features libvirt; \
    else \
        cargo build --locked --release --package "actuator-$NAME"; \
    fi

FROM ${BASE} AS base
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && \
    rm -rf /var/lib/apt/lists/* && useradd --uid 65532 --user-group --home-dir / nonroot
COPY LICENSE /usr/share/doc/millwright/

FROM base AS operator
COPY --from=build-operator /source/target/release/machine-api-operator /source/target/release/machine-controller /usr/bin/
USER 65532:65532
ENTRYPOINT ["/usr/bin/machine-api-operator"]

FROM base AS machine-config
COPY --from=build-machine-config /source/target/release/machine-config-controller \
    /source/target/release/machine-config-server /source/target/release/machine-config-daemon /usr/bin/
USER 65532:65532
ENTRYPOINT ["/usr/bin/machine-config-controller"]

FROM base AS actuator
ARG NAME
# An entry point cannot hold a build argument, hence the link.
RUN ln -s "actuator-$NAME" /usr/bin/actuator && if [ "$NAME" = libvirt ]; then \
        apt-get update && apt-get install --yes --no-install-recommends libvirt0 openssh-client && \
        rm -rf /var/lib/apt/lists/*; \
    fi
COPY --from=build-actuator /source/target/release/actuator-${NAME} /usr/bin/
USER 65532:65532
ENTRYPOINT ["/usr/bin/actuator"]
