"""The web UI, open in headless Chromium. A fault of the page is noted, and does not cost the other results."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Error, Page, sync_playwright

from benchmarks import rig


class Browser:
    def __init__(self, page: Page) -> None:
        self.errors: Counter[str] = Counter()
        self._page, self._devtools = page, page.context.new_cdp_session(page)
        page.on("pageerror", lambda error: self._note(error.message))
        page.on("crash", lambda _: self._note("the page crashed"))

    def open_live_view(self, url: str) -> None:
        try:
            self._page.goto(url)
            self._page.locator(".chart svg").first.wait_for()
        except Error as error:
            raise rig.Failed(f"the live view did not open: {error.message}") from None

    def read_events(self) -> None:
        with self._noting_errors():
            self._page.wait_for_timeout(0)

    def wait_for_report(self) -> None:
        with self._noting_errors():
            report = self._page.locator("iframe[src*='llmload/report']").content_frame
            report.locator(".main-svg").first.wait_for()
            self._page.wait_for_timeout(3000)  # for the other charts

    def size(self) -> dict[str, str]:
        with self._noting_errors():
            self._devtools.send("HeapProfiler.collectGarbage")
            heap, counts = self._devtools.send("Runtime.getHeapUsage"), self._devtools.send("Memory.getDOMCounters")
            return {"JavaScript heap, MB": f"{heap['usedSize'] / 1e6:.1f}", "DOM nodes": f"{counts['nodes']:,}"}
        return {}

    def photograph(self, path: Path) -> None:
        with self._noting_errors():
            self._page.screenshot(path=path, full_page=True)

    def _note(self, message: str) -> None:
        self.errors[message.partition("\n")[0]] += 1

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self._note(error.message)


@contextmanager
def chromium() -> Iterator[Browser]:
    if not (program := shutil.which("chromium")):
        raise rig.Failed("it needs chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(60_000)
        yield Browser(page)
