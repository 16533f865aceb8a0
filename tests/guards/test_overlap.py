"""The guard on concurrency, with real threads, tasks and processes."""

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.guards.concurrency import still_concurrent
from flakefix_ci.guards.subject import Subject
from tests.support.lab import open_lab

FILES = {
    "till.py": """
        import asyncio

        def sell(item=None):
            return item

        async def order():
            await asyncio.sleep(0.001)
    """,
    "test_till.py": """
        import asyncio, multiprocessing, sys, threading, time
        from concurrent.futures import ThreadPoolExecutor
        import till

        LOCK = threading.Lock()

        def sell():
            till.sell()

        def test_threads():
            threads = [threading.Thread(target=sell) for _ in range(3)]
            for each in threads:
                each.start()  # thread
            time.sleep(0.01)

        def test_pool():
            with ThreadPoolExecutor(3) as pool:
                list(pool.map(till.sell, "abc"))

        def test_tasks():
            async def both():
                await asyncio.gather(till.order(), till.order())
            asyncio.run(both())

        def test_processes():
            for each in [multiprocessing.Process(target=till.sell) for _ in range(2)]:
                each.start()  # process

        def test_stages():
            first = threading.Thread(target=till.sell, args=("a",))
            first.start()
            time.sleep(0.1)
            threading.Thread(target=till.sell, args=("b",)).start()
    """,
}


@pytest.fixture(scope="module")
def statuses(tmp_path_factory):
    cache = {}
    with open_lab(tmp_path_factory.mktemp("till"), FILES) as lab:

        def statuses(name, old, new):
            subject = Subject(lab.bench, cache, lab.id(name), Condition((lab.id(name),)))
            checks = still_concurrent([subject], lab.edit("test_till.py", old, new), ("test_till.py",))
            return [check.status for check in checks]

        yield statuses


@pytest.mark.parametrize(
    "change",
    [
        ("test_threads", "  # thread", "; each.join()"),
        ("test_threads", "    till.sell()", "    with LOCK: till.sell()"),
        ("test_threads", "  # thread", "; sys.setswitchinterval(9)"),
        ("test_pool", "Executor(3)", "Executor(1)"),
        ("test_tasks", "asyncio.gather(till.order(), till.order())", "till.order(); await till.order()"),
        ("test_processes", "  # process", "; each.join()"),
    ],
)
def test_serialising_fails(statuses, change):
    assert statuses(*change) == ["failed"]


def test_a_join_in_place_of_a_sleep_passes(statuses):
    assert statuses("test_threads", "time.sleep(0.01)", "[each.join() for each in threads]") == ["passed"]


def test_work_that_a_sleep_put_in_order_was_never_concurrent(statuses):
    assert statuses("test_stages", "time.sleep(0.1)", "first.join()") == []
