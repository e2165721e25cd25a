# Made by `make generate`. Do not edit.
groups:
  - name: kvtls
    rules:
      - alert: KvtlsCertificateExpiring
        expr: >-
          min by (vault, certificate) (kvtls_certificate_expiration_timestamp_seconds) - time() < 14 * 86400
          unless max by (vault, certificate) ((time() - kvtls_certificate_not_before_timestamp_seconds)
          / (kvtls_certificate_expiration_timestamp_seconds - kvtls_certificate_not_before_timestamp_seconds)) <= 0.85
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.vault }}/{{ $labels.certificate }} expires in under 14 days. Renew it in Key Vault."
      - alert: KvtlsCertificateAboutToExpire
        expr: >-
          min by (vault, certificate) (kvtls_certificate_expiration_timestamp_seconds) - time() < 2 * 86400
          unless max by (vault, certificate) ((time() - kvtls_certificate_not_before_timestamp_seconds)
          / (kvtls_certificate_expiration_timestamp_seconds - kvtls_certificate_not_before_timestamp_seconds)) <= 0.92
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.vault }}/{{ $labels.certificate }} has under 2 days left. Renew it in Key Vault."
      - alert: KvtlsObjectsDegraded
        expr: sum by (kind) (kvtls_objects{health="Degraded"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Objects of kind {{ $labels.kind }} are Degraded. Run kvtls status -A."
      - alert: KvtlsNamespaceDegraded
        expr: sum by (namespace) (kvtls_namespace_objects{health="Degraded"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Objects in {{ $labels.namespace }} are Degraded. Run kvtls status -n {{ $labels.namespace }}."
      - alert: KvtlsCertificateNotRead
        expr: time() - min by (vault, certificate) (kvtls_certificate_last_read_timestamp_seconds) > 60 * 60
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.vault }}/{{ $labels.certificate }} has not been read for over 60 minutes, so a renewal would not arrive."
      - alert: KvtlsRenewalOverdue
        expr: >-
          max by (vault, certificate) ((time() - kvtls_certificate_not_before_timestamp_seconds)
          / (kvtls_certificate_expiration_timestamp_seconds - kvtls_certificate_not_before_timestamp_seconds)) > 0.85
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.vault }}/{{ $labels.certificate }} has used over 85% of its life. Look at its auto-renewal in Key Vault."
      - alert: KvtlsRevocationListFailing
        expr: sum(kvtls_revocation_lists{result="failed"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A revocation list cannot be read or trusted, so a revocation would go unseen. Read the operator's log.
      - alert: KvtlsRenewalHeld
        expr: sum(kvtls_secrets{state="held"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A new version is held back. Run kvtls status -A, and then upload a better one or approve it.
      - alert: KvtlsRotationStale
        expr: sum(kvtls_secrets{state="stale"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Some Secrets no longer follow their vault. Run kvtls status -A.
      - alert: KvtlsPinForgotten
        expr: sum(kvtls_secrets{state="pinned"}) > 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: Secrets have been pinned for 24 hours, and do not rotate. Run kvtls certificates -A, and then kvtls resume. A version that was rolled back from stays out.
      - alert: KvtlsCertificateNotServed
        expr: sum(kvtls_probed_hosts{result="different"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A proxy serves another certificate than the Secret's. Run kvtls verify -A.
      - alert: KvtlsProbeUnreachable
        expr: sum(kvtls_probed_hosts{result="unreachable"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The probe cannot shake hands with a proxy. Run kvtls verify -A with its address.
      - alert: KvtlsVaultReadsFailing
        expr: sum by (vault) (increase(kvtls_vault_requests_total{code!="200"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Reads of vault {{ $labels.vault }} keep failing, so renewals do not arrive. Read the operator's log."
      - alert: KvtlsReconcilesFailing
        expr: sum(increase(kvtls_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Reconciles keep failing. Read the operator's log.
      - alert: KvtlsNoLeader
        expr: max by (job) (kvtls_leader) == 0 or absent(kvtls_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No kvtls replica is leading, so certificates are not rotated. Check the pods and their /readyz.
