# The compiler runs natively and cross-compiles, so no platform needs emulation.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN GOARCH=$TARGETARCH make build VERSION=$VERSION
# Postgres's conventions look up the user's name and home folder, and a large audit sorts in /tmp.
RUN mkdir -p /rootfs/etc && mkdir -m 1777 /rootfs/tmp \
    && echo 'outbox-relay:x:65532:65532::/home/outbox-relay:/sbin/nologin' >/rootfs/etc/passwd

FROM scratch
COPY --from=build /rootfs/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/outbox-relay /usr/local/bin/outbox-relay
USER 65532:65532
# A variable outranks the config file, so the health check finds the process without reading that.
ENV PATH=/usr/local/bin OUTBOX_RELAY_HTTP_LISTEN=:9717
EXPOSE 9717
HEALTHCHECK --interval=10s --timeout=5s CMD ["outbox-relay", "health"]
ENTRYPOINT ["outbox-relay"]
CMD ["run"]
