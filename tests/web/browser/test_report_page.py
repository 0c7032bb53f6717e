"""The report in Chromium, opened as a file."""

import numpy as np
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
    expect(page.locator("#verdicts strong")).to_have_text([MARKUP, breakout])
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
    expect(page.locator("#verdicts [data-label=Gain]")).to_contain_text("%curve")
    expect(page.locator("#coefficients tr:visible")).to_have_count(0)
    page.locator("#coefficients summary").first.click()
    expect(page.get_by_text(f"x [{MARKUP}]")).to_be_visible()
    assert page.locator("img").count() == 0
