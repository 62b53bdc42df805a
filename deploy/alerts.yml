groups:
  - name: chordial
    rules:
      - alert: ChordialRangesBlocked
        expr: chordial_blocked_ranges > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: Ranges serve nothing until missing peers return or are forgotten. `chordial check` names them."
      - alert: ChordialFull
        expr: chordial_full == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: Puts are refused for want of room. Delete keys, or add a peer."
      - alert: ChordialDiskSick
        expr: chordial_disk_sick == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: The disk hangs, or is far slower than the others."
      - alert: ChordialTooFewCopies
        expr: chordial_under_replicated_ranges > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: Ranges have been short of a copy for a long time."
      - alert: ChordialPeerSilent
        expr: chordial_silent_peers > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: A neighbour does not answer. Bring it back, or forget it."
      - alert: ChordialRequestsFail
        expr: rate(chordial_failed_requests_total[5m]) + rate(chordial_busy_requests_total[5m]) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: Requests fail. The log says why."
      - alert: ChordialRequestsSlow
        expr: rate(chordial_slow_requests_total[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: Requests take over a second. The log says where the time goes."
      - alert: ChordialCredentialsRefused
        expr: rate(chordial_refused_credentials_total[5m]) + rate(chordial_denied_requests_total[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: Someone keeps using a ticket or a token that is wrong, revoked or short of a right."
