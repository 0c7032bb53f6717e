"""What the dashboard asks of a worker."""

import asyncio
import json
from contextlib import suppress
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from stream_app.runtime.ports import Outage
from stream_app.web.pipeline import Pipeline
from tests.service.harness import Service, eventually

BEARER = {"Authorization": "Bearer sesame"}


def test_only_the_page_and_its_files_are_open(site):
    expected = {
        "/": 200,
        "/static/app.js": 200,
        "/static/plotly.min.js": 200,
        "/api/pipeline": 401,
        "/api/overview": 401,
        "/api/dead-letters": 401,
        "/api/history?model=m": 401,
    }
    assert {path: site.worker.get(path)[0] for path in expected} == expected
    expected = {"/static/other.js": 404, "/api/history": 400, "/api/history?model=nobody": 404}
    expected |= {"/api/dead-letters?before=soon": 400, "/api/overview": 200}
    assert {path: site.worker.get(path, BEARER)[0] for path in expected} == expected


def test_the_page_has_a_strict_policy_and_its_files_are_sent_once(site):
    with urlopen(site.worker.url) as response:
        policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    address = f"{site.worker.url}/static/app.js"
    with urlopen(address) as response:
        again = Request(address, headers={"If-None-Match": response.headers["ETag"]})
    with pytest.raises(HTTPError, match="304"):
        urlopen(again)


def test_the_newest_dead_letters_are_listed_without_their_bytes_and_lag_drains(site):
    site.send(site.topics.dead_letters, b"not a letter")
    offsets = site.send(site.topics.observations, *[b"{private"] * 25, partition=2)

    def drained():
        view = json.loads(site.worker.get("/api/pipeline", BEARER)[1])
        lag = sum(sum(topic["lag"]) for topic in view["topics"])
        return (view["dead_letters"], view["dead_letter_count"]) == (26, 25) and lag == 0 and view

    view = eventually(drained)
    letters = view["recent_dead_letters"]
    assert [(each["partition"], each["offset"]) for each in letters] == [
        (2, offset) for offset in offsets[-20:]
    ]
    assert {each["reason"] for each in letters} == {"not_json"}
    assert "original" not in letters[0]
    older = json.loads(
        site.worker.get(f"/api/dead-letters?before={view['older_dead_letters']}", BEARER)[1]
    )
    assert ([each["offset"] for each in older["letters"]], older["next"]) == (offsets[4::-1], None)


def test_lag_is_known_for_partitions_that_no_worker_owns(servers, tmp_path):
    with Service(servers, tmp_path) as idle:
        idle.configure('[[topics]]\ntopic = "absent"\nmodel = "m"\ntarget = "y"\n')
        idle.create_topics()
        idle.send(idle.topics.candidates, {}, {}, {}, partition=1)

        def survey():
            # A new broker has no group coordinator until a moment after it is first asked for one.
            with suppress(Outage):
                return asyncio.run(Pipeline(idle.settings, idle.log).view())

        view = eventually(survey)
    lag = {each.topic: each.lag for each in view.topics}
    assert lag[idle.topics.candidates] == [0, 3, 0, 0]
    assert lag[idle.topics.journal] == [0, 0, 0, 0]
    assert lag["absent"] is None
