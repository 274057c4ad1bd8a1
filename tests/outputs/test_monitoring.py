"""The files in monitoring/, against Debian's Prometheus and a real centre."""

import json
import re
import shutil
import subprocess
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import pytest

from sensed.lab.processes import free_port, wait_for
from tests.outputs.running import scene

FOLDER = Path(__file__).parents[2] / "monitoring"

pytestmark = pytest.mark.skipif(not shutil.which("prometheus"), reason="prometheus is not installed")


def test_each_alert_fires_when_it_should_and_only_then():
    subprocess.run(["promtool", "test", "rules", FOLDER / "alerts.test.yml"], check=True)
    names = [set(re.findall(r"Sensed\w+", (FOLDER / name).read_text())) for name in ("alerts.yml", "alerts.test.yml")]
    assert names[0] == names[1]


def test_a_real_scrape_answers_every_query_of_the_dashboard_and_the_alerts(start, tmp_path):
    centre, port = start.centre(), free_port()
    start.receiver(centre, scene(2, (1.2, 0.2, 10)), "--loop")
    instance = centre.page.split("/")[2]
    config = (FOLDER / "prometheus.yml").read_text().replace("127.0.0.1:9555", instance).replace("15s", "500ms")
    (tmp_path / "prometheus.yml").write_text(config)
    shutil.copy(FOLDER / "alerts.yml", tmp_path)

    def get(path, **query):
        with suppress(ConnectionError), closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("GET", f"/api/v1/{path}?{urlencode(query)}")
            response = connection.getresponse()
            if response.status != 503:  # while it starts
                assert response.status == 200, response.read()
                return json.load(response)["data"]

    def has_numbers(query):
        return any(series["value"][1] != "NaN" for series in (get("query", query=query) or {"result": []})["result"])

    dashboard = json.loads((FOLDER / "dashboard.json").read_text())
    queries = [
        target["expr"].replace("$instance", instance).replace("$__rate_interval", "1m")
        for panel in dashboard["panels"]
        for target in panel["targets"]
    ]
    selectors = set(re.findall(r"sensed_\w+(?:{.*?})?", (FOLDER / "alerts.yml").read_text()))
    assert len(queries) > 10 and len(selectors) > 5
    command = ["prometheus", f"--web.listen-address=127.0.0.1:{port}", "--config.file=prometheus.yml"]
    with subprocess.Popen([*command, "--storage.tsdb.path=data"], cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            for query in [*queries, *selectors]:
                wait_for(lambda query=query: has_numbers(query), what=lambda query=query: query)
            (group,) = get("rules")["groups"]
            assert {(rule["health"], rule["state"]) for rule in group["rules"]} <= {
                ("ok", "inactive"),
                ("ok", "pending"),
            }
        finally:
            server.kill()
