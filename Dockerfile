FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X instep/internal/cli.version=$VERSION" -o /instep ./cmd/instep
RUN mkdir -p /out/cache && chown 65534:65534 /out/cache && mkdir -m 1777 /out/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/share/zoneinfo /usr/share/zoneinfo
COPY --from=build /out/ /
COPY --from=build /instep /usr/local/bin/instep
ENV XDG_CACHE_HOME=/cache
USER 65534:65534
ENTRYPOINT ["/usr/local/bin/instep"]
