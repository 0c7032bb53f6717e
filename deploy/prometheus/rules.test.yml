# promtool test rules rules.test.yml
# Each alert is first quiet and then fires, for one series and not for its look-alike.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - series: 'stream_app_budget_starved{model="bad"}'
        values: 1x60
      - series: 'stream_app_budget_starved{model="fine"}'
        values: 0x60
    alert_rule_test:
      - {alertname: StreamAppBudgetStarved, eval_time: 10m, exp_alerts: []}
      - alertname: StreamAppBudgetStarved
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations:
              summary: bad bids too little to find anything.
              runbook: docs/monitoring.md#streamappbudgetstarved

  - interval: 1m
    input_series:
      - series: 'stream_app_candidates_total{model="bad", status="accepted"}'
        values: 0x1500 0+2x60
      - series: 'stream_app_candidates_total{model="always-busy", status="accepted"}'
        values: 0+2x1561
    alert_rule_test:
      - {alertname: StreamAppDiscoverySurge, eval_time: 1490m, exp_alerts: []}
      - alertname: StreamAppDiscoverySurge
        eval_time: 1530m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations:
              summary: bad accepts far more features than usual.
              runbook: docs/monitoring.md#streamappdiscoverysurge

  - interval: 1m
    input_series:
      - series: 'stream_app_drifting{model="bad"}'
        values: 0x10 1x10
      - series: 'stream_app_drifting{model="fine"}'
        values: 0x21
    alert_rule_test:
      - {alertname: StreamAppDrift, eval_time: 5m, exp_alerts: []}
      - alertname: StreamAppDrift
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations:
              summary: bad has a lasting rise in its prediction error.
              runbook: docs/monitoring.md#streamappdrift

  - interval: 1m
    input_series:
      - series: 'stream_app_feature_coverage_min{model="bad"}'
        values: 1x10 1-0.02x40
      - series: 'stream_app_feature_coverage_min{model="always-sparse"}'
        values: 0.1x51
    alert_rule_test:
      - {alertname: StreamAppFeatureGoingMissing, eval_time: 15m, exp_alerts: []}
      - alertname: StreamAppFeatureGoingMissing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations:
              summary: New rows of bad lack a selected feature.
              runbook: docs/monitoring.md#streamappfeaturegoingmissing

  - interval: 1m
    input_series:
      - series: 'stream_app_dead_letters_total{reason="not_json"}'
        values: 0x10 1x10
      - series: 'stream_app_dead_letters_total{reason="too_large"}'
        values: 7x21
    alert_rule_test:
      - {alertname: StreamAppDeadLetters, eval_time: 5m, exp_alerts: []}
      - alertname: StreamAppDeadLetters
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, reason: not_json}
            exp_annotations:
              summary: Input is being refused as not_json.
              runbook: docs/monitoring.md#streamappdeadletters

  - interval: 1m
    input_series:
      - series: 'stream_app_lag_messages{topic="bad", partition="0"}'
        values: 0+500x40
      - series: 'stream_app_lag_messages{topic="catching-up", partition="0"}'
        values: 90000-500x40
    alert_rule_test:
      - {alertname: StreamAppLagGrowing, eval_time: 10m, exp_alerts: []}
      - alertname: StreamAppLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, topic: bad}
            exp_annotations:
              summary: The workers fall behind on bad.
              runbook: docs/monitoring.md#streamapplaggrowing

  - interval: 1m
    input_series:
      - series: 'stream_app_outages_total{server="redis"}'
        values: 0+10x20
      - series: 'stream_app_outages_total{server="kafka"}'
        values: 0 0 3x18
      - series: 'stream_app_outages_total{server="registry"}'
        values: 0+10x20
    alert_rule_test:
      - {alertname: StreamAppCommitsFailing, eval_time: 3m, exp_alerts: []}
      - alertname: StreamAppCommitsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, server: redis}
            exp_annotations:
              summary: Work is paused, because redis keeps failing.
              runbook: docs/monitoring.md#streamappcommitsfailing

  - interval: 1m
    input_series:
      - series: 'stream_app_loop_age_seconds{instance="bad"}'
        values: 0+60x20
      - series: 'stream_app_loop_age_seconds{instance="fine"}'
        values: 0.2x20
      - series: 'stream_app_ready{instance="fine"}'
        values: 1 0 1x18
      - series: 'up{job="stream-app", instance="fine"}'
        values: 1x20
    alert_rule_test:
      - {alertname: StreamAppWorkerStalled, eval_time: 5m, exp_alerts: []}
      - alertname: StreamAppWorkerStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: The worker bad is down, stuck or not ready.
              runbook: docs/monitoring.md#streamappworkerstalled

  - interval: 1m
    input_series:
      - series: 'stream_app_model_halted{model="bad"}'
        values: 0x10 1x10
      - series: 'stream_app_model_halted{model="fine"}'
        values: 0x21
    alert_rule_test:
      - {alertname: StreamAppModelHalted, eval_time: 5m, exp_alerts: []}
      - alertname: StreamAppModelHalted
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, model: bad}
            exp_annotations:
              summary: bad is halted, and needs an operator.
              runbook: docs/monitoring.md#streamappmodelhalted

  - interval: 1m
    input_series:
      - series: 'stream_app_snapshot_age_seconds{partition="1"}'
        values: 0+60x90
      - series: 'stream_app_snapshot_age_seconds{partition="0"}'
        values: 200x90
    alert_rule_test:
      - {alertname: StreamAppSnapshotOld, eval_time: 60m, exp_alerts: []}
      - alertname: StreamAppSnapshotOld
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, partition: "1"}
            exp_annotations:
              summary: Journal partition 1 has had no snapshot for an hour.
              runbook: docs/monitoring.md#streamappsnapshotold

  - interval: 1m
    input_series:
      - series: 'stream_app_damage_total{instance="bad"}'
        values: 0x10 1x10
      - series: 'stream_app_damage_total{instance="fine"}'
        values: 0x21
    alert_rule_test:
      - {alertname: StreamAppStateDamaged, eval_time: 5m, exp_alerts: []}
      - alertname: StreamAppStateDamaged
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The worker bad found damaged state in Redis.
              runbook: docs/monitoring.md#streamappstatedamaged

  # Both counters are born at 1, on a worker that started at 70m. An old worker's are no news.
  - interval: 1m
    input_series:
      - series: 'stream_app_dead_letters_total{instance="new", reason="expired"}'
        values: _x70 1x80
      - series: 'stream_app_damage_total{instance="new"}'
        values: _x70 1x80
      - series: 'process_start_time_seconds{instance="new"}'
        values: _x70 4200x80
      - series: 'stream_app_dead_letters_total{instance="old", reason="not_json"}'
        values: _x70 5x80
      - series: 'stream_app_damage_total{instance="old"}'
        values: _x70 5x80
      - series: 'process_start_time_seconds{instance="old"}'
        values: _x70 0x80
    alert_rule_test:
      - alertname: StreamAppDeadLetters
        eval_time: 72m
        exp_alerts:
          - exp_labels: {severity: warning, reason: expired}
            exp_annotations:
              summary: Input is being refused as expired.
              runbook: docs/monitoring.md#streamappdeadletters
      - {alertname: StreamAppDeadLetters, eval_time: 85m, exp_alerts: []}
      - alertname: StreamAppStateDamaged
        eval_time: 72m
        exp_alerts:
          - exp_labels: {severity: warning, instance: new}
            exp_annotations:
              summary: The worker new found damaged state in Redis.
              runbook: docs/monitoring.md#streamappstatedamaged
      - {alertname: StreamAppStateDamaged, eval_time: 140m, exp_alerts: []}

  - interval: 1m
    input_series:
      - series: 'stream_app_commit_stuck_seconds{topic="journal", partition="1"}'
        values: 0+60x10
      - series: 'stream_app_commit_stuck_seconds{topic="journal", partition="0"}'
        values: 0 30 0 30 0x6
    alert_rule_test:
      - {alertname: StreamAppCommitsStuck, eval_time: 1m, exp_alerts: []}
      - alertname: StreamAppCommitsStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, topic: journal, partition: "1"}
            exp_annotations:
              summary: journal[1] has work that it cannot commit.
              runbook: docs/monitoring.md#streamappcommitsstuck

  - interval: 1m
    input_series:
      - series: 'stream_app_offsets_stuck_seconds{instance="bad"}'
        values: 0+60x10
      - series: 'stream_app_offsets_stuck_seconds{instance="rebalancing"}'
        values: 20x10
    alert_rule_test:
      - {alertname: StreamAppOffsetsStuck, eval_time: 4m, exp_alerts: []}
      - alertname: StreamAppOffsetsStuck
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The worker bad cannot commit its offsets to the group.
              runbook: docs/monitoring.md#streamappoffsetsstuck

  - interval: 1m
    input_series:
      - series: 'stream_app_topic_unreadable{topic="bad", cause="no_read"}'
        values: 1x10
      - series: 'stream_app_topic_unreadable{topic="fine"}'
        values: 0x10
      - series: 'stream_app_topic_unreadable{topic="electing", cause="no_leader"}'
        values: _x4 1 stale
    alert_rule_test:
      - {alertname: StreamAppTopicUnreadable, eval_time: 1m, exp_alerts: []}
      - alertname: StreamAppTopicUnreadable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, topic: bad, cause: no_read}
            exp_annotations:
              summary: The topic bad cannot be read (no_read).
              runbook: docs/monitoring.md#streamapptopicunreadable

  - interval: 1m
    input_series:
      - series: 'stream_app_webhook_wait_seconds{webhook="dead", instance="a"}'
        values: 0+60x20
      - series: 'stream_app_webhook_wait_seconds{webhook="dead", instance="b"}'
        values: 0x20
      - series: 'stream_app_webhook_wait_seconds{webhook="catching_up", instance="a"}'
        values: 0x15 86400 86460 0x2
    alert_rule_test:
      - {alertname: StreamAppWebhookStuck, eval_time: 14m, exp_alerts: []}
      - alertname: StreamAppWebhookStuck
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, webhook: dead}
            exp_annotations:
              summary: The webhook dead does not get its retrain triggers.
              runbook: docs/monitoring.md#streamappwebhookstuck

  - interval: 10m
    input_series:
      - series: 'stream_app_webhook_lost_total{webhook="at_start", job="j", instance="a"}'
        values: 2x20
      - series: 'stream_app_webhook_lost_total{webhook="later", job="j", instance="a"}'
        values: 0x12 1x7
      - series: 'process_start_time_seconds{job="j", instance="a"}'
        values: 0x20
    alert_rule_test:
      - alertname: StreamAppWebhookLost
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, webhook: at_start}
            exp_annotations:
              summary: Retrain triggers left Kafka before the webhook at_start got them.
              runbook: docs/monitoring.md#streamappwebhooklost
      - {alertname: StreamAppWebhookLost, eval_time: 100m, exp_alerts: []}
      - alertname: StreamAppWebhookLost
        eval_time: 140m
        exp_alerts:
          - exp_labels: {severity: critical, webhook: later}
            exp_annotations:
              summary: Retrain triggers left Kafka before the webhook later got them.
              runbook: docs/monitoring.md#streamappwebhooklost
