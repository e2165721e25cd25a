export PATH := $(CURDIR)/.tools/bin:$(PATH)

SERVERS := etcd kube-apiserver kube-controller-manager kubectl helm traefik nginx
# The tests mostly wait for servers, so more can run than there are cores.
THREADS ?= 6
# The only tests that are ignored are those on other projects' data, which is not in this repository.
OUTSIDE_DATA := $(addprefix ../shared/,convert health keyvault oddities renewals)
TEST_FLAGS := --test-threads $(THREADS) $(if $(filter-out $(wildcard $(OUTSIDE_DATA)),$(OUTSIDE_DATA)),,--include-ignored $(if $(PKITS),,--skip pkits))
SEEDS ?= 1..20
RELEASED ?= 8ec09f6 8651c9c 1551a7c
CHAINS ?= 3000
FUZZ_SECONDS ?= 180

.PHONY: help tools build demo playground test lint alerts generate dist node packages bench upgrade soak interop fuzz coverage

help: ## List these chores
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  make %-11s %s\n", $$1, $$2 }' Makefile

tools: ## Find the servers on PATH, or install them into .tools
	@scripts/tools $(SERVERS)

build: ## Build target/debug/kvtls and the testbed
	cargo build --locked --workspace

demo: tools build ## Watch kvtls at work, with no Azure account or cluster
	@target/debug/demo target/debug/kvtls

playground: tools build ## Start the same servers and stay up, to install kvtls and try things by hand
	@scripts/tools curl openssl
	@target/debug/playground target/debug/kvtls

test: ## Run every test
	@scripts/tools $(SERVERS) curl go lua openssl prometheus
	cargo test --locked --workspace --no-fail-fast -- $(TEST_FLAGS)

lint: ## Check formatting, code, dependencies, scripts, the chart and generated files
	@scripts/tools helm shellcheck cargo-deny actionlint luacheck go
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/targets/*.rs
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo deny --locked check licenses bans
	scripts/check-layers
	shellcheck .ci/run scripts/* tests/testbed/src/playground/*.sh $(addprefix tests/testbed/src/bin/node/guest/,init start)
	actionlint
	test -z "$$(gofmt -l tests/testbed/src/interop)"
	CGO_ENABLED=0 GOCACHE=$(CURDIR)/target/go-cache go vet tests/testbed/src/interop/client.go
	luacheck --quiet --std min --read-globals obj -- config/argocd
	helm lint --strict --quiet charts/kvtls
	scripts/generate --check

alerts: ## Test the Prometheus alerts
	@scripts/tools promtool
	promtool test rules config/prometheus/*.test.yaml

generate: build ## Rewrite the files that come from the code, the chart and the Lua scripts
	@scripts/tools helm
	scripts/generate

dist: ## Make a release's files in target/dist (needs root)
	@scripts/tools buildah helm
	scripts/dist

node: tools dist ## Run those files on a real kubelet, in QEMU (needs root and Debian)
	@scripts/tools kube-scheduler kubelet qemu-system-x86_64
	scripts/node $(lastword $(RELEASED))

packages: tools ## Run the demo from the image (needs root), the crate archives and a git URL
	@scripts/tools buildah
	scripts/check-packages image crate git

bench: tools ## Measure speed and memory at 1,000 and 10,000 Ingresses; BASELINE=BINARY compares
	cargo build --locked --release --workspace
	target/release/bench target/release/kvtls $(SIZES)

upgrade: tools ## Have each released binary fill a cluster, and hand it over to this one
	@scripts/tools openssl
	for commit in $(RELEASED); do scripts/upgrade $$commit $(RECORD) || exit; done

soak: tools build ## Run the fault campaign; SEEDS=7..7 repeats one seed
	target/debug/soak target/debug/kvtls $(SEEDS)

interop: tools build ## Compare the checks with nginx, Traefik, OpenSSL and Go on CHAINS seeded chains
	@scripts/tools go openssl
	target/debug/interop target/debug/kvtls $(CHAINS)

fuzz: ## Fuzz each parser; needs cargo-fuzz
	@scripts/tools openssl
	scripts/fuzz $(FUZZ_SECONDS)

coverage: ## Measure the line coverage of src and crates, end-to-end tests included
	@scripts/tools $(SERVERS) curl go lua openssl prometheus llvm-cov llvm-profdata
	scripts/coverage -- $(TEST_FLAGS)
