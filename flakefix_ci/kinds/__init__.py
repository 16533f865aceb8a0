"""One package for each kind of flake: its experiments, its explanation, its unseen conditions and its remedies."""

import pkgutil

from flakefix_ci.domain.findings import Cause, Diagnosis, Reproduction
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.kind import Kind

# Where a failure takes several things together, the first of their kinds explains it.
KINDS: tuple[Kind, ...] = tuple(
    pkgutil.resolve_name(f"{__name__}.{package}:KIND")
    for package in (
        "garbage",
        "order",
        "resource",
        "unordered",
        "timing",
        "clock",
        "random",
        "chance",
    )
)


def kind_of(cause: Cause) -> Kind:
    return next((kind for kind in KINDS if cause in kind.causes), Kind())


def diagnose(bench: Bench, found: Reproduction, patch: Patch = UNPATCHED, *, thorough: bool = True) -> Diagnosis:
    return kind_of(found.cause).diagnose(bench, found, patch, thorough=thorough)
