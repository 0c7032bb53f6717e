"""Apache Kafka's jars, resolved by Maven, which honours the user's mirror and proxy settings."""

import os
import shutil
import ssl
from pathlib import Path

from stream_app.local.cache import cache_directory, cached, fetch_log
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
        pom = shutil.copy(Path(__file__).with_name("pom.xml"), scratch)
        command = [
            str(find_maven(progress)),
            "--batch-mode",
            "--strict-checksums",
            f"--file={pom}",
            f"-Dmaven.repo.local={scratch / 'repository'}",
            f"-Dkafka.version={KAFKA_VERSION}",
            f"-DoutputDirectory={jars}",
            "-DincludeScope=runtime",
            *_trust_options(java, scratch / "authorities.jks", fetch_log(jars)),
            _COPY_DEPENDENCIES,
        ]
        environment = {**os.environ, "JAVA_HOME": str(java.resolve().parents[1])}
        Child(f"Fetching {what} with Maven", command, fetch_log(jars), environment).run()
        shutil.rmtree(scratch)

    return cached(f"kafka-{KAFKA_VERSION}", what, fill, progress)


def _trust_options(java: Path, store: Path, log: Path) -> list[str]:
    """Have a fetched Java trust the certificate authorities that this machine trusts.

    It comes with its own list, which lacks a company's private authority.
    """
    bundle = ssl.get_default_verify_paths().cafile
    if bundle is None or not java.is_relative_to(cache_directory()):
        return []
    converter = Path(__file__).with_name("TrustStore.java")
    Child(f"Reading the certificates in {bundle}", [java, converter, bundle, store], log).run()
    return [f"-Djavax.net.ssl.trustStore={store}"]
