groups:
  - name: hangar
    rules:
      - alert: HangarServerDown
        expr: absent(up{INSTALL, container="server"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No server of Hangar's answers."
      - alert: HangarGatewayDown
        expr: absent(up{INSTALL, container="gateway"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No gateway of Hangar's answers."
      - alert: HangarHasNoLeader
        expr: >-
          absent(hangar_sandboxes{INSTALL})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No operator leads, or it cannot reach Postgres, so no sandbox starts."
      - alert: HangarRequestsFail
        expr: >-
          sum by (container) (rate(hangar_http_request_seconds_count{INSTALL, status=~"5..", route!="proxy"}[10m]))
          / sum by (container) (rate(hangar_http_request_seconds_count{INSTALL}[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the {{ $labels.container }}'s requests fail. Check Postgres, the forge and the model API."
      - alert: HangarReconcilesFail
        expr: >-
          sum by (kind) (rate(hangar_reconciles_total{INSTALL, result="error"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The operator keeps failing on a {{ $labels.kind }}. Its log says why."
      - alert: HangarDispatchesFail
        expr: >-
          max(hangar_recent_dispatches{INSTALL, phase="Failed"})
          > max(hangar_recent_dispatches{INSTALL, phase="Succeeded"}) + 4
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Most dispatches fail. kubectl get dispatches shows their reasons."
      - alert: HangarWorkWaits
        expr: >-
          max(hangar_oldest_seconds{INSTALL, kind="wait"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Work has waited 15 minutes for a sandbox. Raise sandbox.limits."
      - alert: HangarPushUnsettled
        expr: >-
          max(hangar_oldest_seconds{INSTALL, kind="push"}) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A push has had no outcome for an hour, which blocks its branch. Check the forge."
      - alert: HangarSecretRefused
        expr: >-
          sum(increase(hangar_refusals_total{INSTALL, guard="Secret"}[15m])) > 0
        for: 0m
        labels: {severity: info}
        annotations:
          summary: "A push held what looks like a secret. See push.rejected in the audit log."
      - alert: HangarBudgetSpent
        expr: >-
          sum(increase(hangar_refusals_total{INSTALL, guard="Budget"}[15m])) > 0
        for: 0m
        labels: {severity: info}
        annotations:
          summary: "A budget has stopped work. See budget.refused in the audit log."
