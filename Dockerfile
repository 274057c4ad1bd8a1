# docker buildx build --platform linux/amd64,linux/arm64 -t sensed .
# BASE may be any Debian image with Python 3.11 or newer and its venv module.
ARG BASE=python:3.12-slim-bookworm

FROM ${BASE} AS build
COPY pyproject.toml README.md /src/
COPY sensed /src/sensed
COPY models /src/models
COPY calibration /src/calibration
# Wheels only: the image has no compiler, and both architectures have them all.
RUN python3 -m venv /opt/sensed && /opt/sensed/bin/pip install --no-cache-dir --only-binary :all: /src

FROM ${BASE}
RUN useradd --system --uid 955 --groups plugdev --home-dir /var/lib/sensed --create-home sensed
COPY --from=build /opt/sensed /opt/sensed
ENV PATH=/opt/sensed/bin:$PATH ORT_DISABLE_TELEMETRY=1 SENSED_STATE_DIR=/var/lib/sensed
USER sensed
VOLUME /var/lib/sensed
EXPOSE 5555 9555
# For `fusion` and `run`. A container that runs only `su` has no HTTP server: turn the check off there.
HEALTHCHECK --interval=30s --timeout=5s --start-period=20s \
    CMD ["python3", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9555/healthz', timeout=4)"]
ENTRYPOINT ["sensed"]
CMD ["fusion"]
