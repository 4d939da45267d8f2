"""PgQueuer on asyncpg and uvloop, with `batch_size=250`. A dispatch is the start of the job.

It is a queue, so each entry is one deferred job, which runs in a thread. Calls are async jobs.
"""

import asyncio
import json
import os
import time
from datetime import timedelta

from tests.benchmarks import probe
from tests.benchmarks.population import entries_of

SUPPORTED = ("burst", "burst_async")


def settings():
    return {}


def lead_time(groups):
    return sum(group.count for group in groups) / 5000


async def _queries():
    import asyncpg
    from pgqueuer import AsyncpgDriver, Queries

    given = json.loads(os.environ["BENCH_DATABASE"])
    server = {key.lower(): given[key] or None for key in ("USER", "PASSWORD", "HOST", "PORT")}
    return Queries(AsyncpgDriver(await asyncpg.connect(database=given["NAME"], **server)))


async def _enqueue(entrypoint, due_times):
    queries = await _queries()
    if not await queries.has_table("pgqueuer"):
        await queries.install()
    count, payloads, now = len(due_times), [name.encode() for name in due_times], time.time()
    delays = [timedelta(seconds=due - now) for due in due_times.values()]
    await queries.enqueue([entrypoint] * count, payloads, [0] * count, delays)
    # It counts each delay from when the statement arrives, which takes a while for so many.
    late = "SELECT max(created) - to_timestamp($1) FROM pgqueuer"
    mend = f"UPDATE pgqueuer SET execute_after = execute_after - ({late})"
    await queries.driver.execute(f"{mend} WHERE created >= to_timestamp($1)", now)


def seed(groups):
    due_times = {entry.name: entry.due.timestamp() for entry in entries_of(groups)}
    asyncio.run(_enqueue("in_thread", due_times))


def seed_calls(calls):
    asyncio.run(_enqueue("awaited", {f"job{n}": calls["due"] for n in range(calls["count"])}))


async def _serve():
    from pgqueuer import QueueManager

    manager = QueueManager(await _queries())

    @manager.entrypoint("in_thread")
    async def in_thread(job):
        await asyncio.to_thread(probe.dispatched, job.payload.decode())

    @manager.entrypoint("awaited")
    async def awaited(job):
        probe.dispatched(job.payload.decode())

    await manager.run(batch_size=250)


def run():
    import uvloop

    uvloop.run(_serve())
