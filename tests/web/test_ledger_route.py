"""The ledger's route, on a real worker and a real Redis."""

import json
from urllib.parse import urlencode

import pytest

from tests.service.harness import eventually

BEARER = {"Authorization": "Bearer sesame"}
MODEL = "ledger/../é?&"


def ask(site, query):
    status, body = site.worker.get(f"/api/ledger?{query}", BEARER)
    return status, json.loads(body)


def test_it_is_searched_and_paged(site):
    def found(**query):
        return ask(site, urlencode({"model": MODEL, **query}))[1]

    names = [f"Café {number}" for number in range(1200)]
    site.send(site.topics.candidates, {"model": MODEL, "names": names, "by": "Zoë & co"})
    first = eventually(lambda: found(limit=1000).get("next") and found(limit=1000))
    rest = found(limit=1000, before=first["next"], search="", status="")
    assert [each["name"] for each in first["entries"] + rest["entries"]] == names[::-1]
    assert (rest["next"], rest["forgotten"]) == (None, 0)
    (entry,) = found(search="CAFE 1199", by="Zoë & co", status="pending")["entries"]
    assert (entry["number"], entry["action"], entry["p_value"]) == (1200, "propose", None)
    assert found(name="cafe 1199")["entries"] == []
    assert "is no status" in found(status="good")["error"]


def test_it_needs_the_token(site):
    assert site.worker.get("/api/ledger?model=m")[0] == 401


@pytest.mark.parametrize(
    ("query", "status", "words"),
    [
        ("name=a", 400, "name a model"),
        ("model=nobody", 404, "there is no model 'nobody'"),
        ("model=%ff", 404, "there is no model"),
        ("model=m&limit=1001", 400, "`limit` must be a whole number from 1 to 1,000, not '1001'"),
        ("model=m&before=soon", 400, "`before` must be a whole number"),
        ("model=m&before=0", 400, "`before` must be a whole number"),
        ("model=m&nmae=a", 400, "'nmae' is no parameter; use model, name"),
        ("model=m&status=held&status=passed", 400, "`status` is given twice"),
    ],
)
def test_a_bad_request_is_told_why(site, query, status, words):
    answer = ask(site, query)
    assert answer[0] == status
    assert words in answer[1]["error"]
