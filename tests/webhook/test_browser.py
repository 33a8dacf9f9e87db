"""The pages in headless Chromium. Set PGMEDIC_SCREENSHOTS to a folder to keep pictures of them."""

import base64
import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from tests import faults
from tests.harness import QUICK, alert_body, wait_for

BROWSER, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
MARKUP = "<img src=x onerror=\"document.title='run'\">"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (BROWSER and DRIVER), reason="install chromium-driver")]


@pytest.fixture
def browser(stack):
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    for option in (
        "headless",
        "no-sandbox",
        "no-proxy-server",
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(f"--{option}")
    browser = stack.enter_context(webdriver.Chrome(options, webdriver.ChromeService(DRIVER)))
    login = base64.b64encode(b"ann:open-sesame").decode()
    browser.execute_cdp_cmd("Network.enable", {})
    browser.execute_cdp_cmd("Network.setExtraHTTPHeaders", {"headers": {"Authorization": f"Basic {login}"}})
    return browser


@pytest.fixture
def service(db, start_service):
    return start_service(db, server={"listen": "127.0.0.1:0", "token": "open-sesame"}, **QUICK)


def text_of(browser, selector):
    return browser.execute_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector)


def tab_to(browser, words):
    for _ in range(40):
        webdriver.ActionChains(browser).send_keys(Keys.TAB).perform()
        if words(browser.switch_to.active_element.text):
            return browser.switch_to.active_element
    raise AssertionError("the keyboard never got there")


def press(browser, verb):
    tab_to(browser, lambda text: text.startswith(f"{verb}:")).send_keys(Keys.ENTER)
    tab_to(browser, lambda text: text == verb).send_keys(Keys.ENTER)


def look(browser, name, width, scheme):
    """Returns how far the page reaches sideways, and its background."""
    screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    )
    if folder := os.environ.get("PGMEDIC_SCREENSHOTS"):
        picture = browser.execute_cdp_cmd("Page.captureScreenshot", {"captureBeyondViewport": True})
        Path(folder, f"{name}-{width}-{scheme}.png").write_bytes(base64.b64decode(picture["data"]))
    return browser.execute_script("return [document.body.scrollWidth, getComputedStyle(document.body).backgroundColor]")


def test_a_fix_is_approved_followed_and_undone_by_keyboard(db, request, browser):
    db.run(faults.ORDERS)
    service = request.getfixturevalue("service")  # Only now, or loading the table could be an incident of its own.
    browser.get(service.service.url)
    db.load("SELECT * FROM orders WHERE customer = %s", lambda chance: [chance.randrange(20000)])

    wait_for(lambda: "because an index is missing" in text_of(browser, "#open"))
    tab_to(browser, lambda text: "because an index is missing" in text).send_keys(Keys.ENTER)
    wait_for(lambda: "table:public.orders" in text_of(browser, "#evidence"))
    press(browser, "Approve")
    wait_for(lambda: "resolved" in text_of(browser, "#status") and "verified" in text_of(browser, "#measured"))

    assert len(db.indexes()) == 1
    assert "Approved by ann (HTTP client 127.0.0.1)" in text_of(browser, "#timeline")
    assert {mark.text for mark in browser.find_elements(By.CSS_SELECTOR, ".chart g text")} == {"onset", "fix"}
    assert "visit" in text_of(browser, "#tree")
    (_, light), (_, dark) = look(browser, "fixed", 1100, "light"), look(browser, "fixed", 1100, "dark")
    assert light != dark
    press(browser, "Undo")
    wait_for(lambda: not db.indexes())
    assert not browser.get_log("browser")


def test_on_a_phone_every_page_fits_and_names_stay_text(db, service, browser):
    faults.lock_queue(db, application=MARKUP)
    service.http("/webhook", alert_body(MARKUP * 5), headers={"Authorization": "Bearer open-sesame"})
    service.wait_for(lambda incident: incident.causes)

    for name, path in {"targets": "/", "list": "/incidents?status=open", "incident": "/incidents/1"}.items():
        browser.get(service.service.url + path)
        assert look(browser, name, 360, "dark")[0] <= 360
    browser.find_element(By.NAME, "text").send_keys(MARKUP)
    tab_to(browser, lambda text: text == "Acknowledge").send_keys(Keys.ENTER)
    wait_for(lambda: "acknowledged" in text_of(browser, "#status"))

    assert text_of(browser, "#first-screen").count(MARKUP) >= 2
    assert not browser.find_elements(By.TAG_NAME, "img")
    assert not browser.get_log("browser")
    service.service.stop()
    wait_for(lambda: browser.find_element(By.ID, "stale").is_displayed())
