"""What `import` does before it needs a server."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_app.cli.main import command_module, main
from stream_app.runtime.journal.transfer import check_export, export_model
from tests.runtime.rig import Rig


@pytest.fixture
def content():
    rig = Rig()
    rig.order("configure", settings={"window": 500})
    return export_model(rig.store, rig.settings, "m")


def test_an_export_may_come_through_a_pipe(content, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as threads:
        threads.submit(pipe.write_bytes, content)
        assert command_module("import")._read_checked(pipe) == ("m", content)


def test_a_file_that_changes_after_its_trial_is_refused(content, tmp_path, monkeypatch, capsys):
    def check_and_overwrite(*arguments):
        export = check_export(*arguments)
        file.write_bytes(content[::-1])
        return export

    (file := tmp_path / "m.export").write_bytes(content)
    monkeypatch.setattr(command_module("import"), "check_export", check_and_overwrite)
    assert main(["import", str(file)]) == 1
    assert "changed while it was read" in capsys.readouterr().err
