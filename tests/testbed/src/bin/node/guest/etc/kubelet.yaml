apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# The guest has no systemd, disk or iptables.
cgroupDriver: cgroupfs
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
# How soon an edited ConfigMap reaches a pod. The default is a minute.
syncFrequency: 5s
