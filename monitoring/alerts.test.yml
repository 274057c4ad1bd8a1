# promtool test rules monitoring/alerts.test.yml
# Each case has one series that must fire, and one just like it that must not.
rule_files: [alerts.yml]
tests:
  - name: centre down
    interval: 1m
    input_series:
      - {series: 'up{job="sensed",instance="dead"}', values: 1 1 0x5}
      - {series: 'up{job="sensed",instance="restarted"}', values: 1 1 1 1 0 1 1}
    alert_rule_test:
      - eval_time: 5m
        alertname: SensedCentreDown
        exp_alerts:
          - exp_labels: {severity: critical, job: sensed, instance: dead}
            exp_annotations: {summary: The centre at dead does not answer. Read the log of sensed fusion.}

  - name: receiver gone
    interval: 1m
    input_series:
      - {series: 'up{instance="a"}', values: 1x10}
      - {series: 'sensed_receiver_present{instance="a",receiver="roof"}', values: 1 1 0x8}
      - {series: 'sensed_receiver_present{instance="a",receiver="forgotten"}', values: 1 1 stale}
      - {series: 'sensed_receiver_present{instance="a",receiver="replugged"}', values: 1 1 1 1 1 0 1x4}
      - {series: 'up{instance="down"}', values: 1 1 0x8}
      - {series: 'sensed_receiver_present{instance="down",receiver="unheard"}', values: 1 1 stale}
    alert_rule_test:
      - eval_time: 5m
        alertname: SensedReceiverGone
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, receiver: roof}
            exp_annotations: {summary: "Receiver roof sends nothing. Check its power, USB plug and network."}
          - exp_labels: {severity: critical, instance: a, receiver: forgotten}
            exp_annotations: {summary: "Receiver forgotten sends nothing. Check its power, USB plug and network."}

  - name: drops and overload
    interval: 1m
    input_series:
      - {series: 'sensed_frames_sent_total{receiver="roof"}', values: 0+1000x20}
      - {series: 'sensed_frames_used_total{receiver="roof"}', values: 0+950x20}
      - {series: 'sensed_frames_dropped_total{receiver="roof",cause="late"}', values: 0+45x20}
      - {series: 'sensed_frames_dropped_total{receiver="roof",cause="link"}', values: 0+5x20}
      - {series: 'sensed_frames_overloaded_total{receiver="roof"}', values: 0+95x20}
      - {series: 'sensed_frames_sent_total{receiver="shed"}', values: 0+1000x20}
      - {series: 'sensed_frames_used_total{receiver="shed"}', values: 0+995x20}
      - {series: 'sensed_frames_dropped_total{receiver="shed",cause="late"}', values: 0+5x20}
      - {series: 'sensed_frames_overloaded_total{receiver="shed"}', values: 0+5x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: SensedFramesDropped
        exp_alerts:
          - exp_labels: {severity: warning, receiver: roof}
            exp_annotations: {summary: "5% of roof's frames are dropped. Check the link and the load."}
      - eval_time: 20m
        alertname: SensedOverload
        exp_alerts:
          - exp_labels: {severity: warning, receiver: roof}
            exp_annotations: {summary: Receiver roof clips 10% of the time. Lower its gain.}

  - name: floor step
    interval: 1m
    input_series:
      - {series: 'sensed_receiver_floor_dbfs{receiver="roof",channel_hz="868100000"}', values: -40x60 -34x60}
      - {series: 'sensed_receiver_floor_dbfs{receiver="drifting",channel_hz="868100000"}', values: -40+0.05x120}
    alert_rule_test:
      - eval_time: 70m
        alertname: SensedFloorStep
        exp_alerts:
          - exp_labels: {severity: warning, receiver: roof, channel_hz: "868100000"}
            exp_annotations:
              summary: The floor of 868100000 Hz at roof moved by 6 dB. Look for new noise, or a loose antenna.
      - {eval_time: 110m, alertname: SensedFloorStep}

  - name: saturation is a share of observed time, and leakage is no part of it
    interval: 1m
    input_series:
      - {series: 'sensed_channel_seconds_total{channel_hz="868100000",state="occupied"}', values: 0+16x30}
      - {series: 'sensed_channel_seconds_total{channel_hz="868100000",state="vacant"}', values: 0+4x30}
      - {series: 'sensed_channel_seconds_total{channel_hz="868100000",state="unknown"}', values: 0+40x30}
      - {series: 'sensed_channel_seconds_total{channel_hz="868300000",state="occupied"}', values: 0+10x30}
      - {series: 'sensed_channel_seconds_total{channel_hz="868300000",state="leakage"}', values: 0+50x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: SensedChannelSaturated
        exp_alerts:
          - exp_labels: {severity: warning, channel_hz: "868100000"}
            exp_annotations:
              summary: 868100000 Hz is occupied 80% of the time. Look for a stuck transmitter or a jammer.

  - name: output losing
    interval: 1m
    input_series:
      - {series: 'sensed_output_lost_records_total{output="history"}', values: 0+3x20}
      - {series: 'sensed_output_lost_records_total{output="mqtt"}', values: 0x15 7x5}
    alert_rule_test:
      - eval_time: 20m
        alertname: SensedOutputLosing
        exp_alerts:
          - exp_labels: {severity: warning, output: history}
            exp_annotations: {summary: "The history output keeps losing records. Check its disk, broker or reader."}
