"""The example workflow's script, run as GitHub would run it, in a repository of features."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import yaml

WORKFLOW = yaml.safe_load((Path(__file__).parents[2] / "examples/ci/features.yml").read_text())
(JOB,) = WORKFLOW["jobs"].values()
STEP = JOB["steps"][-1]
MODEL = "ci-example"
SHELL_TEXT = "$(touch ran) `touch ran`\"; touch ran; '"


class Repository:
    def __init__(self, folder, service):
        self.folder, self.temporary = folder / "repository", folder
        (self.folder / "features").mkdir(parents=True)
        self.environment = os.environ | JOB["env"] | service.environment
        self.environment |= {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "MODEL": MODEL,
        }
        self.git("init")

    def git(self, *words):
        command = ["git", "-c", "user.name=Ana", "-c", "user.email=ana@example.test", *words]
        return subprocess.check_output(command, cwd=self.folder, env=self.environment, text=True)

    def commit(self, files):
        for name, formula in files.items():
            path = self.folder / "features" / f"{name}.expr"
            path.unlink() if formula is None else path.write_text(f"{formula}\n")
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=Change")
        return self.git("rev-parse", "HEAD").strip()

    def job(self, event, base):
        """Give the exit code, the job's summary and its errors."""
        summary = self.temporary / "summary.md"
        summary.write_text("")
        context = {"BASE": base, "BY": f"-{SHELL_TEXT}", "REF": event}
        assert context.keys() == {name for name in STEP["env"] if "STREAM_APP" not in name}
        context |= {"GITHUB_EVENT_NAME": event, "GITHUB_STEP_SUMMARY": str(summary)}
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEP["run"]],
            cwd=self.folder,
            env=self.environment | context | {"RUNNER_TEMP": str(self.temporary)},
            capture_output=True,
            text=True,
        )
        assert not (self.folder / "ran").exists()
        return done.returncode, summary.read_text(), done.stderr


def test_nothing_is_pasted_into_a_script():
    assert [step for step in JOB["steps"] if "${{" in step.get("run", "")] == []


def test_a_feature_is_checked_adopted_revised_and_retired(service, tmp_path):
    reader, repository = service.reader(), Repository(tmp_path, service)
    size, noise = np.random.default_rng(0).lognormal(size=(2, 1000))
    service.client.observe(MODEL, np.log(size * noise), {"size": size})

    def selected():
        return {each.name: each.expression for each in reader.status(MODEL).selected}

    start, _ = repository.commit({}), repository.commit({"bulk": "sqrt(size)"})
    first = code, summary, errors = repository.job("pull_request", start)
    assert (code, summary.splitlines()[0]) == (0, f"### Passed: `bulk` for `{MODEL}`"), errors
    added = repository.commit({})
    assert repository.job("pull_request", start) == first
    assert (reader.status(MODEL).tested, selected()) == (1, {})
    assert repository.job("push", start)[0] == 0

    revised = repository.commit({"bulk": "log(size)"})
    assert repository.job("pull_request", added)[0] == 0
    assert selected() == {"bulk": "sqrt(size)"}
    assert repository.job("push", added)[0] == 0
    assert selected() == {"bulk": "log(size)"}

    repository.commit({"bulk": None})
    assert repository.job("pull_request", revised)[:2] == (0, "### Merging retires `bulk`\n")
    assert repository.job("push", revised)[0] == 0
    assert selected() == {}
    assert {each.by for each in reader.why(MODEL, "bulk")} == {f"-{SHELL_TEXT}"}


def test_bad_names_formulas_and_bases_fail_the_job(service, tmp_path):
    repository = Repository(tmp_path, service)
    start, named = repository.commit({}), repository.commit({SHELL_TEXT: "size"})
    code, _, errors = repository.job("pull_request", start)
    assert (code, errors[:14]) == (1, "Name a feature")
    repository.commit({"odd": SHELL_TEXT})
    code, summary, _ = repository.job("pull_request", named)
    assert (code, summary[:21]) == (1, "### No verdict: `odd`")
    assert repository.job("pull_request", "0" * 40)[0] != 0
