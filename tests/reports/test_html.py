from html.parser import HTMLParser

from lowtune.reports.html import render
from lowtune.reports.run import LaunchResult, Run, Trial

MARKUP = '</script><img src="x">'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data if self.lasttag not in ("script", "style") else ""


def page(**fields):
    history = [
        Trial(number=0, seconds=0, changes={}, status="ok", cost=1),
        Trial(number=1, seconds=1, changes={"MODE": MARKUP}, status="ok", cost=0.8),
        Trial(number=2, seconds=2, changes={"num_warps": 2}, status="wrong", message=MARKUP),
    ]
    result = LaunchResult(kernel="k", arguments={"X": MARKUP}, target="sm90", gpu=None, history=history, **fields)
    return Page(render(Run(triton="3.6.0", source=MARKUP, launches=[result])))


def test_a_gain_shows_its_evidence_and_users_text_stays_text():
    times = {"baseline_us": 100, "best_us": 80, "speedup": 1.25, "interval": (1.2, 1.3)}
    shown = page(evidence="measured", verdict="gain", changes={"MODE": MARKUP}, shipped={"MODE": "a"}, **times)
    assert "1.25x faster, 100.0 us -> 80.0 us (99% interval 1.20x to 1.30x), measured" in shown.text
    assert "What changed" in shown.text and MARKUP in shown.text
    assert not [tag for tag, attributes in shown.tags if tag in ("img", "link") or "src" in attributes]


def test_an_estimate_shows_no_time():
    text = page(evidence="estimated", verdict="shortlist", score=0.8).text
    assert "estimated for sm90, not run" in text
    assert " us" not in text and "faster" not in text
