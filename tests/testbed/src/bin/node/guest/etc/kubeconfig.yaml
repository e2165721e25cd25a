apiVersion: v1
kind: Config
current-context: testbed
# The testbed's root is made after this file is packed. Pods get that root from the cluster, and do verify.
clusters: [{name: testbed, cluster: {server: "https://10.0.0.1", insecure-skip-tls-verify: true}}]
users: [{name: testbed, user: {token: admin}}]
contexts: [{name: testbed, context: {cluster: testbed, user: testbed}}]
