# Any image with Rust, a C compiler, static glibc and CA roots will do.
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY src src
COPY tests tests
# With an explicit target, the flag reaches the binary but not the build scripts and macros, which cannot be static.
RUN target="$(rustc --print host-tuple)" \
 && RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols" cargo build --release --locked --target "$target" \
 && cp "target/$target/release/kvtls" /etc/ssl/certs/ca-certificates.crt . \
 && rm -r target

FROM scratch
COPY --from=build /build/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /build/kvtls /
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/kvtls"]
CMD ["run"]
