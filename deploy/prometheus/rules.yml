# A model's series move between workers with its partition, so each rule drops `instance`.
groups:
  - name: stream-app.records
    rules:
      - record: model:stream_app_accepted:increase1h
        expr: sum by (model) (increase(stream_app_candidates_total{status="accepted"}[1h]))
      - record: model:stream_app_tests:increase1h
        expr: sum by (model) (increase(stream_app_candidates_total{status=~"accepted|rejected"}[1h]))
      - record: model:stream_app_observations:rate5m
        expr: sum by (model) (rate(stream_app_observations_total[5m]))
      - record: model:stream_app_feature_coverage:min
        expr: min by (model) (stream_app_feature_coverage_min)
      - record: topic:stream_app_lag_messages:sum
        expr: sum by (topic) (stream_app_lag_messages)

  - name: stream-app.alerts
    rules:
      - alert: StreamAppBudgetStarved
        expr: max by (model) (stream_app_budget_starved) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} bids too little to find anything."
          runbook: docs/monitoring.md#streamappbudgetstarved
      - alert: StreamAppDiscoverySurge
        expr: |
          model:stream_app_accepted:increase1h >= 20
            unless model:stream_app_accepted:increase1h
              <= 5 * avg_over_time(model:stream_app_accepted:increase1h[1d] offset 1h)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} accepts far more features than usual."
          runbook: docs/monitoring.md#streamappdiscoverysurge
      - alert: StreamAppDrift
        expr: max by (model) (stream_app_drifting) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has a lasting rise in its prediction error."
          runbook: docs/monitoring.md#streamappdrift
      - alert: StreamAppFeatureGoingMissing
        expr: |
          model:stream_app_feature_coverage:min
            < 0.8 * max_over_time(model:stream_app_feature_coverage:min[6h])
          or max by (model) (stream_app_uncarried_features) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "New rows of {{ $labels.model }} lack a selected feature."
          runbook: docs/monitoring.md#streamappfeaturegoingmissing
      # `increase` cannot see what a worker counted before its first scrape, such as the expired
      # input that it finds as it starts. All that a young worker has counted is recent.
      - alert: StreamAppDeadLetters
        expr: |
          sum by (reason) (increase(stream_app_dead_letters_total[10m])) > 0
          or sum by (reason) (
            stream_app_dead_letters_total
              and on (job, instance) time() - process_start_time_seconds < 600
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Input is being refused as {{ $labels.reason }}."
          runbook: docs/monitoring.md#streamappdeadletters
      - alert: StreamAppLagGrowing
        expr: |
          topic:stream_app_lag_messages:sum > 1000
            and deriv(topic:stream_app_lag_messages:sum[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The workers fall behind on {{ $labels.topic }}."
          runbook: docs/monitoring.md#streamapplaggrowing
      - alert: StreamAppCommitsFailing
        expr: sum by (server) (increase(stream_app_outages_total{server!="registry"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Work is paused, because {{ $labels.server }} keeps failing."
          runbook: docs/monitoring.md#streamappcommitsfailing
      # /healthz restarts such a worker after five minutes, so this must fire before then.
      - alert: StreamAppCommitsStuck
        expr: max by (topic, partition) (stream_app_commit_stuck_seconds) > 120
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }}[{{ $labels.partition }}] has work that it cannot commit."
          runbook: docs/monitoring.md#streamappcommitsstuck
      - alert: StreamAppOffsetsStuck
        expr: max by (instance) (stream_app_offsets_stuck_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.instance }} cannot commit its offsets to the group."
          runbook: docs/monitoring.md#streamappoffsetsstuck
      - alert: StreamAppTopicUnreadable
        expr: max by (topic, cause) (stream_app_topic_unreadable) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The topic {{ $labels.topic }} cannot be read ({{ $labels.cause }})."
          runbook: docs/monitoring.md#streamapptopicunreadable
      - alert: StreamAppWorkerStalled
        expr: |
          max by (instance) (stream_app_loop_age_seconds) > 120
          or max by (instance) (stream_app_ready) == 0
          or max by (instance) (up{job="stream-app"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The worker {{ $labels.instance }} is down, stuck or not ready."
          runbook: docs/monitoring.md#streamappworkerstalled
      - alert: StreamAppModelHalted
        expr: max by (model) (stream_app_model_halted) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} is halted, and needs an operator."
          runbook: docs/monitoring.md#streamappmodelhalted
      - alert: StreamAppSnapshotOld
        expr: max by (partition) (stream_app_snapshot_age_seconds) > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Journal partition {{ $labels.partition }} has had no snapshot for an hour."
          runbook: docs/monitoring.md#streamappsnapshotold
      - alert: StreamAppStateDamaged
        expr: |
          sum by (instance) (increase(stream_app_damage_total[1h])) > 0
          or sum by (instance) (
            stream_app_damage_total and on (job, instance) time() - process_start_time_seconds < 3600
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.instance }} found damaged state in Redis."
          runbook: docs/monitoring.md#streamappstatedamaged
      - alert: StreamAppWebhookStuck
        expr: max by (webhook) (stream_app_webhook_wait_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The webhook {{ $labels.webhook }} does not get its retrain triggers."
          runbook: docs/monitoring.md#streamappwebhookstuck
      - alert: StreamAppWebhookLost
        expr: |
          sum by (webhook) (increase(stream_app_webhook_lost_total[1h])) > 0
          or sum by (webhook) (
            stream_app_webhook_lost_total
              and on (job, instance) time() - process_start_time_seconds < 3600
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "Retrain triggers left Kafka before the webhook {{ $labels.webhook }} got them."
          runbook: docs/monitoring.md#streamappwebhooklost
