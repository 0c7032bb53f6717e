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
from tests.service.harness import Worker

WORKERS, MODELS = 3, 200
_VICTIMS = {"worker": 7, "Redis": 2, "Kafka": 1}
_SETTLING_SECONDS = 900


def _produce(service: Deployment, per_second: int, done: threading.Event) -> None:
    while not done.wait(1):
        service.load(per_second)


def _kill_one(service: Deployment, workers: list[Worker], victim: str, random: Random) -> None:
    if victim == "worker":
        index = random.randrange(len(workers))
        workers[index].is_ready()  # Fails if it ended by itself.
        workers[index].kill()
        workers[index] = service.start_worker(wait=False)
    else:
        server = service.stack.redis if victim == "Redis" else service.stack.kafka
        server.kill()
        time.sleep(random.uniform(0, 2))
        server.start()


def main() -> None:
    parser = argument_parser(__doc__, runs=50)
    parser.add_argument("--rate", type=int, default=40, help="events a second")
    parser.add_argument("--pause", type=float, default=8, help="mean seconds between kills")
    args = parser.parse_args()
    random, done = Random(args.seed), threading.Event()
    victims = random.choices(list(_VICTIMS), list(_VICTIMS.values()), k=args.runs)
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalStack() as stack,
        Deployment(stack, Path(folder), models=MODELS, partitions=4, seed=args.seed) as service,
    ):
        service.open()
        workers = [service.start_worker() for _ in range(WORKERS)]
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
        for worker in workers:
            worker.is_ready()
    figures = {
        "seconds of kills": round(seconds),
        **{f"kills of {name}": count for name, count in Counter(victims).items()},
        "decisions published by the last kill, with resends": during,
        **checked,
    }
    print_table("The checker passed", ["", "count"], ([k, f"{v:,}"] for k, v in figures.items()))


if __name__ == "__main__":
    main()
