"""The terminal's view of a run: live progress from its events, then the result."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import Self

from rich.console import Console
from rich.status import Status
from rich.text import Text

from flakefix_ci import activity
from flakefix_ci.domain.text import one_line, printable
from flakefix_ci.journal import Event
from flakefix_ci.report import phrases
from flakefix_ci.report.document import Document
from flakefix_ci.secrets import redact

_HEARTBEAT = 4.0
_TICK = 0.5
_MARKS = {"passed": ("ok", "green"), "failed": ("FAILED", "red"), "not-run": ("--", "yellow")}
_COLOURS = {
    "verified": "green",
    "reproduced": "green",
    "nothing-to-do": "green",
    "rejected": "red",
    "infrastructure": "red",
}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def _console(*, stderr: bool) -> Console:
    # Soft wrapping leaves lines whole, so that a command can be copied.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class Progress:
    """A journal's listener, which writes to stderr."""

    def __init__(self) -> None:
        self._console = _console(stderr=True)
        self._status = Status("", console=self._console)
        self._last_word = time.monotonic()
        self._latest = "starting"
        self._over = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._status.start()
        self._heartbeat.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._over.set()
        self._heartbeat.join()
        self._status.stop()

    def _beat(self) -> None:
        while not self._over.wait(_TICK):
            if self._console.is_terminal:
                self._status.update(Text(one_line(self._activity(), self._console.width - 4), "dim"))
            elif time.monotonic() - self._last_word > _HEARTBEAT:
                self._say(f"  ... {self._activity()}", "dim")

    def _activity(self) -> str:
        return redact(activity.current()) or self._latest

    def note(self, step: str) -> None:
        """What to show if nothing else is said for a while."""
        self._latest = step

    def __call__(self, event: Event) -> None:
        match event["event"]:
            case "start":
                self._say(event["test"], "bold")
            case "phase":
                self._say(event["name"].capitalize(), "bold blue")
                self.note(event["name"])
            case "experiment":
                tally = event["tally"]
                self._say(f"  {event['name']}: failed {tally['failures']} of {tally['runs']}. {event['note']}")
            case "reproduced":
                self._say(f"  {event['summary']}", "bold")
            case "diagnosed" if event["state"]:
                self._say(f"  The state that decides it: {', '.join(event['state'])}", "bold")
            case "dropped":
                self._say(f"  {event['title']}: does not cure it", "dim")
            case "patch":
                self._say(f"  {event['title']}", "bold")
            case "cycle":
                self._say(f"Agents, cycle {event['number']} of {event['of']}", "bold magenta")
            case "agent-tool":
                self.note(f"{phrases.agent_name(event)}: {event['tool']} {event['subject']}")
            case "agent-started":
                self.note(f"waiting for {phrases.agent_name(event)}")
            case "pipeline-started":
                self.note(f"waiting for {event['url']}")
            case "agent-finished":
                ending = event["detail"] or event["status"]
                self._say(
                    f"  {phrases.agent_name(event)}, ${event['cost_usd']:.2f}, {event['seconds']:.0f} s: {ending}"
                )
            case "hypothesis":
                self._say(
                    f"  {event['focus']}, {event['verdict']}: {event['cause']}", "bold" if event["chosen"] else ""
                )
            case "tried":
                self._say(f"    {event['step']}, try {event['try']}: {phrases.objection(event) or 'green'}")
            case "review":
                self._say(f"    review {event['status']}. {event['detail']}")
            case "cycle-failed":
                self._say(f"  {event['why']}", "yellow")
            case "check" if event["detail"]:
                mark, colour = _MARKS[event["status"]]
                self._say(f"    {mark} {event['name']}: {event['detail']}", colour)

    def _say(self, line: str, style: str = "") -> None:
        indent = " " * (len(line) - len(line.lstrip(" ")))
        self._console.print(indent + one_line(line, 300), style=style)
        self._last_word = time.monotonic()


def show(result: Document) -> None:
    """Print the result on stdout."""
    console = _console(stderr=False)

    def field(label: str, *lines: str, style: str = "") -> None:
        for index, line in enumerate(each for text in lines for each in printable(text, keep="\n\t").split("\n")):
            console.print(Text.assemble((f"{'' if index else label:9}", "bold"), (line, style)))

    outcome = result["outcome"] + (" (draft)" if result["draft"] else "")
    console.print()
    console.print(
        Text.assemble(
            (outcome, f"bold {_COLOURS.get(result['outcome'], 'yellow')}"), " ", printable(result["test"] or "")
        )
    )
    found = result["reproduction"]
    if found:
        field("Cause", f"{found['kind']}: {found['summary']}", *map(phrases.state_line, found["state"]))
        # Jest and RSpec give the values on later lines. There pytest only explains them, after a plus sign.
        field("Failure", one_line(" ".join(found["failure"]["message"].partition("\n + ")[0].split())))
        field("Events", *phrases.event_lines(found))
        field("Replay", found["replay"])
    field("Digest", *filter(None, [result["digest"]]))
    if remainder := phrases.beyond_cause(result["summary"], found["summary"] if found else ""):
        field("Why", remainder)
    if result["proof"]:
        fix = result["attempts"][-1]
        field("Fix", fix["title"])
        console.print()
        for line in printable(fix["diff"].replace("\r\n", "\n"), keep="\n\t").splitlines():
            if not line.startswith(("diff --git", "index ")):
                console.print(line, style=_DIFF_COLOURS.get(line[:1], ""))
        console.print()
        field("Proof", *phrases.proof_lines(result["proof"]))
        field(
            "Not run",
            *(f"{each['name']}: {one_line(each['detail'])}" for each in fix["checks"] if each["status"] == "not-run"),
        )
    elif result["outcome"] == "escalated":
        field("Tried", *(one_line(f"{each['title']}: {phrases.objection(each)}", 300) for each in result["attempts"]))
    field("Caution", *result["cautions"], style="yellow")
    field("Note", *result["notes"])
    field("Cost", *phrases.cost_lines(result))
    field("Branch", *filter(None, [result["branch"]]))
    field("GitLab", *filter(None, [result.get("url")]))
    field("Records", result["run_dir"])


def summarise(results: Sequence[Document]) -> None:
    """Print on stdout what became of several tests, with those that one patch cures together."""
    console = _console(stderr=False)
    groups: dict[tuple[str, str], list[Document]] = {}
    for result in results:
        cure = result["attempts"][-1]["diff"] if result["proof"] else result["branch"] or result["run_dir"]
        groups.setdefault((result["outcome"], cure), []).append(result)
    counts = Counter(each["outcome"] for each in results)
    console.print()
    console.print("Summary: " + ", ".join(f"{count} {outcome}" for outcome, count in counts.items()), style="bold")
    for (outcome, _), group in groups.items():
        first = group[0]
        what = first["attempts"][-1]["title"] if first["proof"] else first["summary"]
        label = outcome + (" (draft)" if any(each["draft"] for each in group) else "")
        console.print(Text.assemble((label, _COLOURS.get(outcome, "yellow")), f": {one_line(what)}"))
        for line in (*(each["test"] for each in group if each["test"]), f"in {first['branch'] or first['run_dir']}"):
            console.print(f"  {printable(line)}")
