"""The report in a real browser."""

import shutil

import pytest

from lowtune.profiles.records import Diagnosed
from lowtune.profiles.runs import Finding, Trial, Worth
from lowtune.reports.html import render, render_comparison
from lowtune.reports.trial_table import as_csv
from support.runs import MARKUP, complete, gain, roofline, run_of, trials

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
PATIENCE_MS = 60_000
LAPTOP = {"width": 1280, "height": 720}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium: apt-get install chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page, and fails the test if it logs anything or asks for anything."""
    file, complaints, requests = tmp_path / "report.html", [], []
    page = browser.new_page(viewport=LAPTOP, offline=True)
    page.set_default_timeout(PATIENCE_MS)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(html):
        file.write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert (complaints, {*requests}) == ([], {file.as_uri()})


def unfold(page):
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")


def test_plots_and_pictures_are_drawn_and_follow_the_theme(opened):
    page = opened(render(complete("a")))
    expect(page.locator(".plot:has(.scatterlayer .point)")).to_have_count(3)
    expect(page.locator(".picture svg")).to_have_count(4)
    # Four rows, in which a thread holds two elements as shipped and four as tuned.
    assert [picture.locator("rect").count() for picture in page.locator(".picture").all()[:2]] == [32, 16]
    paper = page.locator(".plot .main-svg").first
    expect(paper).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(paper).to_have_css("background-color", "rgb(23, 28, 35)")


def test_the_answer_fits_a_laptops_first_screen(opened):
    page = opened(render(complete("a")))
    for part in (".alert", ".verdict", ".limit", ".changes", ".command"):
        expect(page.locator(part).first).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= LAPTOP["width"]


def test_trials_sort_and_filter(opened):
    page = opened(render(complete("a")))
    numbers = page.locator(".trials tbody td:first-child")
    expect(numbers).to_have_text(["1", "0", "9", "10", "11", "2"])
    page.locator(".trials th[aria-sort]").click()
    expect(numbers).to_have_text(["11", "10", "0", "9", "1", "2"])
    page.locator(".trials th").first.click()
    expect(numbers).to_have_text(["0", "1", "2", "9", "10", "11"])
    page.get_by_label("Filter the trials").fill("wrong")
    expect(numbers).to_have_text(["2"])


def test_every_trial_can_be_reached_and_downloaded(opened):
    run = run_of(gain(history=trials(300)))
    page = opened(render(run))
    page.locator(".trials tbody tr").last.scroll_into_view_if_needed()
    expect(page.locator(".trials tbody tr")).to_have_count(300)
    with page.expect_download() as download:
        page.get_by_text("Download trials.csv").click()
    assert download.value.path().read_bytes().decode() == as_csv(run)


def test_a_long_program_draws_a_launch_when_it_is_opened(opened):
    page = opened(render(run_of(*(gain(kernel=f"k{n}", count=n, history=trials(9)) for n in (2, 30, 4, 5)))))
    names = page.locator("#index tbody .name")
    expect(names).to_have_text(["k30", "k5", "k4", "k2"])
    page.locator("#index th", has_text="Launches").click()
    expect(names).to_have_text(["k2", "k4", "k5", "k30"])
    expect(page.locator(".js-plotly-plot")).to_have_count(0)
    page.locator("#launch2").get_by_role("heading", name="The search").click()
    expect(page.locator(".plot:has(.point)")).to_have_count(1)


def test_markup_is_shown_as_text(opened):
    page = opened(render(complete(MARKUP)))
    unfold(page)
    for part in (
        "h1",
        ".alert",
        ".changes",
        ".command",
        ".advice",
        ".conditions",
        ".listing .line",
        ".remark",
        ".diff",
        ".trials tbody",
        ".prose",
    ):
        expect(page.locator(part, has_text=MARKUP).first).to_be_visible()
    chosen = page.get_by_label("over the time of the search").locator(".subplot.xy .point").last
    chosen.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)


def test_markup_is_text_in_an_index_and_a_comparison(opened):
    run = complete(MARKUP)
    run.launches += [gain(kernel=MARKUP, is_left=True, reason=MARKUP)]
    assert "<img" not in render(run).partition("</main>")[0]
    page = opened(render_comparison(run, complete(MARKUP), (MARKUP, MARKUP)))
    for part in ("h1", "h3", ".sortable", ".prose"):
        expect(page.locator(part, has_text=MARKUP).first).to_be_visible()
    expect(page.locator("img")).to_have_count(0)


def test_the_policy_stops_any_other_script(browser):
    page = browser.new_page(offline=True)
    page.set_content(render(run_of(gain())).replace("</main>", "</main><script>document.title = 'ran'</script>"))
    assert page.title() == "lowtune: train.py"
    assert page.locator("meta[http-equiv]").get_attribute("content").startswith("default-src 'none';")


def test_long_settings_fit_the_first_screen(opened):
    changes = {"program_order": "grouped32_reversed", "vector_width.hidden_states_ptr": 64}
    worth = [Worth(setting=k, value=v, shipped="auto", factor=1.1, interval=(1.09, 1.11)) for k, v in changes.items()]
    page = opened(render(run_of(gain(changes=changes, shipped=dict.fromkeys(changes, "auto"), worth=worth))))
    assert page.locator(".card:has(.changes)").evaluate("card => card.scrollWidth - card.clientWidth") == 0


def test_long_names_leave_every_column_on_the_screen(opened):
    cause = Diagnosed(cause="too little work in a program", evidence="few bytes", advice="Give it more.")
    name, shape = "triton_red_fused" + "__to_copy_add_native_layer_norm" * 8, "bfloat16[1024, 4096, 32, 128, 16, 2]"
    common = {"arguments": {"X": f"{shape} strides [1]"}, "roofline": roofline(20), "warnings": ["hot"], "share": 0.5}
    run = run_of(*(gain(kernel=f"{name}{n}", count=10**6, diagnosis=[cause], **common) for n in range(2)))
    other = run_of(run.launches[0], gain(kernel=f"{name}_new", **common))
    for html, tables in ((render(run), 1), (render_comparison(run, other, ("a", "b")), 3)):
        page = opened(html)
        found = page.locator("section").first.locator("table").all()
        assert len(found) == tables and page.evaluate("document.documentElement.scrollWidth") <= LAPTOP["width"]
        for table in found:
            assert table.evaluate("table => table.offsetWidth - table.parentElement.clientWidth") <= 0
        assert page.locator("td .name").first.get_attribute("title") == f"{name}0"


def test_the_filter_takes_whole_values_causes_and_numbers(opened):
    unwritten = Finding(cause="stray_write", argument="Y")
    message = "Y differs at 16 places, " + "and this goes on " * 5
    failed = Trial(number=12, seconds=2, changes={"BLOCK": 1}, status="wrong", finding=unwritten, message=message)
    page = opened(render(run_of(gain(history=[*trials(12), failed], glossary={"num_warps": "Warps in a program."}))))
    page.locator(".trials th").first.click()
    for typed, numbers in {
        "num_warps=1": [5, 10],
        "NUM_WARPS=16, loop_stages": [9],
        "1": [1],
        "trial 10": [10],
        "stray write": [12],
        "stray_write": [12],
        "differs": [12],
        "16": [],
    }.items():
        page.get_by_label("Filter the trials").fill(typed)
        expect(page.locator(".trials tbody td:first-child")).to_have_text([*map(str, numbers)])
    page.get_by_label("Filter the trials").fill("12")
    assert page.locator(".trials tbody div").evaluate("message => message.offsetHeight") < 45
    page.get_by_label("Filter the trials").fill("10")
    expect(page.locator(".trials tbody .chip")).to_have_attribute("title", "Warps in a program.")


def test_a_loss_looks_unlike_a_tie_and_a_gain(opened):
    first, second = (
        [gain(kernel=f"k{n}", best_us=us) for n, us in enumerate(each)] for each in ([80] * 3, [99, 80, 70])
    )
    page = opened(render_comparison(run_of(*first), run_of(*second), ("a", "b")))
    cells = page.locator(".sortable tbody td:last-child")
    assert len({*cells.evaluate_all("all => all.map(each => getComputedStyle(each).color)")}) == 3
    expect(page.locator(".total .bad")).to_have_text("1.04\N{MULTIPLICATION SIGN} slower")


def test_the_numbers_in_a_picture_can_be_read(opened):
    run = complete("a")
    for number, side in enumerate((run.launches[0].stock, run.launches[0].tuned)):
        picture = side.anatomy.layouts[0]
        picture.warps, picture.lanes = [[number] * 64] * 32, [[*range(32)] * 2] * 32
    picture = opened(render(run)).locator(".picture svg").first
    label, block = (picture.locator(tag).last.bounding_box() for tag in ("text", "rect"))
    assert label["height"] >= 11 and label["width"] < block["width"]
