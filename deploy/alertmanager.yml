# Merge this into your Alertmanager configuration: one route and one receiver for each pgmedic.
# Each credentials_file is a copy of that host's /etc/pgmedic/webhook-token, which cannot read incidents or approve fixes.
route:
  receiver: people
  routes:
    - receiver: pgmedic-db1
      matchers: ['instance=~"db1(:[0-9]+)?"', 'alertname!~"Pgmedic.*"']
      group_by: [instance]
      # A short wait lets pgmedic look while the problem is still happening.
      group_wait: 1s
      group_interval: 10s
      continue: true
    - receiver: pgmedic-db2
      matchers: ['instance=~"db2(:[0-9]+)?"', 'alertname!~"Pgmedic.*"']
      group_by: [instance]
      group_wait: 1s
      group_interval: 10s
      continue: true
    # An alert that matched a route above no longer falls back to the top one, so this must be last.
    - receiver: people

receivers:
  - name: people
  - name: pgmedic-db1
    webhook_configs:
      - url: http://db1:9876/webhook
        max_alerts: 1000
        http_config:
          authorization: { credentials_file: /etc/alertmanager/pgmedic-db1-token }
  - name: pgmedic-db2
    webhook_configs:
      - url: http://db2:9876/webhook
        max_alerts: 1000
        http_config:
          authorization: { credentials_file: /etc/alertmanager/pgmedic-db2-token }
