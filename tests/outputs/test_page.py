"""The live page of a real centre, in Chromium."""

import signal

import pytest

from sensed.lab.processes import free_port, wait_for
from tests.outputs.browser import open_browser, resize
from tests.outputs.running import scene

NAME = "<img src=x>&a"
PIXELS = """
const canvas = document.querySelector(".lane canvas"), [red, green, blue] = arguments;
const data = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
const near = (i) => Math.hypot(data[i] - red, data[i + 1] - green, data[i + 2] - blue) < 20 && data[i + 3] > 200;
return Array.from({ length: data.length / 4 }, (_, n) => near(4 * n)).filter(Boolean).length;
"""
NOISE, STRONG, DETECTION = (22, 44, 92), (255, 255, 235), (255, 180, 84)


@pytest.fixture
def browser():
    browser = open_browser()
    yield browser
    browser.quit()


def text(browser, selector):
    return browser.execute_script("return document.querySelector(arguments[0])?.textContent ?? ''", selector)


def test_the_page_shows_signals_faults_and_history_on_any_screen(start, browser):
    token = "t" * 20
    centre = start.centre(env={"SENSED_HTTP_TOKEN": token})
    browser.get(f"{centre.page}?token={token}")
    wait_for(lambda: text(browser, "#link") == "live")
    assert browser.find_element("id", "no-channels").is_displayed()

    receiver = start.receiver(centre, scene(3, (1.2, 0.4, 40), (2.2, 0.2, -3), noise_codes=2), "--loop", name=NAME)
    wait_for(lambda: "−3 dB" in text(browser, "#events") and NAME in text(browser, "#events"))
    wait_for(lambda: all(browser.execute_script(PIXELS, *colour) > 200 for colour in (NOISE, STRONG, DETECTION)))
    wait_for(lambda: text(browser, ".lane .pill") == "occupied")
    wait_for(lambda: "Lower --gain" in text(browser, "#receivers") and "%" in text(browser, ".occupancy"))
    wait_for(lambda: browser.find_elements("css selector", "#heat .seen"))
    assert (text(browser, ".lane .name"), text(browser, ".receiver b")) == ("868.100 MHz", NAME)
    assert not browser.find_elements("tag name", "img")

    for width in 360, 768, 1280:
        resize(browser, width, 800)
        assert browser.execute_script("return document.documentElement.scrollWidth") == width
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert len(loaded) > 4 and all(url.startswith(centre.page) for url in loaded)
    assert [entry for entry in browser.get_log("browser") if "getImageData" not in entry["message"]] == []

    receiver.kill()
    wait_for(lambda: text(browser, ".lane .pill") == "unknown" and "No samples" in text(browser, "#receivers"))


def test_the_page_never_shows_a_lost_centre_as_live_and_comes_back(start, browser):
    options = ("--http", f"127.0.0.1:{free_port()}", "--no-history")
    centre = start.centre(*options)
    start.receiver(centre, scene(2), "--loop")
    browser.get(centre.page)

    def shows(link, state):
        wait_for(lambda: (text(browser, "#link"), text(browser, ".lane .pill")) == (link, state))

    shows("live", "vacant")
    wait_for(lambda: "--no-history" in text(browser, "#heat-note"))
    centre.signal(signal.SIGSTOP)
    shows("reconnecting", "unknown")
    centre.signal(signal.SIGCONT)
    shows("live", "vacant")
    centre.kill()
    shows("reconnecting", "unknown")
    start.centre(*options)
    shows("live", "")
    assert not list(start.state_dir.glob("history*"))
