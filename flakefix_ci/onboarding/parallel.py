"""What a test job's `parallel` means for flakefix's jobs, which are one copy of it."""

import math

from flakefix_ci.hosts.gitlab.ci_file import Table, items, table

_MOST_NEEDS = 50


def first_combination(job: Table) -> dict[str, str]:
    """The variables of a matrix's first job."""
    first = table(next(iter(_matrix(job)), None))
    return {name: str(items(values)[0]) for name, values in first.items() if items(values)}


def too_many(job: Table) -> bool:
    """Whether flakefix:auto cannot need them all."""
    count = sum(math.prod(len(items(values)) for values in table(each).values()) for each in _matrix(job))
    return (given if isinstance(given := job.get("parallel"), int) else count) > _MOST_NEEDS


def _matrix(job: Table) -> list[object]:
    return items(table(job.get("parallel")).get("matrix"))
