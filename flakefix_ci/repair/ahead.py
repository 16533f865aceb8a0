"""Starts a proof's fresh trials early, where they can run side by side."""

from flakefix_ci.domain.findings import Reproduction
from flakefix_ci.domain.patches import Patch
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.proof import start_forced_runs


def can_run_ahead(bench: Bench, found: Reproduction) -> bool:
    """Load would change the odds of a failure that comes by chance or by timing."""
    steady = found.certain and found.cause.nature not in ("race", "chance")
    return steady and not (found.uses.services or found.uses.ports) and bench.can_run_ahead


def start_trials(bench: Bench, found: Reproduction, patch: Patch) -> None:
    """Of the target test: on the untouched code once for all patches, and then for each patch."""
    from flakefix_ci.guards.dynamic import start_watching  # `reproduce` starts faster without the guards

    start_forced_runs(bench, found, patch)
    start_watching(bench, patch, found)
