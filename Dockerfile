# docs/install.md says how to run this, and why it is slower unless seccomp allows io_uring.

FROM rust:1.100-trixie AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:trixie-slim
COPY --from=build /usr/local/bin/ringstore /usr/local/bin/
RUN useradd --uid 10911 ringstore && install --directory --owner ringstore /data
USER 10911
VOLUME /data
WORKDIR /data
EXPOSE 9876 10911
ENTRYPOINT ["ringstore"]
CMD ["serve", "/data/store"]
