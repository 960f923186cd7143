# Prometheus alert rules. They assume a scrape job named npuprof.
groups:
  - name: npuprof-devices
    rules:
      - alert: NpuUnhealthy
        expr: npuprof_npu_health_level >= 2
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: NPU {{ $labels.id }} of {{ $labels.instance }} has a major or critical fault; see `npuprof devices`
      - alert: NpuUnreadable
        expr: npuprof_npu_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: NPU {{ $labels.id }} of {{ $labels.instance }} gives no readings; see `npuprof devices`
      - alert: NpuDriverDown
        expr: npuprof_driver_up == 0
        for: 5m # the first start after a boot may take 150 s
        labels: {severity: critical}
        annotations:
          summary: The NPU driver of {{ $labels.instance }} does not answer; see `npuprof status`
      - alert: NpuUncorrectedMemoryErrors
        expr: increase(npuprof_npu_ecc_uncorrected_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: NPU {{ $labels.id }} of {{ $labels.instance }} had a double-bit memory error; drain it
      - alert: NpuThrottled
        expr: npuprof_npu_throttle_mask % 2048 > 0 # bit 11 is a chip that saves power by choice
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: NPU {{ $labels.id }} of {{ $labels.instance }} is held below its rated clock; check cooling and power

  # These can fire only while a window or the flight recorder is on. Set the limits to your targets.
  - name: npuprof-serving
    rules:
      - alert: SlowFirstTokens
        expr: histogram_quantile(0.99, rate(npuprof_time_to_first_token_seconds_bucket[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: TTFT p99 of {{ $labels.model }} on {{ $labels.instance }} is over 5 s; see `npuprof diagnose`
      - alert: SlowTokens
        expr: histogram_quantile(0.99, rate(npuprof_inter_token_latency_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: ITL p99 of {{ $labels.model }} on {{ $labels.instance }} is over 500 ms; see `npuprof diagnose`
      - alert: RequestsFailing
        expr: >-
          sum without (outcome) (rate(npuprof_requests_total{outcome="failed"}[5m]))
          / sum without (outcome) (rate(npuprof_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5 % of the requests to {{ $labels.model }} on {{ $labels.instance }} fail
      - alert: KvCacheExhausted
        expr: rate(npuprof_preemptions_total[5m]) > 0 and npuprof_kv_cache_usage_ratio > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The KV cache of {{ $labels.model }} on {{ $labels.instance }} is full, and requests are preempted

  - name: npuprof-daemon
    rules:
      - alert: NpuprofDown
        expr: up{job="npuprof"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: npuprofd on {{ $labels.instance }} cannot be scraped
      - alert: NpuprofDroppingEvents
        expr: >-
          sum without (cause) (increase(npuprof_events_dropped_total[15m])) > 0
          or increase(npuprof_recorder_events_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: npuprofd on {{ $labels.instance }} lost events; see the session's receipt
      - alert: NpuprofSamplerRestarting
        expr: increase(npuprof_sampler_restarts_total[30m]) > 5 and npuprof_driver_up == 1
        labels: {severity: warning}
        annotations:
          summary: The NPU driver of {{ $labels.instance }} keeps hanging or crashing; see `npuprof devices`
      - alert: NpuprofDiskLow
        expr: npuprof_disk_free_bytes < 2 * npuprof_disk_min_free_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: npuprofd on {{ $labels.instance }} will soon refuse to record; free some disk space
      - alert: NpuprofSessionsNearlyFull
        expr: npuprof_disk_kept_bytes >= 0.75 * npuprof_disk_max_kept_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: npuprofd on {{ $labels.instance }} will soon refuse to record; see `npuprof status`
