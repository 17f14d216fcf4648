# From the repository's root:
#   docker build -f deploy/container/Dockerfile -t iacp .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked \
    && install -s target/release/iacp /usr/local/bin/iacp

FROM debian:bookworm-slim
RUN useradd --uid 4700 --user-group --home-dir /var/lib/iacp --shell /usr/sbin/nologin iacp \
    && install -d -m 0700 -o iacp -g iacp /var/lib/iacp
# For the HTTPS servers that a config may name.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/iacp /usr/local/bin/
USER 4700:4700
WORKDIR /var/lib/iacp
VOLUME /var/lib/iacp
EXPOSE 4700/udp
ENTRYPOINT ["iacp"]
CMD ["run", "-c", "/var/lib/iacp/iacp.toml"]
