"""Install conda-forge packages: `python -m stream_app.local.conda PREFIX SPEC...`.

This runs as a program of its own, so that the caller's event loop is not in the way, Ctrl-C ends
the download at once, and the memory that the channel's index takes is given back.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler


async def install(prefix: Path, specs: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir=prefix) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=Path(downloads, "packages"), show_progress=False
        )


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
