# Prometheus alert rules. Name this file in rule_files, and scrape daemon.status_listen as the job "cuzk".
#
# The second half of each rule for PoSt sees what a new daemon has counted before its first scrape, such
# as the jobs that its predecessor died with. A daemon reports only the keys that it is meant to have.
groups:
  - name: cuzk
    rules:
      - alert: CuzkPoStFailed
        expr: |
          increase(cuzk_proofs_failed{proof_kind=~"window_post|winning_post"}[15m]) > 0
          or (cuzk_proofs_failed{proof_kind=~"window_post|winning_post"} > 0 and on (instance) cuzk_uptime_seconds < 900)
        labels: { severity: critical }
        annotations:
          summary: "A {{ $labels.proof_kind }} failed on {{ $labels.instance }}; `cuzk jobs --failed` says why"
      - alert: CuzkPoStRefused
        expr: |
          increase(cuzk_proofs_refused_total{proof_kind=~"window_post|winning_post"}[15m]) > 0
          or (cuzk_proofs_refused_total{proof_kind=~"window_post|winning_post"} > 0 and on (instance) cuzk_uptime_seconds < 900)
        labels: { severity: critical }
        annotations:
          summary: "A {{ $labels.proof_kind }} was refused on {{ $labels.instance }}; `cuzk jobs --failed` says why"
      - alert: CuzkPoStLate
        expr: |
          increase(cuzk_proofs_late_total{proof_kind=~"window_post|winning_post"}[15m]) > 0
          or (cuzk_proofs_late_total{proof_kind=~"window_post|winning_post"} > 0 and on (instance) cuzk_uptime_seconds < 900)
        labels: { severity: critical }
        annotations:
          summary: "A {{ $labels.proof_kind }} missed its deadline on {{ $labels.instance }}; see `cuzk jobs --failed`"
      - alert: CuzkPoStWouldFail
        expr: cuzk_post_problems > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The next PoSt would fail on {{ $labels.instance }}; /ready says why"
      - alert: CuzkSealingFailed
        expr: |
          increase(cuzk_proofs_failed{proof_kind=~"porep_c2|snap_update"}[1h]) > 0
          or increase(cuzk_proofs_refused_total{proof_kind=~"porep_c2|snap_update"}[1h]) > 0
          or increase(cuzk_proofs_late_total{proof_kind=~"porep_c2|snap_update"}[1h]) > 0
          or (cuzk_proofs_failed{proof_kind=~"porep_c2|snap_update"} > 0 and on (instance) cuzk_uptime_seconds < 900)
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.proof_kind }} got no proof on {{ $labels.instance }}; `cuzk jobs --failed` says why"
      - alert: CuzkDerivationFailed
        expr: cuzk_key_derivation{state="failed"} == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot derive the key of {{ $labels.circuit }}; `cuzk status` says why"
      - alert: CuzkPoStKeyMissing
        expr: cuzk_key_missing{circuit=~"wpost-.*|winning-.*"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no key for {{ $labels.circuit }}; `cuzk params fetch` gets it"
      - alert: CuzkSealingKeyMissing
        expr: cuzk_key_missing{circuit=~"porep-.*|snap-.*"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has no key for {{ $labels.circuit }}; `cuzk params fetch` gets it"
      - alert: CuzkKeyUnusable
        expr: cuzk_key_unusable == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot load the key of {{ $labels.circuit }}; `cuzk status` says why"
      - alert: CuzkKeyFilesStalled
        expr: cuzk_key_files_stalled == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The file system of the {{ $labels.circuit }} key on {{ $labels.instance }} does not answer"
      - alert: CuzkDeviceOutOfService
        expr: cuzk_device_in_service == 0
        labels: { severity: critical }
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} failed its self-test; see `cuzk status`"
      - alert: CuzkDeviceSkipped
        expr: cuzk_skipped_devices > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use one of its GPUs; see `cuzk status`"
      - alert: CuzkQueueGrowing
        # Curio limits how many calls wait, so a backlog shows in their age. It gives up after 30 minutes.
        expr: cuzk_oldest_job_seconds > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Jobs come faster than {{ $labels.instance }} proves them"
      - alert: CuzkDown
        expr: up{job="cuzk"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
