# For `promtool test rules`. In each case the instance "bad" must raise the alert, and no other.
rule_files: [../../../etc/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'npuprof_npu_health_level{instance="bad"}', values: 2+0x20}
      - {series: 'npuprof_npu_health_level{instance="minor"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="NpuUnhealthy", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'npuprof_npu_up{instance="bad"}', values: 0+0x20}
      - {series: 'npuprof_npu_up{instance="brief"}', values: 1 1 1 1 0 0}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="NpuUnreadable", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'npuprof_driver_up{instance="bad"}', values: 0+0x20}
      - {series: 'npuprof_driver_up{instance="booting"}', values: _ _ _ 0 0 0 0}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="NpuDriverDown", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'npuprof_npu_ecc_uncorrected_total{instance="bad"}', values: 0 0 1 1}
      - {series: 'npuprof_npu_ecc_uncorrected_total{instance="old"}', values: 3+0x20}
      - {series: 'npuprof_npu_ecc_uncorrected_total{instance="reset"}', values: 3 3 0 0}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="NpuUncorrectedMemoryErrors", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'npuprof_npu_throttle_mask{instance="bad"}', values: 2052+0x20}
      - {series: 'npuprof_npu_throttle_mask{instance="saving"}', values: 2048+0x20}
      - {series: 'npuprof_npu_throttle_mask{instance="free"}', values: 0+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="NpuThrottled", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'npuprof_time_to_first_token_seconds_bucket{instance="bad", le="5"}', values: 0+980x20}
      - {series: 'npuprof_time_to_first_token_seconds_bucket{instance="bad", le="10"}', values: 0+1000x20}
      - {series: 'npuprof_time_to_first_token_seconds_bucket{instance="bad", le="+Inf"}', values: 0+1000x20}
      - {series: 'npuprof_time_to_first_token_seconds_bucket{instance="good", le="5"}', values: 0+995x20}
      - {series: 'npuprof_time_to_first_token_seconds_bucket{instance="good", le="10"}', values: 0+1000x20}
      - {series: 'npuprof_time_to_first_token_seconds_bucket{instance="good", le="+Inf"}', values: 0+1000x20}
      - {series: 'npuprof_time_to_first_token_seconds_bucket{instance="unobserved", le="5"}', values: 0+0x20}
      - {series: 'npuprof_time_to_first_token_seconds_bucket{instance="unobserved", le="10"}', values: 0+0x20}
      - {series: 'npuprof_time_to_first_token_seconds_bucket{instance="unobserved", le="+Inf"}', values: 0+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="SlowFirstTokens", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'npuprof_inter_token_latency_seconds_bucket{instance="bad", le="0.5"}', values: 0+980x20}
      - {series: 'npuprof_inter_token_latency_seconds_bucket{instance="bad", le="0.75"}', values: 0+1000x20}
      - {series: 'npuprof_inter_token_latency_seconds_bucket{instance="bad", le="+Inf"}', values: 0+1000x20}
      - {series: 'npuprof_inter_token_latency_seconds_bucket{instance="good", le="0.5"}', values: 0+995x20}
      - {series: 'npuprof_inter_token_latency_seconds_bucket{instance="good", le="0.75"}', values: 0+1000x20}
      - {series: 'npuprof_inter_token_latency_seconds_bucket{instance="good", le="+Inf"}', values: 0+1000x20}
      - {series: 'npuprof_inter_token_latency_seconds_bucket{instance="unobserved", le="0.5"}', values: 0+0x20}
      - {series: 'npuprof_inter_token_latency_seconds_bucket{instance="unobserved", le="0.75"}', values: 0+0x20}
      - {series: 'npuprof_inter_token_latency_seconds_bucket{instance="unobserved", le="+Inf"}', values: 0+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="SlowTokens", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'npuprof_requests_total{instance="bad", outcome="failed"}', values: 0+6x20}
      - {series: 'npuprof_requests_total{instance="bad", outcome="finished"}', values: 0+94x20}
      - {series: 'npuprof_requests_total{instance="good", outcome="failed"}', values: 0+4x20}
      - {series: 'npuprof_requests_total{instance="good", outcome="finished"}', values: 0+96x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="RequestsFailing", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'npuprof_preemptions_total{instance="bad"}', values: 0+1x20}
      - {series: 'npuprof_kv_cache_usage_ratio{instance="bad"}', values: 0.99+0x20}
      - {series: 'npuprof_preemptions_total{instance="full"}', values: 7+0x20}
      - {series: 'npuprof_kv_cache_usage_ratio{instance="full"}', values: 0.99+0x20}
      - {series: 'npuprof_preemptions_total{instance="roomy"}', values: 0+1x20}
      - {series: 'npuprof_kv_cache_usage_ratio{instance="roomy"}', values: 0.5+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="KvCacheExhausted", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'up{instance="bad", job="npuprof"}', values: 0+0x20}
      - {series: 'up{instance="other", job="node"}', values: 0+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="NpuprofDown", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'npuprof_events_dropped_total{instance="bad", cause="backlog"}', values: 0 0 9 9}
      - {series: 'npuprof_events_dropped_total{instance="old", cause="backlog"}', values: 9+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="NpuprofDroppingEvents", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'npuprof_recorder_events_dropped_total{instance="bad"}', values: 0 0 9 9}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="NpuprofDroppingEvents", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'npuprof_sampler_restarts_total{instance="bad"}', values: 0+1x20}
      - {series: 'npuprof_driver_up{instance="bad"}', values: 1+0x20}
      - {series: 'npuprof_sampler_restarts_total{instance="once"}', values: 0 1+0x20}
      - {series: 'npuprof_driver_up{instance="once"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="NpuprofSamplerRestarting", instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'npuprof_disk_free_bytes{instance="bad"}', values: 199+0x20}
      - {series: 'npuprof_disk_min_free_bytes{instance="bad"}', values: 100+0x20}
      - {series: 'npuprof_disk_free_bytes{instance="good"}', values: 201+0x20}
      - {series: 'npuprof_disk_min_free_bytes{instance="good"}', values: 100+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{alertname="NpuprofDiskLow", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'npuprof_disk_kept_bytes{instance="bad"}', values: 75+0x20}
      - {series: 'npuprof_disk_max_kept_bytes{instance="bad"}', values: 100+0x20}
      - {series: 'npuprof_disk_kept_bytes{instance="good"}', values: 74+0x20}
      - {series: 'npuprof_disk_max_kept_bytes{instance="good"}', values: 100+0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{alertname="NpuprofSessionsNearlyFull", instance="bad"}', value: 1}]
