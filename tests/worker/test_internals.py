"""The check of the libraries' private parts, with each part really taken away."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType

import aiokafka
import pytest

import stream_app
from stream_app.engine.errors import InputError
from stream_app.worker.internals import PARTS, check_internals, function_at, users_of


def named(part):
    return rf"^(faust-streaming|aiokafka|kafka-python) \d+\.\d+.* \S+\.{part.name}, which"


def without(code, name):
    inner = (without(c, name) if isinstance(c, CodeType) else c for c in code.co_consts)
    names = ("renamed" if each == name else each for each in code.co_names)
    return code.replace(co_names=tuple(names), co_consts=tuple(inner))


def test_the_installed_libraries_have_every_part():
    assert check_internals() is None


@pytest.mark.parametrize("part", [p for p in PARTS if not p.of_instance], ids=lambda p: p.name)
def test_a_deleted_part_is_named(part, monkeypatch):
    owner = resolve_name(part.owner)
    for holder in getattr(owner, "__mro__", [owner]):
        if part.name in vars(holder):
            monkeypatch.delattr(holder, part.name)
    with pytest.raises(InputError, match=named(part)):
        check_internals()


@pytest.mark.parametrize(("part", "user"), [(p, user) for p in PARTS for user in users_of(p)])
def test_a_part_that_the_library_no_longer_sets_or_uses_is_named(part, user, monkeypatch):
    function = function_at(user)
    monkeypatch.setattr(function, "__code__", without(function.__code__, part.name))
    with pytest.raises(InputError, match=named(part)):
        check_internals()


def test_a_release_that_renames_an_attribute_is_refused(tmp_path):
    shutil.copytree(Path(aiokafka.__file__).parent, tmp_path / "aiokafka")
    source = tmp_path / "aiokafka/consumer/consumer.py"
    source.write_text(source.read_text().replace("self._isolation_level", "self._isolation"))
    path = os.pathsep.join([str(tmp_path), str(Path(stream_app.__file__).parents[1])])
    check = "from stream_app.worker.internals import check_internals; check_internals()"
    result = subprocess.run(
        [sys.executable, "-c", check],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert f"aiokafka {version('aiokafka')} no longer has or uses" in result.stderr
    assert "AIOKafkaConsumer._isolation_level" in result.stderr


def test_every_private_attribute_that_the_worker_reaches_for_is_listed():
    root = Path(stream_app.__file__).parent
    files = [*root.glob("worker/*.py"), *root.glob("adapters/kafka_*.py")]
    code = "".join(path.read_text() for path in files if path.name != "internals.py")
    reached = set(re.findall(r"(?<!\bself)(?<!\bos)\.(_[a-z]\w*)", code))
    assert "_isolation_level" in reached
    assert reached - {"_replace", "_asdict"} <= {part.name for part in PARTS}
