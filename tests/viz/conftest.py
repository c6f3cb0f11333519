"""A real Chromium, and a real Jupyter server that serves both JupyterLab and Notebook 7."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from importlib.util import find_spec

import pytest
from browsing import Jupyter, Watched

START_SECONDS = 120
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
}


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    missing = "Chromium" if program is None else "Playwright" if find_spec("playwright") is None else None
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"the browser tests need {missing}, which is not installed"
        )
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def tab(browser):
    with Watched(browser) as watched:
        yield watched


@pytest.fixture(scope="session")
def jupyter(browser, tmp_path_factory):
    home = tmp_path_factory.mktemp("jupyter")
    for name, settings in SETTINGS.items():
        path = home / "settings" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = Jupyter(f"http://127.0.0.1:{port}", secrets.token_hex(16), home / "notebooks")
    server.root.mkdir()
    folders = {
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "IPYTHONDIR": "ipython",
    }
    environment = {
        **os.environ,
        "JUPYTER_TOKEN": server.token,
        **{name: str(home / to) for name, to in folders.items()},
    }
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", "--ServerApp.port_retries=0"]
    exposed = [f"--{app}.expose_app_in_browser=True" for app in ("LabApp", "JupyterNotebookApp")]
    command = [sys.executable, "-m", "jupyterlab", *options, *exposed, "--LabApp.extension_manager=readonly"]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=server.root, env=environment, stdout=log, stderr=log)
    try:
        wait_for(server, process, home / "log")
        yield server
    finally:
        process.terminate()
        process.wait()


def wait_for(server, process, log):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            direct.open(f"{server.url}/api/status?token={server.token}").close()
            return
        except OSError:
            time.sleep(0.1)
    pytest.fail(f"Jupyter did not start:\n{log.read_text()}")
