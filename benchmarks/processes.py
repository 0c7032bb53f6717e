"""What a running process has used, from Linux's /proc."""

import os
import re
from pathlib import Path
from subprocess import Popen


def cpu_seconds(process: Popen) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mib(process: Popen, measure: str) -> float:
    """`VmRSS` is what is resident now, and `VmHWM` its peak. One that has ended has none."""
    found = re.search(rf"{measure}:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0
