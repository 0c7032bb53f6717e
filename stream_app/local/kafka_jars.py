"""Apache Kafka's jars, resolved by Maven, which honours the user's mirror and proxy settings."""

import shutil
from importlib import resources
from pathlib import Path

from stream_app.local.cache import cached, fetch_log
from stream_app.local.process import Child
from stream_app.local.programs import find_maven
from stream_app.local.progress import Progress

KAFKA_VERSION = "4.3.2"
_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def find_kafka_jars(java: Path, progress: Progress) -> Path:
    """The folder that holds the broker's jars."""
    what = f"Apache Kafka {KAFKA_VERSION}"

    def fill(jars: Path) -> None:
        scratch = jars / "maven"
        scratch.mkdir()
        pom = scratch / "pom.xml"
        pom.write_bytes(resources.files("stream_app.local").joinpath("pom.xml").read_bytes())
        command = [
            str(find_maven(progress)),
            "--batch-mode",
            "--strict-checksums",
            f"--file={pom}",
            f"-Dmaven.repo.local={scratch / 'repository'}",
            f"-Dkafka.version={KAFKA_VERSION}",
            f"-DoutputDirectory={jars}",
            "-DincludeScope=runtime",
            _COPY_DEPENDENCIES,
        ]
        environment = {"JAVA_HOME": str(java.resolve().parents[1])}
        Child(f"Fetching {what} with Maven", command, fetch_log(jars), environment).finish()
        shutil.rmtree(scratch)

    return cached(f"kafka-{KAFKA_VERSION}", what, fill, progress)
