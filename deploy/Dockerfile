# From the repository's root: docker build --file deploy/Dockerfile --tag chordial .
FROM rust:1.100-trixie AS build
COPY . /source
RUN cargo install --locked --path /source/crates/cli --root /built

FROM debian:trixie-slim
RUN useradd --uid 1000 --create-home chordial && install --directory --owner chordial --mode 700 /data
COPY --from=build /built/bin/chordial /usr/local/bin/
USER 1000
ENV CHORDIAL_DATA=/data
VOLUME /data
EXPOSE 4000 8080
ENTRYPOINT ["chordial"]
CMD ["node", "--listen=/ip4/0.0.0.0/tcp/4000", "--http=0.0.0.0:8080"]
