import shutil

import pytest
import yaml
from report_helpers import BROWSER_TIMEOUT_MS, SCENARIO, CountingPolicy, OffsetPolicy

import hil
from hil.policy.scripted import list_scripts


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    (directory / "reference.yaml").write_text(yaml.safe_dump(SCENARIO))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(list_scripts("rescue"), "counting", CountingPolicy)
        patch.setitem(list_scripts("rescue"), "offset", OffsetPolicy)
        assert hil.run(directory / "reference.yaml", backend="fast", out=directory / "run").verdict == "fail"
        yield directory / "run"


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, because Playwright occupies this thread's event loop while it runs."""
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not executable:
        pytest.skip("Chromium was not found")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=BROWSER_TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser):
    """Opens a path (offline) or a URL. The test fails if a page logs an error or requests an external resource."""
    contexts = []
    violations = []

    def open_in_new_context(target):
        is_file = not isinstance(target, str)
        url = target.resolve().as_uri() if is_file else target
        contexts.append(browser.new_context(offline=is_file, viewport={"width": 1360, "height": 900}))
        page = contexts[-1].new_page()
        page.set_default_timeout(BROWSER_TIMEOUT_MS)
        allowed_prefixes = ("file:" if is_file else url, "blob:", "data:")

        def check_request(request):
            if not request.url.startswith(allowed_prefixes):
                violations.append(request.url)

        def check_console_message(message):
            if message.type in ("error", "warning", "trace"):
                violations.append(message.text)

        page.on("request", check_request)
        page.on("console", check_console_message)
        page.on("pageerror", violations.append)
        page.goto(url)
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_in_new_context
    for context in contexts:
        context.close()
    assert not violations
