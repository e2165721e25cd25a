# promtool test rules cycles.test.yaml. Each certificate starts at time 0, and there is a sample every hour.
rule_files: [alerts.yaml]
evaluation_interval: 1h
tests:
  - name: 6 days, with no alert if it is renewed at 80%, and all three if it is not
    interval: 1h
    input_series:
      - {series: 'kvtls_certificate_not_before_timestamp_seconds{vault="shop", certificate="renewed"}', values: 0x115 414000x29}
      - {series: 'kvtls_certificate_expiration_timestamp_seconds{vault="shop", certificate="renewed"}', values: 518400x115 932400x29}
      - {series: 'kvtls_certificate_not_before_timestamp_seconds{vault="shop", certificate="forgotten"}', values: 0x144}
      - {series: 'kvtls_certificate_expiration_timestamp_seconds{vault="shop", certificate="forgotten"}', values: 518400x144}
    promql_expr_test:
      - expr: count by (certificate) (max_over_time(ALERTS{alertstate="firing", vault="shop"}[6d]))
        eval_time: 143h
        exp_samples: [{labels: '{certificate="forgotten"}', value: 3}]
  - name: 47 days, with no alert if it is renewed at 80%, and all three if it is not
    interval: 1h
    input_series:
      - {series: 'kvtls_certificate_not_before_timestamp_seconds{vault="shop", certificate="renewed"}', values: 0x902 3247200x226}
      - {series: 'kvtls_certificate_expiration_timestamp_seconds{vault="shop", certificate="renewed"}', values: 4060800x902 7308000x226}
      - {series: 'kvtls_certificate_not_before_timestamp_seconds{vault="shop", certificate="forgotten"}', values: 0x1128}
      - {series: 'kvtls_certificate_expiration_timestamp_seconds{vault="shop", certificate="forgotten"}', values: 4060800x1128}
    promql_expr_test:
      - expr: count by (certificate) (max_over_time(ALERTS{alertstate="firing", vault="shop"}[47d]))
        eval_time: 1127h
        exp_samples: [{labels: '{certificate="forgotten"}', value: 3}]
  - name: 398 days, with no alert if it is renewed at 80%, and all three if it is not
    interval: 1h
    input_series:
      - {series: 'kvtls_certificate_not_before_timestamp_seconds{vault="shop", certificate="renewed"}', values: 0x7641 27507600x1911}
      - {series: 'kvtls_certificate_expiration_timestamp_seconds{vault="shop", certificate="renewed"}', values: 34387200x7641 61894800x1911}
      - {series: 'kvtls_certificate_not_before_timestamp_seconds{vault="shop", certificate="forgotten"}', values: 0x9552}
      - {series: 'kvtls_certificate_expiration_timestamp_seconds{vault="shop", certificate="forgotten"}', values: 34387200x9552}
    promql_expr_test:
      - expr: count by (certificate) (max_over_time(ALERTS{alertstate="firing", vault="shop"}[398d]))
        eval_time: 9551h
        exp_samples: [{labels: '{certificate="forgotten"}', value: 3}]
