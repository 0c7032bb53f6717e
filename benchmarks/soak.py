"""Three real workers and 200 models under steady load, while workers, Redis and Kafka are killed.

python -m benchmarks.soak
"""

import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from random import Random

from benchmarks.simulation import argument_parser, print_table
from stream_app.local import LocalStack
from tests.faults.deployment import Deployment
from tests.service.harness import Worker, eventually

WORKERS, MODELS = 3, 200
_VICTIMS = {"worker": 7, "Redis": 2, "Kafka": 1}
_SETTLING_SECONDS = 900


def _produce(service: Deployment, per_second: int, done: threading.Event) -> None:
    while not done.wait(1):
        service.load(per_second)


def _working(workers: list[Worker]) -> list[int]:
    for worker in workers:
        assert worker.process.poll() is None, worker.log_file.read_text()
    return [i for i, worker in enumerate(workers) if "Joined" in worker.log_file.read_text()]


def _kill_one(service: Deployment, workers: list[Worker], victim: str, random: Random) -> None:
    # To kill a worker that is still importing its libraries would prove nothing.
    working = eventually(lambda: _working(workers), _SETTLING_SECONDS)
    if victim == "worker":
        index = random.choice(working)
        workers[index].kill()
        workers[index] = service.start_worker(wait=False)
    else:
        server = service.stack.redis if victim == "Redis" else service.stack.kafka
        server.kill()
        time.sleep(random.uniform(0, 2))
        server.start()


def main() -> None:
    parser = argument_parser(__doc__, runs=50)
    parser.add_argument("--rate", type=int, default=20, help="events a second")
    parser.add_argument("--pause", type=float, default=4, help="mean seconds between kills")
    args = parser.parse_args()
    random, done = Random(args.seed), threading.Event()
    victims = random.choices(list(_VICTIMS), list(_VICTIMS.values()), k=args.runs)
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalStack() as stack,
        Deployment(stack, Path(folder), models=MODELS, partitions=4, seed=args.seed) as service,
    ):
        service.open()
        workers = [service.start_worker(wait=False) for _ in range(WORKERS)]
        eventually(lambda: all(worker.is_ready() for worker in workers), _SETTLING_SECONDS)
        start = time.monotonic()
        producer = threading.Thread(target=_produce, args=(service, args.rate, done), daemon=True)
        producer.start()
        for victim in victims:
            time.sleep(random.uniform(0, 2 * args.pause))
            _kill_one(service, workers, victim, random)
        done.set()
        producer.join()
        seconds, during = time.monotonic() - start, len(service.read(service.topics.decisions))
        service.settle(_SETTLING_SECONDS)
        checked = service.check()
        _working(workers)
    figures = {
        "seconds of kills": round(seconds),
        **{f"kills of {name}": count for name, count in Counter(victims).items()},
        "decisions published by the last kill, with resends": during,
        **checked,
    }
    print_table("The checker passed", ["", "count"], ([k, f"{v:,}"] for k, v in figures.items()))


if __name__ == "__main__":
    main()
