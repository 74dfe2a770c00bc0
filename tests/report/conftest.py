import shutil

import pytest
from toy_data import QUICK, write_squares

import skyspot

QUIET_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares")).parent


@pytest.fixture(scope="session")
def run(squares, tmp_path_factory):
    """A run that has learnt the red and blue squares."""
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("runs") / "run &amp; $a$"
    skyspot.train(squares, folder, epochs=30, settings=QUICK)
    return folder


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if not program:
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET_FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if the page logs anything, asks for anything, or has a broken picture."""
    context, complaints = browser.new_context(offline=True), []

    def open_page(path):
        tab = context.new_page()
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", complaints.append)
        tab.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        tab.goto(path.as_uri())
        assert tab.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return tab

    yield open_page
    context.close()
    assert not complaints
