# The binary is static, so the runtime image can be any other, such as one with a shell for debugging.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY src src
# Naming the target keeps the static linking away from procedural macros, which must be shared libraries.
RUN target=$(rustc --print host-tuple) \
    && RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --target "$target" \
    && cp "target/$target/release/herdgate" /herdgate

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="herdgate" \
    org.opencontainers.image.description="A transparent Redis proxy that turns a cache stampede into one origin fetch" \
    org.opencontainers.image.licenses="MIT OR Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /herdgate /usr/local/bin/herdgate
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/herdgate/
COPY deploy/image.toml /etc/herdgate/herdgate.toml
ENV HERDGATE_CONFIG=/etc/herdgate/herdgate.toml
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 6380 9380
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["/usr/local/bin/herdgate", "health"]
ENTRYPOINT ["/usr/local/bin/herdgate"]
CMD ["run"]
