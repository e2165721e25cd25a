# promtool test rules alerts.test.yaml. Time starts at 0, so an expiry is also the seconds left at the start.
rule_files: [alerts.yaml]
tests:
  - name: all is well, with a standby and one lost request
    interval: 1m
    input_series:
      - {series: 'kvtls_leader{job="kvtls", pod="a"}', values: 1x120}
      - {series: 'kvtls_leader{job="kvtls", pod="b"}', values: 0x120}
      - {series: 'kvtls_certificate_expiration_timestamp_seconds{vault="shop", certificate="web"}', values: 7776000x120}
      - {series: 'kvtls_certificate_not_before_timestamp_seconds{vault="shop", certificate="web"}', values: -40000000x120}
      - {series: 'kvtls_revocation_lists{result="failed"}', values: 0x50 1x20 0x48}
      - {series: 'kvtls_objects{kind="Ingress", health="Degraded"}', values: 0x120}
      - {series: 'kvtls_vault_requests_total{vault="shop", code="200"}', values: 0+1x120}
      - {series: 'kvtls_vault_requests_total{vault="shop", code="503"}', values: 0x50 1x69}
      - {series: kvtls_reconcile_errors_total, values: 0x50 1x69}
      - {series: 'kvtls_certificate_last_read_timestamp_seconds{vault="shop", certificate="web"}', values: 0+60x120}
      - {series: 'kvtls_secrets{state="stale"}', values: 0x50 1x20 0x48}
      - {series: 'kvtls_secrets{state="pinned"}', values: 40x120}
      - {series: 'kvtls_probed_hosts{result="different"}', values: 0x50 9x4 0x64}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}
  - name: everything is wrong
    interval: 1m
    input_series:
      - {series: 'kvtls_leader{job="kvtls", pod="a"}', values: 0x120}
      - {series: 'kvtls_certificate_expiration_timestamp_seconds{vault="shop", certificate="soon"}', values: 864000x120}
      - {series: 'kvtls_certificate_expiration_timestamp_seconds{vault="shop", certificate="now"}', values: 86400x120}
      - {series: 'kvtls_objects{kind="Ingress", health="Degraded"}', values: 2x120}
      - {series: 'kvtls_vault_requests_total{vault="shop", code="403"}', values: 0+1x120}
      - {series: kvtls_reconcile_errors_total, values: 0+1x120}
      - {series: 'kvtls_namespace_objects{namespace="shop", health="Degraded"}', values: 2x120}
      - {series: 'kvtls_certificate_last_read_timestamp_seconds{vault="shop", certificate="now"}', values: 0x120}
      - {series: 'kvtls_certificate_not_before_timestamp_seconds{vault="shop", certificate="soon"}', values: -5200000x120}
      - {series: 'kvtls_revocation_lists{result="failed"}', values: 1x120}
      - {series: 'kvtls_secrets{state="held"}', values: 1x120}
      - {series: 'kvtls_secrets{state="stale"}', values: 1x120}
      - {series: 'kvtls_probed_hosts{result="different"}', values: 1x120}
      - {series: 'kvtls_probed_hosts{result="unreachable"}', values: 1x120}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="KvtlsCertificateExpiring"}', value: 2}
          - {labels: '{alertname="KvtlsCertificateAboutToExpire"}', value: 1}
          - {labels: '{alertname="KvtlsObjectsDegraded"}', value: 1}
          - {labels: '{alertname="KvtlsVaultReadsFailing"}', value: 1}
          - {labels: '{alertname="KvtlsReconcilesFailing"}', value: 1}
          - {labels: '{alertname="KvtlsNoLeader"}', value: 1}
          - {labels: '{alertname="KvtlsNamespaceDegraded"}', value: 1}
          - {labels: '{alertname="KvtlsCertificateNotRead"}', value: 1}
          - {labels: '{alertname="KvtlsRenewalOverdue"}', value: 1}
          - {labels: '{alertname="KvtlsRevocationListFailing"}', value: 1}
          - {labels: '{alertname="KvtlsRenewalHeld"}', value: 1}
          - {labels: '{alertname="KvtlsRotationStale"}', value: 1}
          - {labels: '{alertname="KvtlsCertificateNotServed"}', value: 1}
          - {labels: '{alertname="KvtlsProbeUnreachable"}', value: 1}
  - name: a forgotten pin alerts after a day, whenever its certificate expires
    interval: 1m
    input_series:
      - {series: 'kvtls_secrets{state="pinned"}', values: 1x1500}
    promql_expr_test:
      - expr: count(ALERTS{alertname="KvtlsPinForgotten", alertstate="firing"})
        eval_time: 25h
        exp_samples: [{labels: '{}', value: 1}]
  - name: no replica is scraped at all
    alert_rule_test:
      - alertname: KvtlsNoLeader
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No kvtls replica is leading, so certificates are not rotated. Check the pods and their /readyz.
