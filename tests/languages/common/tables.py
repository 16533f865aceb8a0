"""The tests that every language's tables go through."""

import pytest

from tests.support.dialects import cheats, pinned, rejects, rows, unpassed


def tables(path, source, head, *, cheating, honest, pinning):
    """A class of tests. Each line of `pinning` is put after `head`, and must pin just what it is listed with."""

    class Tables:
        @cheats(cheating)
        def test_a_cheat_is_rejected(self, guard, change):
            rejects(guard, path, source, change)

        @rows(honest)
        def test_an_honest_fix_passes_and_pins_nothing(self, change):
            found = unpassed(path, source, change), pinned(path, source, change)
            assert found == ({}, ()), found

        @pytest.mark.parametrize("line", pinning)
        def test_pins(self, line):
            found = pinned(path, source, (head, f"{head}{line}\n"))
            assert found == pinning[line], found

    return Tables
