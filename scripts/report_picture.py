"""Takes the README's picture from a report. It needs Chromium and Playwright.

lowtune tune benchmarks/compiled_step.py resnet18 && python scripts/report_picture.py lowtune-out/report.html
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parent.parent / "docs" / "images" / "report.png"

if __name__ == "__main__":
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 860}, offline=True)
        page.goto(Path(sys.argv[1]).resolve().as_uri())
        page.screenshot(path=sys.argv[2] if sys.argv[2:] else PICTURE)
