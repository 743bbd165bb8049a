apiVersion: v2
name: hangar
description: Runs Claude Code and Codex on your repositories, in sandbox pods whose only way out is a gateway
type: application
version: 0.1.0
appVersion: 0.1.0
# The chart uses a ValidatingAdmissionPolicy, which needs Kubernetes 1.30.
kubeVersion: ">=1.30.0-0"
