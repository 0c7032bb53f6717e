"""The SDK's own client drives the server, against a real worker."""

import asyncio
import json
import os
import shlex
import sys
import uuid

import mcp
import msgspec
import numpy as np
import pytest

from stream_app import Client
from stream_app.assistant import spending
from stream_app.assistant.server import AssistantServer
from stream_app.assistant.tools import AssistantTools
from tests.cli.harness import run
from tests.service.harness import eventually

ROWS = 600


class Refusal(Exception):
    pass


def unwrap(result):
    (text,) = result.content
    if result.is_error:
        raise Refusal(text.text)
    assert json.loads(text.text) == result.structured_content
    return result.structured_content


def caller(client, model, *, models=(), timeout=30, **options):
    """Each call goes to a new server, so nothing can rest on what one remembers."""

    async def call(tool, arguments):
        tools = AssistantTools(client, "assistant", models, timeout)
        async with mcp.Client(AssistantServer(tools, **options)) as session:
            return await session.call_tool(tool, arguments)

    def ask(tool, **arguments):
        given = arguments if tool == "list_models" else {"model": model} | arguments
        return unwrap(asyncio.run(call(tool, given)))

    return ask


def fill(client, service, model, **more):
    size, noise, other = np.random.default_rng(0).lognormal(size=(3, ROWS))
    features = {"size": size, "other": other, "shop": ["a", "b"] * (ROWS // 2), **more}
    y = np.log(size) + np.log(noise)
    client.observe(model, y, features | {"leak": y}, ids=range(ROWS))
    eventually(lambda: service.view(model).get("rows") == ROWS)


@pytest.fixture(scope="module")
def client(service):
    with service.reader() as reader:
        yield reader


@pytest.fixture
def model(client, service):
    name = f"m-{uuid.uuid4().hex[:8]}"
    fill(client, service, name)
    client.transfer(name, "shared", "assistant", share=0.5)
    return name


@pytest.fixture
def ask(client, model):
    return caller(client, model)


def accounts(client, model):
    return {each.name: each for each in client.status(model).accounts}


def test_a_session_over_stdio(service, client, model):
    arguments = ["-m", "stream_app", "mcp", "--model", model, "--by", "ana", "--ref", "PR 7"]
    command = mcp.StdioServerParameters(
        command=sys.executable, args=arguments, env=os.environ | service.environment
    )
    shared, strays = accounts(client, model)["shared"], []

    async def note(message):  # A line that is no protocol arrives as an exception.
        strays.extend([message] * isinstance(message, Exception))

    async def converse():
        async with mcp.Client(command, message_handler=note) as session:

            async def ask(tool, **arguments):
                return unwrap(await session.call_tool(tool, arguments))

            tools = {each.name: each for each in (await session.list_tools()).tools}
            spending = {name for name, each in tools.items() if not each.annotations.read_only_hint}
            assert (len(tools), spending) == (7, {"check", "propose"})
            assert all(each.description and each.output_schema for each in tools.values())
            assert "wealth" in session.instructions

            (listed,) = (await ask("list_models"))["models"]
            assert (listed["model"], listed["account"]["wealth"]) == (model, 0.025)
            fields = (await ask("list_fields", model=model))["fields"]
            kinds = {each["name"]: each["kind"] for each in fields}
            assert kinds == dict.fromkeys(["leak", "other", "size"], "number") | {
                "shop": "category"
            }

            idea = {"model": model, "name": "bulk", "expression": "log(size)"}
            checked, proposed = await ask("check", **idea), await ask("propose", **idea)
            assert (checked["verdict"]["status"], checked["now"]) == ("passed", "passed")
            assert (proposed["verdict"]["status"], proposed["now"]) == ("accepted", "provisional")
            assert checked["account"]["wealth"] < 0.025 < proposed["account"]["wealth"]
            assert proposed["verdict"]["p_value"] is None
            (feature,) = (await ask("list_features", model=model))["features"]
            assert feature["expression"] == "log(size)"
            story = (await ask("why", model=model, name="bulk"))["entries"]
            assert [(e["action"], e["source"], e["by"], e["ref"]) for e in story] == [
                (action, "assistant", "ana", "PR 7") for action in ("propose", "check")
            ]

    asyncio.run(converse())
    assert strays == []
    assert accounts(client, model)["shared"] == shared


def test_it_finds_an_aggregate_whose_own_field_stays_unlisted(service, client):
    rng, minute = np.random.default_rng(0), np.arange(3_000)
    shop = rng.integers(60, size=3_000)
    y = rng.normal(size=(60, 3))[shop, minute // 1_000] + rng.normal(size=3_000)
    client.configure("mcp-past", label_delay="10m", sources={"assistant": 0.5})
    client.observe("mcp-past", y, {"shop": shop}, times=1.7e9 + 60 * minute)
    service.await_view("mcp-past", rows=3_000)
    ask = caller(client, "mcp-past")
    assert ask("list_models", search="mcp-past")["models"][0]["past_labels"]
    result = ask("propose", name="lately", expression='mean(target(), by=shop, over="8h")')
    assert result["verdict"]["status"] == "accepted"
    assert [each["name"] for each in ask("list_fields")["fields"]] == ["shop"]


def test_with_no_account_it_names_the_command_that_opens_one(
    service, client, model, ask, monkeypatch
):
    client.control(model, "reset")
    with pytest.raises(Refusal, match=r"spent nothing.*no account") as refusal:
        ask("propose", name="other")
    assert client.status(model).tested == 0
    assert ask("list_models", search=model)["models"][0]["account"] is None

    for variable, value in service.environment.items():
        monkeypatch.setenv(variable, value)
    assert run(*shlex.split(str(refusal.value).partition("run: stream-app ")[2])).code == 0
    assert ask("propose", name="other")["verdict"]["status"] == "rejected"
    assert {name: each.tested for name, each in accounts(client, model).items()} == {
        "shared": 0,
        "assistant": 1,
    }


def test_a_repeat_is_free_and_says_where_the_name_stands_now(client, model, ask):
    idea = {"name": "bulk", "expression": "log(size)"}
    first = ask("propose", **idea)
    client.retire(model, "bulk")
    again = ask("propose", **idea)
    assert (again["verdict"], again["account"]) == (first["verdict"], first["account"])
    assert (first["repeat"], again["repeat"], again["now"]) == (False, True, "free")
    anew = ask("propose", **idea, attempt=2)
    assert (anew["repeat"], anew["now"], anew["account"]["tested"]) == (False, "provisional", 2)


def test_a_timeout_gives_no_verdict_and_its_retry_is_the_same_event(service, own_service, model):
    own_service.create_topics()  # No worker reads them, while the shared one answers over HTTP.
    settings = msgspec.structs.replace(own_service.settings, http_port=service.worker.port)
    with Client(settings=settings) as unheard:
        unheard.observe("warm", [1.0], {"x": [1.0]})
        ask = caller(unheard, model, timeout=2)
        results = [ask("propose", name="size") for _ in range(2)]
    assert [(each["verdict"], each["now"]) for each in results] == [(None, "free")] * 2
    assert "verdict is unknown" in results[0]["advice"]
    first, second = own_service.events(own_service.topics.candidates)
    assert first == second


def test_a_pending_test_is_told_as_such_and_followed(service, client, model, ask, monkeypatch):
    gaps = np.arange(ROWS) % 8  # Each field has enough rows, and the two together have not.
    a, b = (np.where(gaps == at, np.nan, np.sin(np.arange(ROWS) + at)) for at in (0, 1))
    client.observe(model, None, {"a": a, "b": b}, ids=range(ROWS))
    eventually(lambda: len(client.fields(model).fields) == 6)
    monkeypatch.setattr(spending, "MOST_WAITING", 1)

    idea = {"name": "ab", "expression": "a * b"}
    for result in (ask("check", **idea), ask("check", **idea)):
        assert (result["verdict"]["status"], result["now"]) == ("pending", "pending")
        assert result["account"]["tested"] == 0
    with pytest.raises(Refusal, match="wait for rows"):
        ask("check", name="ratio", expression="a / b")

    client.observe(model, None, {"a": np.nan_to_num(a)}, ids=range(ROWS))
    service.await_view(model, tested=1)
    result = ask("check", **idea)
    assert (result["verdict"]["status"], result["account"]["tested"]) == ("rejected", 1)


def test_it_cannot_take_anothers_name_or_allow_a_leak(client, model, ask):
    client.check(model, "theirs", expression="log(size)", source="ana")
    taken = ask("propose", name="theirs", expression="log(size)")
    assert (taken["verdict"]["code"], taken["now"]) == ("name_in_use", "passed")
    assert ask("propose", name="leak")["verdict"]["status"] == "held"
    for extra in ({"source": "ana"}, {"replace": True}, {"allow_leak": True}):
        with pytest.raises(Refusal, match="takes no"):
            ask("propose", name="size", **extra)
    for tool in ("adopt", "retire", "release", "configure", "reset", "delete"):
        with pytest.raises(Refusal, match="Unknown tool"):
            ask(tool, name="theirs")
    with pytest.raises(Refusal, match="Unknown tool"):
        caller(client, model, check_only=True)("propose", name="size")
    assert client.status(model).selected == []


def test_what_could_only_wait_or_would_harm_others_is_refused_unsent(client, model, ask):
    def refused(words, **idea):
        with pytest.raises(Refusal, match=words):
            ask("check", **{"name": "x"} | idea)

    refused("did you mean 'size'", expression="log(sise)")
    refused(r"character 6.*\*\* for a power", expression="size ^ 2")
    refused("would hide", name="other", expression="log(size)")
    refused("the model's own", name="∑x", expression="log(size)")
    refused("neither `values` nor `categorical`", expression="log(size)", categorical=True)
    client.configure(model, min_rows=1_000)
    refused("about 600 rows carry 'size', and a test needs 1,000", name="size")
    client.configure(model, min_rows=500, max_features=1)
    client.check(model, "size", source="ana")
    refused("would push out", expression="log(size)")
    client.control(model, "pause")
    refused("is paused", name="other")
    assert client.ledger(model, source="assistant", status="pending,skipped").entries == []
    assert accounts(client, model)["assistant"].tested == 0


def test_a_model_whose_names_have_no_owners_is_refused(client, service):
    client.configure("mcp-old", algorithm=1, sources={"assistant": 0.5})
    fill(client, service, "mcp-old")
    with pytest.raises(Refusal, match="configure mcp-old algorithm=2"):
        caller(client, "mcp-old")("propose", name="size")


def test_other_models_are_neither_shown_nor_made(service, client, model):
    missing = f"{model}x"
    ask = caller(client, model, models=[missing])
    assert ask("list_models")["models"] == []
    for tool, more in (("list_fields", {}), ("search_ledger", {}), ("propose", {"name": "size"})):
        for name in (model, missing):
            with pytest.raises(Refusal, match=f"no model '{name}' for you; see list_models$"):
                ask(tool, model=name, **more)
    assert service.view(missing) == {}


def test_long_lists_come_in_pages_and_p_values_follow_the_disclosure(service, client):
    model, names = "mcp; $(wide)\n", [f"f{index:02}" for index in range(60)]
    client.configure(model, disclosure="full")
    columns = np.random.default_rng(1).normal(size=(60, ROWS))
    fill(client, service, model, **dict(zip(names, columns, strict=True)))
    client.propose_many(model, names=names[:30])
    ask = caller(client, model)

    first = ask("list_fields", search="F")
    rest = ask("list_fields", search="F", offset=first["next"])
    assert [each["name"] for each in first["fields"] + rest["fields"]] == names
    assert (len(first["fields"]), first["total"], rest["next"]) == (50, 60, None)
    newer = ask("search_ledger", status="rejected")
    older = ask("search_ledger", status="rejected", before=newer["next"])
    assert [each["name"] for each in newer["entries"] + older["entries"]] == names[:30][::-1]
    assert ask("search_ledger", mine=True)["entries"] == []

    assert newer["entries"][0]["verdict"]["p_value"] > 0
    client.configure(model, disclosure="rounded")
    assert ask("why", name="f29")["entries"][0]["verdict"]["p_value"] is None
    with pytest.raises(Refusal, match="run: stream-app transfer MODEL shared assistant --share"):
        ask("check", name="size")
