"""The terminal's view of a run: live progress from its events, then the result."""

import time
from typing import Self

from rich.console import Console
from rich.status import Status
from rich.text import Text

from flakefix_ci.domain.text import one_line, printable
from flakefix_ci.journal import Event
from flakefix_ci.report import phrases
from flakefix_ci.report.document import Document

_HEARTBEAT = 15.0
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
        self._trials = 0

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._status.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._status.stop()

    def __call__(self, event: Event) -> None:
        match event["event"]:
            case "start":
                self._say(event["test"], "bold")
            case "phase":
                self._say(event["name"].capitalize(), "bold blue")
                self._status.update("")
            case "trial":
                self._trials += 1
                line = f"trial {self._trials}, {event['experiment']}: {event['verdict']} {event['condition']}"
                self._status.update(Text(one_line(line, self._console.width - 4), "dim"))
                if not self._console.is_terminal and time.monotonic() - self._last_word > _HEARTBEAT:
                    self._say(f"  ... {line}", "dim")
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
                line = f"{phrases.agent_name(event)}: {event['tool']} {event['subject']}"
                self._status.update(Text(one_line(line, self._console.width - 4), "dim"))
                if not self._console.is_terminal and time.monotonic() - self._last_word > _HEARTBEAT:
                    self._say(f"  ... {line}", "dim")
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
