# The stack needs root: see docs/development.md.
TAG ?= $(shell sed -n 's/^appVersion: //p' charts/hangar/Chart.yaml)
# The latest release, from which `make test-upgrade` starts.
RELEASE ?= fce93a2

.PHONY: help demo up down lint check e2e test test-install test-upgrade record-release bench soak images crds
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z0-9-]*\):.*## /make \1\t/p' Makefile

demo: ## start the stack and have the agent fix a small bug; docs/development.md has how to give it a real model
	@tests/stack/demo

up: ## start the stack, or update it
	@tests/stack/up

down: ## remove the stack
	@tests/stack/down

lint: ## run rustfmt, clippy, plpgsql_check, shellcheck, Ruff, ESLint, TypeScript and helm lint
	@tests/stack/lint

check: ## run the unit and service tests, with no cluster; ARGS choose tests by name
	@tests/stack/check $(ARGS)

e2e: ## run the end-to-end tests, with no lint; ARGS choose tests by name
	@tests/stack/test --test e2e -- $(ARGS)

test: lint ## install what is missing and run every test; ARGS go to cargo test
	@tests/stack/test $(ARGS)

test-install: ## install the hangar command from a local git URL, and test that copy
	@tests/stack/test-install

test-upgrade: ## build and install the latest release, and upgrade it to the checkout while it works
	@tests/stack/with-release '$(RELEASE)' upgrade

record-release: ## save what RELEASE=COMMIT stores and offers, in tests/released
	@tests/stack/with-release '$(RELEASE)' record

bench: ## run the benchmarks on release builds; ONLY=git,model runs some
	@tests/stack/bench

soak: ## run 20 sessions and 500 dispatches under faults [SOAK_SEED=…]
	@SOAK_SESSIONS=20 SOAK_DISPATCHES=500 tests/stack/test --test e2e -- soak:: --nocapture

images: ## build the images for REGISTRY=… [TAG=…] [PUSH=1] [AGENTS=codex]
	@HANGAR_AGENTS='$(AGENTS)' tests/stack/release-images '$(REGISTRY)' '$(TAG)' '$(filter-out 0 no false,$(PUSH))'

crds: ## write the chart's custom resource definitions, and the reference pages
	@cargo run --quiet --package hangar-crds -- charts/hangar/files/crds charts/hangar/values.yaml docs/reference
