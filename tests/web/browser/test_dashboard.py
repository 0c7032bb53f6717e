"""The dashboard in Chromium, against a running worker."""

from urllib.parse import quote

import numpy as np
from playwright.sync_api import expect

from tests.service.harness import Service

MARKUP = "<img src=x onerror=alert(1)>"
X, NOISE, ERROR = np.random.default_rng(0).normal(size=(3, 600))


def enter_token(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_a_verdict_appears_live_and_markup_stays_text(site, page, tooltip):
    model, requests = f"{MARKUP} a/b?c#d%+", []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(site.worker.url)
    enter_token(page, "wrong")
    expect(page.get_by_text("The service refused that token.")).to_be_visible()
    enter_token(page, "sesame")
    expect(page.get_by_text("No models yet")).to_be_visible()

    site.client.observe(model, X + ERROR, {MARKUP: X, "noise": NOISE})
    page.get_by_role("link", name=model).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(model)
    expect(page.get_by_text("No verdicts yet")).to_be_visible()

    accepted, rejected = (site.client.propose(model, name, by="ana") for name in (MARKUP, "noise"))
    site.client.propose(model, f"later{MARKUP}", wait_pending=False)
    rows = page.locator("#verdicts tbody tr")
    expect(rows.locator(".badge")).to_have_text(["pending", "rejected", "accepted"])
    expect(rows.nth(1)).to_contain_text(rejected.reason)
    expect(rows.nth(2)).to_contain_text(f"{MARKUP} proposal by ana{accepted.reason}")
    expect(page.locator("#features tbody tr")).to_contain_text([MARKUP])
    expect(page.locator("#features .badge")).to_have_text(["provisional"])
    expect(page.locator("#pending")).to_contain_text(f"later{MARKUP}")
    expect(tooltip()).to_contain_text(f"accepted {MARKUP}")
    assert page.locator("img").count() == 0

    page.get_by_label("Filter verdicts by status").select_option("rejected")
    expect(rows.get_by_role("link")).to_have_text(["noise"])
    page.set_viewport_size({"width": 360, "height": 740})
    expect(page.locator("html")).to_have_js_property("scrollWidth", 360)

    site.send(site.topics.control, {"model": "m", "action": MARKUP})
    page.get_by_role("link", name="Pipeline").click()
    expect(page.locator("#letters")).to_contain_text(MARKUP)
    expect(page.locator("#letters").get_by_role("link")).to_have_text(["m"])
    assert page.locator("img").count() == 0
    assert all(url.startswith(site.worker.url) for url in requests)


def test_the_users_own_model_is_shown_with_gains_vetoes_and_what_has_shipped(site, page):
    model, wide = "own", np.random.default_rng(1).normal(size=(600, 30))
    fields = {"bend": X, "wide": wide, "small": NOISE, "user": np.arange(600) // 2}
    y = 2 * X**2 + wide.sum(axis=1) / 2 + NOISE + ERROR
    site.client.configure(model, baseline=MARKUP, groups=["user"], min_gain=0.2)
    site.client.observe(model, y, fields, ids=range(600))
    page.goto(f"{site.worker.url}/#/models/{model}")
    enter_token(page, "sesame")
    expect(page.locator("#judged dd")).to_have_text(["gaussian", MARKUP, "user", "20%"])
    expect(page.locator("#model-notices")).to_contain_text(f"needs the field '{MARKUP}'")

    site.client.observe(model, y, {MARKUP: ERROR}, ids=range(600))
    small = site.client.propose(model, "small")
    site.client.propose(model, "bend")
    site.client.propose_vector(model, "wide")
    site.client.configure(model, baseline_inputs=["bend"])
    expect(page.locator("#features .badge")).to_have_text(["shipped", "provisional"])
    expect(page.locator("#features tbody tr")).to_contain_text(["%curve", "%vector, 30 terms"])
    expect(page.locator("#verdicts tr", has_text="veto: min gain")).to_contain_text(small.reason)
    expect(page.locator("#model-notices")).not_to_contain_text("needs the field")
    assert page.locator("img").count() == 0
    page.set_viewport_size({"width": 360, "height": 740})
    expect(page.locator("html")).to_have_js_property("scrollWidth", 360)


def test_an_outage_is_said_and_history_outlives_the_worker(site, page):
    model = ".."  # In a path, the browser would take it for a step up.
    page.emulate_media(color_scheme="dark")
    page.goto(f"{site.worker.url}/#/models/{quote(model)}")
    enter_token(page, "sesame")
    expect(page.get_by_text("No such model yet")).to_be_visible()
    site.client.observe(model, X + ERROR, {"x": X})
    site.client.propose(model, "x")
    expect(page.locator("#verdicts .badge")).to_have_text(["accepted"])

    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
    page.get_by_role("button", name="Dark theme").press("Enter")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")

    site.worker.kill()
    expect(page.get_by_role("alert")).to_contain_text("The worker does not answer.")
    expect(page.locator("#verdicts .badge")).to_have_text(["accepted"])

    page.goto(f"{site.start_worker().url}/#/models/{quote(model)}")
    enter_token(page, "sesame")
    expect(page.locator("#verdicts .badge")).to_have_text(["accepted"])
    expect(page.locator("#wealth-chart .trace").last.locator(".point")).to_have_count(1)


def test_words_of_a_later_release_are_shown_plain(site, page):
    site.client.observe("later", X + ERROR, {"x": X})
    site.client.propose("later", "x")

    def reword(route):
        history = route.fetch().json()
        history["model"]["state"] = "migrating"
        history["model"]["selected"][0]["state"] = "dormant"
        route.fulfill(json=history)

    def reword_ledger(route):
        ledger = route.fetch().json()
        ledger["entries"][0] |= {"action": "upgrade", "status": "deferred"}
        route.fulfill(json=ledger)

    page.goto(f"{site.worker.url}/#/models/later")
    expect(page.get_by_label("Token")).to_be_visible()
    page.route("**/api/history?*", reword)
    page.route("**/api/ledger?*", reword_ledger)
    enter_token(page, "sesame")
    for word in ("migrating", "dormant", "deferred"):
        expect(page.locator(".badge", has_text=word)).to_have_class("badge")
    expect(page.locator("#verdicts")).to_contain_text("upgrade order")
    page.unroute_all(behavior="wait")


def test_a_topic_that_is_not_read_is_named_and_the_page_stays_live(servers, tmp_path, page):
    with Service(servers, tmp_path) as service:
        service.configure('[[topics]]\ntopic = "absent"\nmodel = "m"\ntarget = "y"\n')
        page.goto(f"{service.start_worker().url}/#/pipeline")
        expect(page.locator("#trouble")).to_contain_text("the topic absent does not exist")
        expect(page.locator("#lag tr", has_text="not read")).to_contain_text("absent does not")
        expect(page.locator("#connection")).to_have_text("Live")
        page.goto("about:blank")
