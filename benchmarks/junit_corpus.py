"""Compare `scan` with a labelled folder of reports: python benchmarks/junit_corpus.py FOLDER

FOLDER holds reports/NAME.xml, optionally console/NAME.txt, and expected.json. That maps each file name to `valid`
and the counts `tests`, `failed`, `skipped`, `flaky` (as the XML shows) and `suite_errors`, and optionally
`flaky_actual` (as it really happened).
"""

import json
import sys
from pathlib import Path

from flakefix_ci.junit import read_log, read_reports


def agrees(report, label):
    if not label["valid"] or report.refused:
        return bool(report.refused) and (not label["valid"] or label.get("may_refuse", False))
    counts = len(report.tests), len(report.having("failed")), len(report.having("skipped")), len(report.errors)
    low, high = sorted((label["flaky"], label.get("flaky_actual", label["flaky"])))
    expected = tuple(label[key] for key in ("tests", "failed", "skipped", "suite_errors"))
    return counts == expected and low <= len(report.having("flaky")) <= high


def main(folder):
    labels = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    agreed = known = exact_alone = exact_with_log = 0
    for name, label in labels.items():
        path = folder / "reports" / name
        alone = read_reports([path])
        if agrees(alone, label):
            agreed += 1
        else:
            print(f"DISAGREES {name}")
        if "flaky_actual" in label:
            log = folder / "console" / f"{path.stem}.txt"
            logged = read_reports([path], [read_log(log)]) if log.exists() else alone
            found = len(alone.having("flaky")), len(logged.having("flaky"))
            print(f"{name:50} flaky: {label['flaky_actual']} really, {found[0]} from XML, {found[1]} with the log")
            known += 1
            exact_alone += found[0] == label["flaky_actual"]
            exact_with_log += found[1] == label["flaky_actual"]
    print(f"{agreed} of {len(labels)} reports agree with their labels, or are nearer to what happened.")
    print(f"Of {known} runs with known flakes: {exact_alone} exact from the XML, {exact_with_log} with the log.")
    return agreed != len(labels)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
