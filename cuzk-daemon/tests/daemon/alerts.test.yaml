# For `promtool test rules`. A test without exp_alerts expects none.
rule_files: [../../../deploy/alerts.yaml]
tests:
  - name: CuzkPoStFailed fires for one PoSt, not for sealing, and then ends
    interval: 1m
    input_series:
      - { series: 'cuzk_proofs_failed{instance="a", proof_kind="winning_post"}', values: 0x20 1x40 }
      - { series: 'cuzk_proofs_failed{instance="a", proof_kind="porep_c2"}', values: 0+1x60 }
      - { series: 'cuzk_uptime_seconds{instance="a"}', values: 0+60x60 }
    alert_rule_test:
      - { eval_time: 19m, alertname: CuzkPoStFailed }
      - eval_time: 22m
        alertname: CuzkPoStFailed
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "a", proof_kind: "winning_post" }
            exp_annotations: { summary: "A winning_post failed on a; `cuzk jobs --failed` says why" }
      - { eval_time: 50m, alertname: CuzkPoStFailed }
  - name: CuzkPoStRefused fires for one PoSt, not for sealing, and then ends
    interval: 1m
    input_series:
      - { series: 'cuzk_proofs_refused_total{instance="a", proof_kind="winning_post"}', values: 0x20 1x40 }
      - { series: 'cuzk_proofs_refused_total{instance="a", proof_kind="porep_c2"}', values: 0+1x60 }
      - { series: 'cuzk_uptime_seconds{instance="a"}', values: 0+60x60 }
    alert_rule_test:
      - { eval_time: 19m, alertname: CuzkPoStRefused }
      - eval_time: 22m
        alertname: CuzkPoStRefused
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "a", proof_kind: "winning_post" }
            exp_annotations: { summary: "A winning_post was refused on a; `cuzk jobs --failed` says why" }
      - { eval_time: 50m, alertname: CuzkPoStRefused }
  - name: CuzkPoStLate fires for one PoSt, not for sealing, and then ends
    interval: 1m
    input_series:
      - { series: 'cuzk_proofs_late_total{instance="a", proof_kind="winning_post"}', values: 0x20 1x40 }
      - { series: 'cuzk_proofs_late_total{instance="a", proof_kind="porep_c2"}', values: 0+1x60 }
      - { series: 'cuzk_uptime_seconds{instance="a"}', values: 0+60x60 }
    alert_rule_test:
      - { eval_time: 19m, alertname: CuzkPoStLate }
      - eval_time: 22m
        alertname: CuzkPoStLate
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "a", proof_kind: "winning_post" }
            exp_annotations: { summary: "A winning_post missed its deadline on a; see `cuzk jobs --failed`" }
      - { eval_time: 50m, alertname: CuzkPoStLate }
  - name: A PoSt that died with the last daemon fires
    interval: 1m
    input_series:
      - { series: 'cuzk_proofs_failed{instance="a", proof_kind="window_post"}', values: 1x30 }
      - { series: 'cuzk_uptime_seconds{instance="a"}', values: 0+60x30 }
    alert_rule_test:
      - eval_time: 1m
        alertname: CuzkPoStFailed
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "a", proof_kind: "window_post" }
            exp_annotations: { summary: "A window_post failed on a; `cuzk jobs --failed` says why" }
      - { eval_time: 25m, alertname: CuzkPoStFailed }
  - name: Keys
    interval: 1m
    input_series:
      - { series: 'cuzk_key_missing{instance="a", circuit="wpost-32g"}', values: 0x4 1x30 }
      - { series: 'cuzk_key_missing{instance="a", circuit="snap-32g"}', values: 0x4 1x30 }
    alert_rule_test:
      - { eval_time: 4m, alertname: CuzkPoStKeyMissing }
      - eval_time: 7m
        alertname: CuzkPoStKeyMissing
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "a", circuit: "wpost-32g" }
            exp_annotations: { summary: "a has no key for wpost-32g; `cuzk params fetch` gets it" }
      - { eval_time: 7m, alertname: CuzkSealingKeyMissing }
      - eval_time: 25m
        alertname: CuzkSealingKeyMissing
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "a", circuit: "snap-32g" }
            exp_annotations: { summary: "a has no key for snap-32g; `cuzk params fetch` gets it" }
  - name: Devices and the daemon
    interval: 1m
    input_series:
      - { series: 'cuzk_device_in_service{instance="a", device="1"}', values: 1x4 0x9 }
      - { series: 'cuzk_skipped_devices{instance="a"}', values: 0x4 1x9 }
      - { series: 'up{instance="a", job="cuzk"}', values: 1x4 0x9 }
    alert_rule_test:
      - { eval_time: 4m, alertname: CuzkDeviceOutOfService }
      - { eval_time: 4m, alertname: CuzkDeviceSkipped }
      - { eval_time: 4m, alertname: CuzkDown }
      - eval_time: 7m
        alertname: CuzkDeviceOutOfService
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "a", device: "1" }
            exp_annotations: { summary: "Device 1 of a failed its self-test; see `cuzk status`" }
      - eval_time: 7m
        alertname: CuzkDeviceSkipped
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "a" }
            exp_annotations: { summary: "a cannot use one of its GPUs; see `cuzk status`" }
      - eval_time: 7m
        alertname: CuzkDown
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "a", job: "cuzk" }
            exp_annotations: { summary: "a does not answer" }
  - name: The backlog of one Curio fires when its jobs wait too long, and not while they move on
    interval: 1m
    input_series:
      - { series: 'cuzk_oldest_job_seconds{instance="a"}', values: 0+30x60 }
      - { series: 'cuzk_oldest_job_seconds{instance="b"}', values: 90x60 }
    alert_rule_test:
      - { eval_time: 20m, alertname: CuzkQueueGrowing }
      - eval_time: 40m
        alertname: CuzkQueueGrowing
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "a" }
            exp_annotations: { summary: "Jobs come faster than a proves them" }
  - name: Sealing that fails fires once for each kind, and so does a derivation
    interval: 1m
    input_series:
      - { series: 'cuzk_proofs_failed{instance="a", proof_kind="snap_update"}', values: 0x20 1x80 }
      - { series: 'cuzk_proofs_late_total{instance="a", proof_kind="snap_update"}', values: 0x20 1x80 }
      - { series: 'cuzk_proofs_failed{instance="a", proof_kind="window_post"}', values: 0+1x100 }
      - { series: 'cuzk_key_derivation{instance="a", circuit="porep-32g", state="deriving"}', values: 1x20 0x80 }
      - { series: 'cuzk_key_derivation{instance="a", circuit="porep-32g", state="failed"}', values: 0x20 1x80 }
    alert_rule_test:
      - { eval_time: 19m, alertname: CuzkSealingFailed }
      - { eval_time: 19m, alertname: CuzkDerivationFailed }
      - eval_time: 22m
        alertname: CuzkSealingFailed
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "a", proof_kind: "snap_update" }
            exp_annotations: { summary: "A snap_update got no proof on a; `cuzk jobs --failed` says why" }
      - eval_time: 22m
        alertname: CuzkDerivationFailed
        exp_alerts:
          - exp_labels: { severity: "warning", instance: "a", circuit: "porep-32g", state: "failed" }
            exp_annotations: { summary: "a cannot derive the key of porep-32g; `cuzk status` says why" }
      - { eval_time: 90m, alertname: CuzkSealingFailed }
  - name: A key that cannot be loaded, or whose disk hangs, fires
    interval: 1m
    input_series:
      - { series: 'cuzk_key_unusable{instance="a",circuit="wpost-32g"}', values: 0x4 1x10 }
      - { series: 'cuzk_key_files_stalled{instance="a",circuit="wpost-32g"}', values: 0x4 1x10 }
    alert_rule_test:
      - { eval_time: 4m, alertname: CuzkKeyUnusable }
      - { eval_time: 4m, alertname: CuzkKeyFilesStalled }
      - eval_time: 7m
        alertname: CuzkKeyUnusable
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "a", circuit: "wpost-32g" }
            exp_annotations: { summary: "a cannot load the key of wpost-32g; `cuzk status` says why" }
      - eval_time: 7m
        alertname: CuzkKeyFilesStalled
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "a", circuit: "wpost-32g" }
            exp_annotations: { summary: "The file system of the wpost-32g key on a does not answer" }
  - name: A PoSt that would fail fires until that is mended
    interval: 1m
    input_series:
      - { series: 'cuzk_post_problems{instance="a"}', values: 0x4 1x4 0x4 }
    alert_rule_test:
      - { eval_time: 4m, alertname: CuzkPoStWouldFail }
      - eval_time: 7m
        alertname: CuzkPoStWouldFail
        exp_alerts:
          - exp_labels: { severity: "critical", instance: "a" }
            exp_annotations: { summary: "The next PoSt would fail on a; /ready says why" }
      - { eval_time: 12m, alertname: CuzkPoStWouldFail }
