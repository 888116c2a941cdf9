FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN scripts/build

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/nodepulse /usr/bin/
ENV PATH=/usr/bin
USER 65532:65532
ENTRYPOINT ["/usr/bin/nodepulse"]
