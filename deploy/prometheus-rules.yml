groups:
  # Problems with pgmedic that it cannot report itself. Route these to people.
  - name: pgmedic
    rules:
      - alert: PgmedicDown
        expr: up{job="pgmedic"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: pgmedic on {{ $labels.instance }} does not answer, so nothing there is recorded.
      - alert: PgmedicCollectorFailing
        expr: increase(pgmedic_collector_failures_total[15m]) > 0 and on (instance, target) pgmedic_server_up == 1
        for: 30m
        labels: { severity: info }
        annotations:
          summary: The {{ $labels.collector }} collector keeps failing for {{ $labels.target }}. Run daemon doctor there.
      - alert: PgmedicCannotNotify
        expr: pgmedic_notifications{outcome="waiting"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: pgmedic on {{ $labels.instance }} cannot reach {{ $labels.to }}. Run daemon doctor there.
      - alert: PgmedicLeftPaused
        expr: pgmedic_fixes_paused == 1
        for: 1d
        labels: { severity: info }
        annotations:
          summary: Fixes on {{ $labels.instance }} have been paused for a day.

  # Basic rules on postgres_exporter's metrics, if you have none yet. Route these to pgmedic too.
  # Each keeps the instance label, which Alertmanager uses to choose the right pgmedic.
  - name: postgres
    rules:
      - alert: PostgresDown
        expr: pg_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: PostgreSQL on {{ $labels.instance }} does not answer.
      - alert: PostgresConnectionsRunningOut
        expr: sum by (instance) (pg_stat_database_numbackends) / max by (instance) (pg_settings_max_connections) > 0.8
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Over 80% of the connections on {{ $labels.instance }} are in use.
      - alert: PostgresIdleInTransaction
        expr: max by (instance, datname) (pg_stat_activity_max_tx_duration{state="idle in transaction"}) > 600
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A session in {{ $labels.datname }} is idle in a transaction of over ten minutes.
      - alert: PostgresDeadlocks
        expr: sum by (instance, datname) (increase(pg_stat_database_deadlocks[2m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Transactions in {{ $labels.datname }} are deadlocking.
