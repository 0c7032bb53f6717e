"""The peer for intake: a Faust agent that does nothing. Prints the events that it reads a second.

python -m benchmarks.idle_faust BROKERS TOPIC COUNT FOLDER
"""

import asyncio
import os
import sys
import time
import uuid

import faust


async def main(brokers: str, topic: str, count: str, folder: str) -> None:
    app = faust.App(
        uuid.uuid4().hex,
        broker=f"kafka://{brokers}",
        datadir=folder,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
    )

    @app.agent(app.topic(topic, value_serializer="raw"))
    async def do_nothing(stream):
        async for seen, _ in stream.enumerate():
            if seen == 0:
                start = time.perf_counter()
            elif seen == int(count) - 1:
                print(seen / (time.perf_counter() - start), flush=True)
                os._exit(0)

    await app.start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
