apiVersion: v2
name: nodepulse
description: Finds sick nodes, reports them in node conditions, and repairs them
type: application
version: 0.3.0
appVersion: 0.3.0
# The admission policy and node-bound tokens came in 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [node, health, conditions, operator]
