# The stack needs root: see docs/development.md.
TAG ?= $(shell sed -n 's/^appVersion: //p' charts/hangar/Chart.yaml)

.PHONY: help demo up down lint test images crds
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z]*\):.*## /make \1\t/p' Makefile

demo: ## start the stack and have the agent fix a small bug; docs/development.md has how to give it a real model
	@tests/stack/demo

up: ## start the stack, or update it
	@tests/stack/up

down: ## remove the stack
	@tests/stack/down

lint: ## run rustfmt, clippy, shellcheck, ESLint, TypeScript and helm lint
	@tests/stack/lint

test: lint ## install what is missing and run every test; ARGS go to cargo test
	@tests/stack/test $(ARGS)

images: ## build the images for REGISTRY=… [TAG=…] [PUSH=1]
	@tests/stack/release-images '$(REGISTRY)' '$(TAG)' '$(filter-out 0 no false,$(PUSH))'

crds: ## write the chart's custom resource definitions, and the reference pages
	@cargo run --quiet --package hangar-crds -- charts/hangar/files/crds charts/hangar/values.yaml docs/reference
