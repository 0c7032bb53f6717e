"""The dashboard with hundreds of models and thousands of verdicts, on a desktop and on a phone."""

import re
import subprocess
import threading
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from stream_app.runtime.ports import Outage
from tests.web import crowd as story
from tests.web.crowd import GENERATED, HOSTILE, LETTERS, MARKUP, REFERENCE, SHOPS, Crowd, serving

PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "color_scheme": "dark"}
on_both = pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])


@pytest.fixture(scope="module")
def url():
    """Tests share this service, and do not change it."""
    with serving(story.filled()) as address:
        yield address


@pytest.fixture
def own():
    crowd = Crowd()
    crowd.observe(ids=story.IDS, y=[n % 7 for n in story.IDS])
    with serving(crowd) as crowd.url:
        yield crowd


@pytest.fixture(autouse=True)
def without_charts(page):
    """Loading their library would take most of each test's time."""
    page.route("**/plotly.min.js", lambda route: route.abort())


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def poll(page):
    """Do at once what the page's timer would."""
    page.evaluate("refresh()")


def assert_fits(page):
    expect(page.locator("html")).to_have_js_property("scrollWidth", page.viewport_size["width"])
    assert page.locator("img").count() == 0


def facts(page):
    terms, values = (page.locator(f"#definition {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(terms, values, strict=True))


@on_both
def test_models_are_filtered_sorted_and_paged_and_back_keeps_the_place(url, page, device):
    page.goto(url)
    names, search = page.locator("#models tbody a"), page.get_by_label("Filter models by name")
    expect(page.locator("#models-summary")).to_have_text(f"{SHOPS + 5} models")
    chosen = {"Holding a leak": ["delay"], "Starved": ["delay", "spent"], "Drifting": ["drifter"]}
    for state, expected in (chosen | {"Paused": [f"shop {n}" for n in range(0, SHOPS, 7)]}).items():
        press(page, f"{state} {len(expected)}")
        expect(names).to_have_text(expected)
    press(page, f"All {SHOPS + 5}")
    search.fill("BRULEE orsted")
    expect(names).to_have_text(["Crème Brûlée Ørsted"])

    search.fill("shop")
    if device:
        page.get_by_label("Sort models").select_option("By rows")
    else:
        press(page, "Rows")
    press(page, "Last")
    press(page, "Previous")
    expect(names).to_have_text([f"shop {n}" for n in range(69, 19, -1)])
    assert_fits(page)
    link = page.get_by_role("link", name="shop 30", exact=True)
    link.scroll_into_view_if_needed()
    place = link.bounding_box()
    assert page.evaluate("scrollY") > 1000
    link.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("shop 30")
    assert page.evaluate("scrollY") == 0
    page.go_back()
    expect(link).to_be_focused()
    assert link.bounding_box() == place
    page.reload()
    expect(names.first).to_have_text("shop 69")
    expect(search).to_have_value("shop")


@on_both
def test_any_verdict_is_found_with_who_asked_and_why(url, page):
    page.goto(f"{url}/#/models/delay")
    names, search = page.locator("#verdicts td.lead > a"), page.get_by_label("Search the ledger")
    page.get_by_label("Filter verdicts by status").select_option("rejected")
    for button, newest in [(None, 1), ("Older", 21), ("Older", 41), ("Newer", 21), ("Newest", 1)]:
        if button:
            press(page, button)
        expect(names).to_have_text([f"noise_{GENERATED - newest - n}" for n in range(20)])

    search.fill("onerror")
    expect(names).to_have_text(["noise"])
    expect(page.locator("#verdicts tbody")).to_contain_text(
        f"by {MARKUP} · source ops · javascript:"
    )
    assert page.locator("#verdicts a").count() == 1
    assert_fits(page)
    page.get_by_label("Filter verdicts by status").select_option("")
    search.fill("zoe")
    expect(page.get_by_role("link", name=REFERENCE)).to_have_attribute("href", REFERENCE)
    names.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("gust")
    page.go_back()
    expect(names).to_be_focused()
    expect(search).to_have_value("zoe")


@on_both
def test_each_name_has_a_page_at_every_stage_of_its_life(url, page):
    def visit(name, state, model="delay"):
        page.goto(f"{url}/#/models/{model}/features/{quote(name, safe='')}")
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        expect(page.locator("#feature-summary .badge")).to_have_text(state)
        assert_fits(page)

    history, effect = page.locator("#feature-history .badge"), page.locator("#effect tbody tr")
    commands = page.locator("#feature-view .command")
    visit("gust", ["provisional"])  # 60 skipped proposals of another formula came after it.
    expected = {"Formula": "wind / 2", "Checked by": "Zoë", "Reference": REFERENCE}
    assert facts(page).items() >= (expected | {"Adopted by": "ben"}).items()
    expect(page.locator("#feature-tiles")).to_contain_text(re.compile(r"Gain\d+% to \d+%"))
    expect(effect).to_have_text([re.compile(r"slope(3\.9|4\.0|4\.1) ± 0\.\d$")])
    for number in (2, 3, 4):
        press(page, "Older")
        expect(page.locator("#feature-history .pager")).to_contain_text(f"Page {number}")
    expect(history).to_have_text(["accepted", "passed"])

    visit("gate", ["provisional"])
    expect(effect.locator(".lead")).to_have_text([MARKUP, "north", "south", "(any other level)"])
    expect(effect.nth(1)).to_contain_text("reference")
    visit("old", ["retired"])
    expect(history).to_have_text(["retired", "accepted"])
    expect(page.locator("#feature-history")).to_contain_text("retirement by ben · OPS-7")
    visit("noise_7", ["rejected"])
    assert facts(page).items() >= {"Values": "backfilled values", "Source": "generator"}.items()
    expect(page.locator("#effect-card")).to_be_hidden()
    visit("load", ["passed"])
    expect(commands).to_have_text(["stream-app adopt delay load"])
    visit("answer", ["held"])
    expect(commands).to_have_text([f"stream-app {v} delay answer" for v in ("release", "retire")])
    visit("rain", ["pending"])
    expect(page.locator("#feature-wait tbody tr")).to_have_text(["rain120 of 500"])
    visit("never", [])
    expect(page.get_by_text("Nothing is known of this name")).to_be_visible()

    visit(HOSTILE, ["provisional"])
    line = commands.text_content().replace("stream-app", r"printf '%s\n'", 1)
    words = subprocess.run(["bash", "-c", line], capture_output=True, check=True).stdout
    assert words.decode().splitlines() == ["retire", "--", "delay", HOSTILE]

    visit("x", ["provisional"], "kinds")
    slopes = set()
    for index in (1, 0):
        before = effect.inner_text()
        page.get_by_label("Class", exact=True).select_option(index=index)
        expect(effect).not_to_have_text(before, use_inner_text=True)
        slopes.add(effect.inner_text())
    assert len(slopes) == 2


@pytest.mark.parametrize("device", [PHONE], ids=["phone"])
def test_a_chart_answers_to_a_finger_and_to_keys(url, page):
    page.unroute("**/plotly.min.js")
    page.goto(f"{url}/#/models/delay/features/hour")  # Its effect is its square.
    chart, tooltip = page.locator("#effect-chart .plot"), page.locator("#effect-chart .tooltip")
    expect(chart.locator(".js-line")).to_be_visible()
    assert_fits(page)
    chart.tap(position={"x": 170, "y": 100})
    expect(tooltip.locator("strong")).to_have_text(re.compile(r"^-(0\.[6-9]|1)"))
    poll(page)
    expect(tooltip).to_be_visible()

    box, finger = chart.bounding_box(), page.context.new_cdp_session(page)
    for kind, x in [("touchStart", 170), ("touchMove", 230), ("touchMove", box["width"] - 10)]:
        point = {"x": box["x"] + x, "y": box["y"] + 100}
        finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    finger.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(tooltip).to_have_text(re.compile(r"^Value (1\.[89]|2\.)"))
    page.get_by_role("heading", name="Effect").tap()
    expect(tooltip).to_be_hidden()

    chart.press("Home")
    expect(tooltip).to_have_text(re.compile(r"^Value -(1\.[89]|2\.)"))
    chart.press("ArrowRight")
    expect(tooltip).to_have_text(re.compile(r"^Value -0\."))


@on_both
def test_dead_letters_are_paged_and_name_their_model(url, page):
    page.goto(f"{url}/#/pipeline")
    models = page.locator("#letters td[data-label=Model]")
    expect(page.locator("#pipeline-tiles")).to_contain_text(f"Dead letters{LETTERS}the last")
    for newest in (44, 24):
        expect(models).to_have_text([f"shop {newest - n}" for n in range(20)])
        press(page, "Older")
    expect(models).to_have_text(["shop 4", "shop 3", "shop 2", "shop 1", "no model named"])
    expect(page.get_by_role("button", name="Older")).to_be_disabled()
    assert_fits(page)


def test_a_model_says_what_is_true_of_its_budgets_and_names_the_cure(url, page):
    notices = page.locator("#model-notices")
    page.goto(f"{url}/#/models/delay")
    expect(notices).to_contain_text("1 of 2 sources is starved: shared.")
    expect(notices).not_to_contain_text("nearly spent")
    cures = ["stream-app transfer delay ops shared --share 0.5", "stream-app adopt delay load"]
    expect(notices.locator(".command")).to_have_text(cures)
    expect(page.locator("#pending .badge")).to_have_text(["held", "passed", "pending"])
    expect(page.locator("#model-tiles")).to_contain_text("1 payout withheld")
    expect(page.locator("#model-tiles")).to_contain_text("600 received")  # 120 came twice.
    page.goto(f"{url}/#/models/spent")
    expect(notices).to_contain_text("The budget is nearly spent.")


def test_focus_stays_with_its_row_while_verdicts_arrive(own, page):
    own.noise(3, "early")
    page.goto(f"{own.url}/#/models/m")
    link = page.get_by_role("link", name="early_1")
    link.focus()
    own.noise(5, "later")
    poll(page)
    expect(page.locator("#verdicts tbody tr")).to_have_count(8)
    expect(link).to_be_focused()
    own.noise(30, "flood")
    poll(page)
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="flood_29")).to_be_focused()


def test_verdicts_from_before_the_ledger_are_still_listed(own, page):
    own.noise(2)
    unbegun = {"entries": [], "next": None, "forgotten": 2, "forgotten_until": own.now}
    page.route("**/api/ledger?*", lambda route: route.fulfill(json=unbegun))
    page.goto(f"{own.url}/#/models/m")
    expect(page.locator("#verdicts tbody a")).to_have_text(["noise_1", "noise_0"])
    expect(page.locator("#verdicts")).to_contain_text("lacks 2 of its older entries")


def test_trouble_with_redis_is_not_blamed_on_the_worker(own, page):
    def refuse():
        raise Outage("redis", "connection refused")

    page.clock.install()
    page.goto(f"{own.url}/#/models/m")
    expect(page.locator("#connection")).to_have_text("Live")
    answering = threading.Event()
    own.meddle = answering.wait
    try:
        with page.expect_response("**/readyz"):
            page.evaluate("void refresh()")
        page.clock.run_for(5000)
        expect(page.locator("#trouble")).to_contain_text("Waiting for Redis. The worker is running")
        own.meddle = refuse
    finally:
        answering.set()
    expect(page.locator("#trouble")).to_contain_text("cannot read from Redis. It says: redis: conn")
    expect(page.locator("#model-tiles")).to_contain_text("600 received")
    own.meddle = lambda: None
    expect(page.locator("#connection")).to_have_text("Live")


def test_the_locked_page_checks_again_and_leaves_the_typing_alone(page):
    crowd = Crowd()
    with serving(crowd, "sesame") as url:
        page.goto(url)
        page.get_by_label("Token").fill("ses")
        page.get_by_role("button", name="Dark theme").focus()
        poll(page)
        expect(page.get_by_label("Token")).to_have_value("ses")
        expect(page.get_by_role("button", name="Dark theme")).to_be_focused()
    with serving(crowd, port=int(url.rpartition(":")[2])):
        expect(page.get_by_text("No models yet")).to_be_visible()
