groups:
  - name: sensed
    rules:
      - alert: SensedCentreDown
        expr: up{job="sensed"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The centre at {{ $labels.instance }} does not answer. Read the log of sensed fusion."

      - alert: SensedReceiverGone
        # A restarted centre has no series for a receiver that never came back, so look at the last day too.
        expr: |
          (max_over_time(sensed_receiver_present[1d]) unless sensed_receiver_present == 1)
            and on (job, instance) up == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Receiver {{ $labels.receiver }} sends nothing. Check its power, USB plug and network."

      - alert: SensedFramesDropped
        expr: |
          sum without (cause) (rate(sensed_frames_dropped_total[5m])) / rate(sensed_frames_sent_total[5m]) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.receiver }}'s frames are dropped. Check the link and the load."

      - alert: SensedOverload
        expr: rate(sensed_frames_overloaded_total[5m]) / rate(sensed_frames_used_total[5m]) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Receiver {{ $labels.receiver }} clips {{ $value | humanizePercentage }} of the time. Lower its gain."

      - alert: SensedFloorStep
        expr: |
          abs(
            quantile_over_time(0.5, sensed_receiver_floor_dbfs[5m])
              - quantile_over_time(0.5, sensed_receiver_floor_dbfs[30m] offset 10m)
          ) > 3
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The floor of {{ $labels.channel_hz }} Hz at {{ $labels.receiver }} moved by {{ $value | humanize }} dB. Look for new noise, or a loose antenna."

      - alert: SensedChannelSaturated
        expr: |
          sum without (state) (rate(sensed_channel_seconds_total{state="occupied"}[15m]))
            / sum without (state) (rate(sensed_channel_seconds_total{state!="unknown"}[15m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.channel_hz }} Hz is occupied {{ $value | humanizePercentage }} of the time. Look for a stuck transmitter or a jammer."

      - alert: SensedOutputLosing
        expr: increase(sensed_output_lost_records_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.output }} output keeps losing records. Check its disk, broker or reader."
