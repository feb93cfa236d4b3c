# Prometheus alert rules for `streampca monitor --metrics FILE`. List this file under `rule_files`.
groups:
  - name: streampca
    rules:
      - alert: PlantAlarm
        expr: streampca_alarm == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.asset }} has just left normal operation"
      - alert: PlantDrift
        expr: streampca_drift == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.asset }} has been away from its baseline for an hour"
      - alert: SensorOrFeedFault
        expr: streampca_open_events{kind=~"stuck|lost|silence|skipping"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.asset }} has an open event of kind {{ $labels.kind }}"
      # This also fires when the monitor has stopped, since its last file stays.
      - alert: NoNewRows
        expr: changes(streampca_rows_read_total[30m]) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "No row of {{ $labels.asset }} has been read for an hour"
