from html.parser import HTMLParser

from lowtune.profiles.records import Telemetry, flags
from lowtune.profiles.runs import Edit, LaunchResult, Run, Trial, Worth
from lowtune.reports.html import render, render_comparison
from support.runs import UNTIMED, estimate, gain, roofline, run_of, side, trials

MARKUP = '</script><img src="x">'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data if not self.cdata_elem else ""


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


def words(html):
    return " ".join(Page(html).text.split())


def shown(*launches, **fields):
    return words(render(run_of(*launches, **fields)))


def test_an_estimate_with_a_roofline_claims_no_share_of_the_limit():
    launch = estimate(roofline=roofline(50, "data sheet"), stock=side("a", 2), tuned=side("a", 4))
    text = shown(launch, next_command="lowtune verify out train.py")
    assert "floor of 50.00 µs (data sheet ceilings)" in text and "lowtune verify out train.py" in text
    assert "of the memory limit" not in text and "faster" not in text


def test_settings_are_listed_by_worth_and_dropped_ones_last():
    worth = [
        Worth(setting="idle", value=1, shipped=0, factor=1.001, is_dropped=True),
        Worth(setting="small", value=1, shipped=0, factor=1.02, interval=(1.01, 1.03)),
        Worth(setting="large", value=1, shipped=0, factor=1.2),
        Worth(setting="needed", value=1, shipped=0),
    ]
    text = shown(gain(changes={"small": 1, "large": 1, "needed": 1}, worth=worth)).partition("What changed")[2]
    places = [text.index(part) for part in ("the rest needs it", "1.200", "1.010 to 1.030", "idle", "dropped")]
    assert places == sorted(places)


def test_throttling_is_flagged_once():
    card = Telemetry(throttling=["power"])
    for warnings in ([], flags(card)):
        page = shown(gain(telemetry=card, warnings=warnings)).partition("Warning: ")[2]
        # The first was in the summary to copy.
        assert page.count("Warning: the GPU was throttled by power") == 1


def test_a_kernel_at_its_limit_has_only_one_side():
    same = {"verdict": "no gain", "best_us": 100, "speedup": 1, "changes": {}, "reason": "none was faster"}
    text = shown(gain(**same, roofline=roofline(96), stock=side("a", 2), stopped_at_limit=True))
    assert "At 96% of the memory limit: nothing left to gain" in text and "The search stopped early" in text
    assert "The kernel as shipped" in text and "Tuned" not in text


def test_the_index_orders_kernels_by_time_saved_and_adds_them_up():
    untuned = {**UNTIMED, "verdict": "not tuned", "changes": {}}
    text = shown(
        gain(kernel="refused", reason="it reads addresses", **untuned),
        gain(kernel="seldom", count=1, best_us=50),
        gain(kernel="often", count=10),
        gain(kernel="skipped", is_left=True, reason="left out by the budget", **untuned),
    )
    assert (
        "1.29\N{MULTIPLICATION SIGN} faster in these kernels250.0 µs saved" in text
        and "2 of 2 timed launches gained" in text
    )
    index = text.partition("Kernels by time saved")[2]
    assert index.index("often") < index.index("seldom") < index.index("refused") < index.index("skipped")
    assert "It reads addresses" in text and "left out by the budget" in text


def test_an_index_of_estimates_saves_no_time():
    text = shown(estimate(), estimate(kernel="other"))
    assert "2 of 2 launches have a shortlist" in text
    assert "saved" not in text and "µs" not in text


def test_a_comparison_pairs_launches_by_kernel_and_arguments():
    first = run_of(gain(), gain(kernel="gone"), estimate(kernel="unrun"))
    second = run_of(gain(arguments={"X": 7}), gain(best_us=40), gain(kernel="unrun"), triton="3.9.0")
    paired, _, unpaired = words(render_comparison(first, second, ("old", "new"))).partition("Only in A")
    assert "as fast 2.00\N{MULTIPLICATION SIGN} faster" in paired and "Triton 3.9.0" in paired and "unrun" in paired
    assert unpaired.index("gone") < unpaired.index("Only in B") < unpaired.index("X=7")


def test_five_thousand_trials_stay_under_ten_megabytes():
    assert len(render(run_of(gain(history=trials(5000)))).encode()) < 10e6


def test_throttling_has_one_badge():
    card = Telemetry(throttling=["power"])
    badges = [
        render(run_of(gain(telemetry=card, warnings=[*flags(card), *more]), gain())).count('class="badge warning"')
        for more in ([], ["another"])
    ]
    assert badges == [1, 2]


def test_an_interval_shows_the_digit_in_which_its_ends_differ():
    assert "1.228x to 1.232x" in shown(gain(interval=(1.228, 1.232)))
    assert "1.230x +/- 0.001" in shown(gain(interval=(1.23, 1.23)))


def test_the_summary_to_copy_starts_with_the_total_the_gpu_and_the_versions():
    text = shown(gain(count=3), gain(best_us=60), versions={"torch": "2.11"})
    assert "In all 1.33x faster, 400.0 us -> 300.0 us, measured" in text
    assert "On H100, with Triton 3.6.0, torch 2.11" in text


def test_shares_follow_the_times_beside_them():
    text = shown(gain(baseline_us=125.6, share=0.041), gain(kernel="long", baseline_us=165.9, share=0.036))
    assert "4.4%165.9 µs" in text.replace("% ", "%") and "3.3%125.6 µs" in text.replace("% ", "%")


def test_applying_names_the_launches_that_the_entry_covers():
    assert "covers only launches with these very arguments: float32[99]" in shown(gain())
    ranged = {"range": {"X": "float32[64..4096] strides [1]"}, "range_config": {"loop_stages": 3}}
    text = shown(gain(count=5, **ranged), gain(follows=1, count=2, **ranged))
    assert "covers float32[64..4096], which has 2 of the program's sizes and 7 launches" in text


def test_pictures_that_would_look_alike_are_left_out():
    tuned = side("a", 2)
    tuned.anatomy.banks[0].layout = "another name"
    assert "Changed banks" not in shown(gain(stock=side("a", 2), tuned=tuned))
    assert "Changed banks" in shown(gain(stock=side("a", 2), tuned=side("a", 4)))


def test_a_stored_edit_with_no_time_is_shown_only_if_it_is_the_whole_winner():
    edits = [Edit(setting="loop_stages=3", file="k.py", line=2, before="range(n)", after="tl.range(n)")]
    assert "tl.range(n)" in shown(gain(edits=edits))
    assert "tl.range(n)" not in shown(gain(edits=edits, changes={"loop_stages": 3, "tma": "on"}))
