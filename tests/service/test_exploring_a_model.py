"""`explore --model`, against a real worker."""

import pytest

from benchmarks.explore import planted
from stream_app import Client
from tests.cli.harness import run


def test_a_served_model_explores_from_its_own_account(service, monkeypatch):
    for name, value in service.environment.items():
        monkeypatch.setenv(name, value)
    y, X, times, _ = planted(0, 2_400, hours=6)
    client, model = service.client, "explored"
    client.observe(model, y, X[["shop", "amount", "income", "load"]], times=times)
    service.await_view(model, received=len(y))
    assert "may not spend another's" in run("explore", "--model", model).refusal

    client.transfer(model, "shared", "explore", share=0.5)
    found = run("explore", "--model", model, "--json", "--by=ana").json
    accepted = {each["expression"] for each in found if each["status"] == "accepted"}
    assert accepted >= {"amount / income", 'mean(load, by=shop, over="6h")'}
    accounts = {each.name: each for each in Client().status(model).accounts}
    assert accounts.keys() == {"shared", "explore"}
    assert (accounts["shared"].wealth, accounts["shared"].tested) == (0.025, 0)
    # The search took half of 0.025, and every proposal was accepted.
    assert accounts["explore"].wealth == pytest.approx(0.0125 + 0.05 * len(found))
    assert Client().why(model, "amount_per_income")[0].by == "ana"

    assert run("explore", "--model", model).out == "explored: nothing was found.\n"
