"""Takes over unittest's runner, and Django's, which is built on it. Each still finds and prepares the tests."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import threading
from typing import Any

from .boot import PLAN, is_unclaimed
from .on_import import around, on_import

_trials: Any = None
# Once it exists, a test database that is in the way was left by a trial, and was not the user's.
_OWNS_DATABASES = os.path.join(PLAN["private"], "made-test-databases")
_IN_THE_WAY = (
    "\nThe test database exists already, and another run may be using it. "
    "Drop it, or add --noinput or --keepdb to the test command."
)


def install() -> None:
    on_import("unittest", _take_unittest)
    on_import("django.test.runner", _take_django)


def _begin(**session: Any) -> Any:
    """The trial, if this is its process."""
    global _trials
    if _trials is None and is_unclaimed():
        from .cases import Cases

        _trials = Cases(**session)
    return _trials


def _take_unittest(unittest: Any) -> None:
    def loading(real: Any, loader: Any, *args: Any, **options: Any) -> Any:
        trials = _begin()
        with trials.loading() if trials and not trials.running else contextlib.nullcontext():
            return real(loader, *args, **options)

    for name in ("discover", "loadTestsFromName", "loadTestsFromModule"):
        around(unittest.TestLoader, name)(loading)

    @around(unittest.TestLoader, "_match_path")
    def match_path(real: Any, loader: Any, name: str, path: str, pattern: str) -> bool:
        if not real(loader, name, path, pattern):
            return False
        if _trials is None or _trials.running:
            return True
        # A file that does not match has its tests found through one that does, and any may be that one.
        narrow = PLAN["files"] and all(fnmatch.fnmatch(os.path.basename(each), pattern) for each in PLAN["files"])
        return bool(_trials.will_load(path, PLAN["files"] if narrow else None))

    @around(unittest.TestSuite, "run")
    def run(real: Any, suite: Any, result: Any, *args: Any, **options: Any) -> Any:
        trials = _begin()
        if trials is None or trials.running:
            return real(suite, result, *args, **options)
        trials.take(suite, result)
        if trials.django is None:
            _finish()
        return result


def _take_django(module: Any) -> None:
    @around(module.DiscoverRunner, "build_suite")
    def build_suite(real: Any, runner: Any, labels: Any = None, *args: Any, **options: Any) -> Any:
        if _trials is None and _begin(arguments=list(labels or ()), parallel=runner.parallel > 1, django=runner):
            runner.parallel, runner.shuffle, runner.pdb = 1, False, False
            runner.interactive &= not os.path.exists(_OWNS_DATABASES)
        return real(runner, labels, *args, **options)

    @around(module.DiscoverRunner, "setup_databases")
    def setup_databases(real: Any, runner: Any, **options: Any) -> Any:
        if _trials is None or _trials.django is not runner:
            return real(runner, **options)
        try:
            with _trials.interrupts.deferred():
                made = real(runner, **options)
        except EOFError:  # Django has asked whether it may drop one
            raise SystemExit(_IN_THE_WAY) from None
        open(_OWNS_DATABASES, "a").close()
        return made

    @around(module.DiscoverRunner, "teardown_databases")
    def teardown_databases(real: Any, runner: Any, *args: Any, **options: Any) -> None:
        if _trials is None or _trials.django is not runner:
            real(runner, *args, **options)
            return
        with _trials.interrupts.deferred():
            real(runner, *args, **options)
        _finish()


def _finish() -> None:
    from .channel import send

    send("finished", threads=threading.active_count() > 1)
