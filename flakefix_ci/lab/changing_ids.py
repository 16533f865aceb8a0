"""Tests whose ids differ from run to run, as when a parameter comes from the time or a UUID."""

from collections import Counter
from collections.abc import Container, Iterable


def family(test: str) -> str:
    """What stays of an id: a pytest function without its parameters, or else the file."""
    file = test.partition("::")[0]
    return test.partition("[")[0] if file.endswith(".py") else file


def comparable(tests: Iterable[str], steady: Container[str]) -> list[str]:
    """The ids, with those that are not `steady` numbered within their family. Two runs can then be compared."""
    seen: Counter[str] = Counter()
    found = []
    for test in tests:
        if test not in steady:
            seen[family(test)] += 1
            test = f"{family(test)} (test {seen[family(test)]} of those whose ids change)"
        found.append(test)
    return found
