"""The report in Chromium, opened as a file."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.cli.harness import run, save

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_report_needs_no_other_file_and_markup_stays_text(page, tooltip, tmp_path):
    x, noise, error = np.random.default_rng(0).normal(size=(3, 300))
    target, breakout = f"y{MARKUP}", f"</script><!--$main{MARKUP}"
    file = save(tmp_path / f"{MARKUP}.csv", **{MARKUP: x, breakout: noise, target: x + error})
    report, requests = tmp_path / "out.html", []
    assert run("select", file, "--target", target, "--report", report).code == 0

    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Features for {target}")
    expect(page.locator("#summary")).to_contain_text(file.name)
    expect(page.locator("#verdicts .lead strong")).to_have_text([MARKUP, breakout])
    expect(page.locator("#verdicts .badge")).to_have_text(["accepted", "rejected"])
    expect(page.locator("#coefficients")).to_contain_text(MARKUP)
    expect(tooltip()).to_contain_text(f"accepted {MARKUP}")
    assert page.locator("img").count() == 0
    assert requests == [report.as_uri()]


def test_the_report_has_settings_gains_and_folded_terms(page, tmp_path):
    x, error, user = np.random.default_rng(0).normal(size=(3, 900))
    kinds = np.array(["bus", "car", MARKUP])[np.digitize(x**2 + error / 2, [0.3, 1.5])]
    file = save(tmp_path / "f.csv", x=x, kind=kinds, **{MARKUP: user.argsort() // 3})
    options = ["--family=multinomial", "--shape=auto", "--groups", MARKUP]
    assert run("select", file, "--target=kind", *options, "--report", tmp_path / "r.html").code == 0

    page.goto((tmp_path / "r.html").as_uri())
    expect(page.locator("#judged dd")).to_have_text(["multinomial", MARKUP, "auto"])
    expect(page.locator("#verdicts td.lead")).to_contain_text("x number, curve")
    expect(page.locator("#coefficients tr:visible")).to_have_count(0)
    page.locator("#coefficients summary").first.click()
    expect(page.get_by_text(f"x [{MARKUP}]")).to_be_visible()
    assert page.locator("img").count() == 0


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """The report of 3,000 columns, with a leak in two parts, a category and a very long name."""
    folder, rng = tmp_path_factory.mktemp("wide"), np.random.default_rng(0)
    most, cause, error, *noise = rng.normal(size=(3_003, 200)).round(2)
    hour = np.array([10, 2, 10, 9])[np.arange(200) % 4]
    least = cause + hour / 3 + error / 2
    columns = {"most": 4 * most, "least": least, "cause" * 40: cause, "hour": hour}
    columns |= {f"n{at}": each for at, each in enumerate(noise)}
    file, report = save(folder / "f.csv", y=4 * most + least, **columns), folder / "r.html"
    options = ["--categorical=hour", "--ignore=n1??", "--report", report]
    assert run("select", file, "--target=y", *options).code == 0
    return report.as_uri()


def test_a_wide_report_with_a_leak_on_a_phone(page, wide):
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(wide)
    rows = page.locator("#verdicts tbody tr")
    expect(rows.first.locator(".badge.warn")).to_have_text(["accepted", "leak?"])
    expect(rows.first).to_contain_text("'least', which is held, needs it")
    expect(rows.first.locator("[data-label=Gain]")).to_have_text(re.compile(r"\d+%\d+% to \d+%"))
    expect(page.locator("#verdicts .badge.good")).to_have_count(2)
    expect(page.locator("#tiles")).to_contain_text("1 may leak, 1 heldDiscovery")
    statuses = ["Any status", "accepted", "held", "rejected"]
    expect(page.locator("#verdict-status option")).to_have_text(statuses)

    wealth = page.locator(".tile", has_text="Alpha wealth").locator(".value").inner_text()
    drawn = f"Alpha wealth, from 0.05 to {wealth}"
    expect(page.locator("#wealth-chart .plot")).to_have_attribute("aria-label", drawn)

    page.get_by_text("3 levels, against 10").click()
    levels = page.locator("#coefficients details tbody tr")
    expect(levels).to_contain_text(["hour=225%", "hour=925%", "hour=1050%reference"])
    page.get_by_text("100 columns").click()
    expect(page.get_by_text("n198, n199")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    expect(rows).to_have_count(29)
    page.get_by_label("Filter verdicts by name").fill("n2999")
    expect(rows).to_contain_text(["No clear gain"])


def test_on_paper_nothing_is_folded_pale_or_past_the_edge(page, wide):
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 1000, "height": 800})
    page.goto(wide)
    expect(page.locator("#wealth-chart .point").first).to_be_attached()
    # As in printing, the page is laid out for the paper only after the event, and no script runs.
    past_the_edge = page.evaluate("""() => {
        dispatchEvent(new Event("beforeprint"));
        for (const sheet of document.styleSheets)
            for (const rule of sheet.cssRules)
                if (rule.media?.mediaText === "print") rule.media.mediaText = "all";
        document.body.style.width = "500px";
        return [...document.querySelectorAll("main :is(td, p, dd, summary, text, .point)")]
            .filter((each) => each.getBoundingClientRect().right > 501)
            .map((each) => each.outerHTML);
    }""")
    assert past_the_edge == []
    expect(page.locator("body")).to_have_css("color", "rgb(26, 31, 43)")
    expect(page.locator("#verdicts tbody tr").first).to_have_css("break-inside", "avoid")
    expect(page.locator("details:not([open])")).to_have_count(0)
    expect(page.get_by_text("Printed: 200 of 2,904 verdicts")).to_be_visible()
    expect(page.locator("input:visible, select:visible, button:visible")).to_have_count(0)

    page.evaluate("dispatchEvent(new Event('afterprint'))")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    expect(page.locator("details[open]")).to_have_count(0)
    expect(page.locator("#verdicts tbody tr")).to_have_count(29)
