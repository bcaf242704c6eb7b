"""One small site, served once for all the tests of a file, and a browser to look at it."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.agents import Agent
from support.brokers import MOSQUITTO, TIMEOUT, Broker, Client

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PHONE = {"width": 390, "height": 700}


@pytest.fixture(scope="module")
def plant(request, tmp_path_factory):
    """An agent with the test file's SITE, and with `.client` on its broker. Each test keeps to zones of its own."""
    folder = tmp_path_factory.mktemp("plant")
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(Broker.mosquitto(folder) if MOSQUITTO else Broker.embedded())
        agent = Agent(folder / "agent", broker.url, request.module.SITE)
        stack.callback(agent.kill)
        agent.start()
        agent.client, agent.token = (
            Client(broker.port, ["edge-agent/+/alerts"]),
            (agent.state_dir / "token").read_text().strip(),
        )
        stack.callback(agent.client.close)
        yield agent


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=TIMEOUT * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """A phone. The test fails if a script does, or if the page breaks its own security policy."""
    errors = []
    with browser.new_context(viewport=PHONE, ignore_https_errors=True) as context:
        context.set_default_timeout(TIMEOUT * 1000)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
        yield page
    assert not errors
