"""Headless Chromium, which can resolve no host name."""

import base64
import contextlib
import os

from selenium import webdriver

from tests.lab.needs import need_program

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--hide-scrollbars",
)
DESKTOP, PHONE = 1200, 360


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, width=DESKTOP, scheme="light", media="screen", height=800):
        """Returns the seconds until the page was loaded and painted."""
        self._send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self._send(
            "Emulation.setEmulatedMedia", media=media, features=[{"name": "prefers-color-scheme", "value": scheme}]
        )
        self.driver.get("about:blank")
        self.driver.get(path.as_uri())
        painted = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now())))"
        return self.driver.execute_async_script(painted) / 1000

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def each(self, selector, expression="each.innerText"):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(each => {expression})")

    def screenshot(self, path, down_to="body"):
        (bottom,) = self.each(down_to, "each.getBoundingClientRect().bottom")
        clip = {"x": 0, "y": 0, "width": self.evaluate("innerWidth"), "height": round(bottom), "scale": 1}
        shot = self._send("Page.captureScreenshot", captureBeyondViewport=True, clip=clip)
        path.write_bytes(base64.b64decode(shot["data"]))

    def _send(self, command, **parameters):
        return self.driver.execute_cdp_cmd(command, parameters)


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = need_program("chromium")
    for flag in (*FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(need_program("chromedriver"))) as driver:
        yield Browser(driver)
