# One host, with a dongle: `docker compose up -d --build`, then http://127.0.0.1:9555/ and Prometheus on port 9090.
# All three use the host's network and listen on its loopback alone, so they need no keys and no token.
services:
  fusion:
    build: .
    image: sensed
    command: [fusion]
    network_mode: host
    volumes: [state:/var/lib/sensed]
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    logging: &bounded-log
      driver: local

  receiver:
    build: .
    image: sensed
    command: [su, --device, "0", --plan, EU868, --id, local]
    network_mode: host
    volumes:
      - state:/var/lib/sensed:ro
      - /dev/bus/usb:/dev/bus/usb # the folder, since a dongle gets a new node each time it is plugged in
    device_cgroup_rules: ["c 189:* rw"]
    group_add: ["${PLUGDEV_GID:-46}"] # the host's plugdev
    healthcheck:
      disable: true
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    logging: *bounded-log

  prometheus:
    image: prom/prometheus:v2.53.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    network_mode: host
    volumes:
      - ./monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped
    logging: *bounded-log

volumes:
  state:
  prometheus:
