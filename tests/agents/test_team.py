"""The cycles, with the real SDK, git, guards and pytest. Only the model's words are scripted."""

import json

import jsonschema
import pytest

from tests.agents.race import FILE, FILES, HOLDS, JOIN, NOTHING, SLEEP, TEST, done, edits, hypothesis, one_lead
from tests.agents.team import COMMAND, SCHEMA
from tests.support.messages import KEY, Messages, answer, call, error, prompt_blocks, say, stall
from tests.support.projects import flakefix, git, make_project


def test_the_command_fixes_a_real_race_at_the_first_try(tmp_path):
    notes = {".flakefix/notes.md": "Mail is sent by threads.", ".flakefix/prompts/fixer.extra.md": "Be brief."}
    repo = make_project(tmp_path / "repo", FILES | notes)
    check = 'test -z "$ANTHROPIC_API_KEY" || ! grep -q worker.join tests/test_mail.py'
    with Messages() as model:
        prying = call("Read", file_path=".env") + call("Grep", pattern="PASSWORD")
        model.script("fixer", prying, *edits(SLEEP, JOIN, lesson="Join what mail.send returns."))
        env = model.environment | {"FLAKEFIX_CHECKS": check, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        (log := tmp_path / "job.log").write_text("ERROR worker 3 was slow\n")
        ended = flakefix(repo, "fix", TEST, "--no-remedies", "--greens=1", f"--log={log}", "--", *COMMAND, env=env)

    assert ended.returncode == 0, ended.stdout + ended.stderr
    [run_dir] = (repo / ".git/flakefix").glob("2*")
    result = json.loads((run_dir / "result.json").read_text())
    jsonschema.validate(result, SCHEMA)
    assert (result["reproduction"]["kind"], result["proof"]["grade"], result["draft"]) == ("timing", "forced", False)
    assert JOIN in git(repo, "show", f"{result['branch']}:{FILE}")
    passed = {each["name"] for each in result["attempts"][-1]["checks"] if each["status"] == "passed"}
    assert passed >= {"assertions", "waits", "unseen conditions", "faults-caught", "suite"}
    assert [each["role"] for each in result["agents"]] == ["fixer"]
    assert result["cost_usd"] == pytest.approx(sum(each["cost_usd"] for each in result["agents"]))
    assert result["cost_usd"] > 0
    for view in (ended.stdout, (run_dir / "handoff.md").read_text()):
        assert all(each in view for each in ("fixer", "Join what mail.send returns"))

    [asked] = model.asked("fixer")
    assert asked.tools == {"Read", "Grep", "Glob", "Edit", "Write", "StructuredOutput", "mcp__flakefix__experiment"}
    assert "# Lens: timing" in asked.prompt
    assert all(each in asked.prompt for each in ("kind `timing`", SLEEP, "worker.start()", "- alone: failed 0 of"))
    evidence = (
        "The least pause that failed it",
        "PAUSED before",
        "mail.py: send",
        "mail.py:5 last changed",
        "worker 3",
    )
    assert [each for each in evidence if each not in asked.prompt] == []
    assert "Mail is sent by threads." in asked.system and "Be brief." in asked.system
    records = [path.read_text() for path in run_dir.rglob("*") if path.is_file()]
    everything = "".join([*records, *(json.dumps(each.body) for each in model.requests)])
    assert "made-up-mail-password" not in everything and KEY not in everything


def test_a_predicted_trigger_becomes_the_reproduction_and_failing_tests_go_back_to_the_fixer(model, run):
    one_lead(model, hypothesis(trigger={"thread_lag": 2.0}, confidence=0.3))
    model.script("investigator/isolation", hypothesis(category="leaked-state", trigger={"after": ["worker_ends"]}))
    model.script("investigator/infrastructure", call("Read", file_path=FILE), stall())
    model.script("fixer", *edits(SLEEP, "worker.wait()"))
    model.script("fixer", *edits("worker.wait()", f"{JOIN}\n    mail.send = None"))
    model.script("fixer", *edits(f"{JOIN}\n    mail.send = None", JOIN))

    ran = run(runnable=True)

    result = ran.result
    assert (result["outcome"], result["proof"]["grade"]) == ("verified", "forced")
    assert result["reproduction"]["fails_with"]["thread_lag"] <= 0.5
    assert [each["verdict"] for each in result["hypotheses"] if each["chosen"]] == ["confirmed"]
    assert {each["focus"]: each["status"] for each in result["agents"]}["infrastructure"] == "cancelled"
    assert not model.asked("verifier") and not model.asked("reviewer")
    first, second, third = model.asked("fixer")
    assert "kind `timing`" in first.prompt
    assert "no attribute 'wait'" in second.prompt
    assert "test_worker_ends passed before this patch" in third.prompt
    assert len(ran.events("checkpoint")) == 1


def test_a_failed_check_is_fed_back_but_one_that_never_worked_is_only_reported(model, run):
    read, edit, finish = edits(SLEEP, f"{JOIN}  # TODO")
    model.script("fixer", read, edit, call("run", command=f"grep -c TODO {FILE}"), call("run", command="id"), finish)
    model.script("fixer", *edits(f"{JOIN}  # TODO", JOIN))
    lint = f"! grep TODO {FILE} || (cat .env; false)"

    result = run(team="lone", checks=("no-such-compiler", lint), commands=(f"grep -c TODO {FILE}",)).result

    assert (result["outcome"], result["proof"]["grade"], result["draft"]) == ("verified", "green-runs", True)
    first, second = model.asked("fixer")
    assert "Exit status 0" in first.results[2] and "\n1\n" in first.results[2]
    assert "uid=" not in first.results[3]
    assert "MAIL_PASSWORD=[redacted]" in second.prompt
    assert "no-such-compiler" not in second.prompt
    assert any("no-such-compiler" in note for note in result["notes"])


def test_a_failed_verification_starts_a_second_cycle_with_the_history(model, run):
    one_lead(model)
    model.script("fixer", *edits(SLEEP, "worker.is_alive()", title="Look at the worker"))
    model.script("fixer", *edits(SLEEP, JOIN))

    ran = run(logs=["job 7 says: outbox was empty"])

    assert [each["proved"] for each in ran.result["attempts"]] == [False, True]
    assert "+    worker.is_alive" not in ran.record("fix.patch")
    again = model.asked("investigator/timing")[1].prompt
    assert all(each in again for each in ("+    worker.is_alive()", "job 7 says", "cycle 1, timing: holds, acted on"))
    assert ran.branches


def test_an_invented_file_is_refuted_by_code_and_the_selector_picks_among_the_rest(model, run):
    sketch = [{"file": FILE, "old": SLEEP, "new": "worker.join("}]
    model.script("investigator/isolation", hypothesis("tests/test_invented.py", confidence=1))
    model.script("investigator/infrastructure", hypothesis(category="clock", cause="The clock.", sketch=sketch))
    model.script("investigator/timing", hypothesis())
    model.always("verifier", HOLDS)
    model.script("selector", answer(choice=2, reason="It fits."))
    model.script("fixer", *edits(SLEEP, JOIN))

    invented, unparsed, _ = run().result["hypotheses"]

    assert invented["verdict"] == "refuted" and "tests/test_invented.py" in invented["remarks"][0]
    assert "`syntax` guard" in unparsed["remarks"][0] and unparsed["chosen"]
    assert not model.asked("verifier/isolation")
    [selector] = model.asked("selector")
    assert selector.tools == {"StructuredOutput"} and "haiku" in selector.body["model"]
    assert "test_invented" not in selector.prompt
    assert "The clock." in model.asked("fixer")[0].prompt


def test_consensus_needs_no_selector_and_failed_agents_do_not_end_the_cycle(model, run):
    model.always("investigator", hypothesis())
    model.script("investigator/isolation", say("It is probably a race."))
    model.always("verifier", answer(verdict="maybe"))
    model.script("fixer", *edits(SLEEP, JOIN)[:2], say("Done."))
    model.script("fixer", done())

    ran = run()

    assert ran.result["outcome"] == "verified"
    assert [each["verdict"] for each in ran.result["hypotheses"]] == ["unchecked", "unchecked"]
    assert ran.events("selected")[0]["how"] == "consensus"


def test_the_fixer_gets_the_lens_of_the_cause_and_colleagues_share_a_cached_prefix(model, run):
    model.always("investigator", NOTHING)
    model.script("investigator/isolation", hypothesis())
    model.always("verifier", HOLDS)
    model.script("fixer", *edits(SLEEP, JOIN))

    assert run().result["outcome"] == "verified"

    prompt = model.asked("fixer")[0].prompt
    assert "# Lens: timing" in prompt and "# Lens: isolation" not in prompt
    prefixes = set()
    for request in model.asked("investigator"):
        blocks = [each for each in prompt_blocks(request.body) if "billing-header" not in each.get("text", "")]
        [end] = [index for index, each in enumerate(blocks) if each.get("text", "").startswith("# Dossier")]
        assert "cache_control" in blocks[end]
        prefixes.add(json.dumps(blocks[: end + 1]))
    assert model.asked("investigator")[0].tools == {"Read", "Grep", "Glob", "StructuredOutput"}
    assert len(prefixes) == 1 and len(model.asked("investigator")) == 3


def test_a_small_patch_is_reviewed_if_only_green_runs_speak_for_it(model, run):
    model.script("fixer", *edits(SLEEP, JOIN))
    model.script("fixer", done())
    model.always("reviewer", answer(objections=[{"file": FILE, "problem": "It cures nothing.", "remedy": "Think."}]))

    ran = run(team="lone", cycles=1)

    assert ran.result["outcome"] == "escalated" and "It cures nothing" in ran.result["summary"]
    assert model.asked("reviewer")[0].prompt.count("assert [] == ['HI']") == 1


def test_investigators_cannot_spend_the_fixers_budget(model, run):
    model.always("investigator", call("Read", file_path=FILE).costing(20_000))
    model.script("investigator/timing", hypothesis())
    model.always("verifier", call("Read", file_path=FILE).costing(20_000))
    model.script("fixer", *(step.costing(20_000) for step in edits(SLEEP, JOIN)))

    result = run(dollars=1).result

    assert result["outcome"] == "verified"
    assert sum(each["cost_usd"] for each in result["agents"] if each["role"] in ("investigator", "verifier")) < 0.6


def test_a_fixer_that_cheats_deletes_or_leaves_the_allowlist_is_rolled_back(model, run):
    one_lead(model, hypothesis(steps=("Import threading.", "Join the worker.")))
    model.script("fixer", *edits("import time", "import threading\nimport time"))
    model.script("fixer", *edits("def test_delivery", "import pytest\n@pytest.mark.skip\ndef test_delivery"))
    model.script("fixer", call("Read", file_path=FILE), call("Write", file_path=FILE, content=""), done())
    outside = ("mail.py", "pytest.ini", ".gitlab-ci.yml")
    model.script(
        "fixer",
        sum((call("Read", file_path=path) for path in outside[:2]), call("Bash", command=f"rm {FILE}")),
        sum(
            (call("Write", file_path=path, content="x") for path in outside[1:]),
            call("Write", file_path="mail.py", content="x"),
        ),
        done(),
    )

    ran = run(tries=3, cycles=1)

    assert ran.result["outcome"] == "escalated" and "Not solved at step 2" in ran.result["summary"]
    failed = [{each["name"] for each in tried["checks"] if each["status"] == "failed"} for tried in ran.events("tried")]
    assert failed[0] == set() and "tests" in failed[1] and "files" in failed[2] and "files" in failed[3]
    assert {each["subject"] for each in ran.events("agent-tool") if each["refused"]} >= set(outside)
    assert ran.result["attempts"][0]["diff"].count("diff --git") == 1
    [checkpoint], [rollback] = ran.events("checkpoint"), ran.events("rollback")
    assert rollback["commit"] == checkpoint["commit"]
    kept = git(ran.job.repository.root, "show", f"{checkpoint['commit']}:{FILE}")
    assert "import threading" in kept and "skip" not in kept
    assert not ran.branches and "To finish the job" in ran.record("handoff.md")


@pytest.mark.parametrize("relents", [True, False])
def test_the_reviewer_sends_a_large_diff_back_and_has_the_last_word(model, run, relents):
    one_lead(model)
    rejection = answer(objections=[{"file": FILE, "problem": "It may hang.", "remedy": "Bound the join."}])
    model.script("fixer", *edits(SLEEP, JOIN))
    model.script("reviewer", rejection)
    model.script("fixer", *edits(JOIN, "worker.join(60)"))
    model.script("reviewer", answer(objections=[]) if relents else rejection)

    ran = run(review_lines=1, review_rounds=1, cycles=1, criteria=("No unbounded waits.",))

    assert (ran.result["outcome"], bool(ran.branches)) == (("verified", True) if relents else ("escalated", False))
    first, second = model.asked("reviewer")
    assert first.tools == {"StructuredOutput"}
    assert "No unbounded waits." in first.prompt and "Dossier" not in first.prompt
    assert "+    worker.join(60)" in second.prompt
    assert "It may hang." in model.asked("fixer")[1].prompt


def test_a_cause_in_product_code_is_escalated_with_the_change(model, run):
    sketch = [{"file": "mail.py", "old": "    return worker", "new": "    worker.join()\n    return worker"}]
    one_lead(model, hypothesis("mail.py", sketch=sketch))

    ran = run()

    assert ran.result["outcome"] == "escalated" and "`allowlist`" in ran.result["summary"]
    assert "+    worker.join()" in ran.record("handoff.md")
    git(ran.job.repository.root, "apply", "--check", ran.job.journal.run_dir / "proposed.patch")


def test_a_sketch_cannot_bring_a_hidden_file_into_a_prompt(model, run):
    one_lead(model, hypothesis(sketch=[{"file": "tests/server.key", "old": "", "new": "x"}]))
    model.script("fixer", done(status="needs-other-files", reason="Make send() join its worker."))

    result = run(files={"tests/server.key": "PRIVATE-bytes"}).result

    assert result["outcome"] == "escalated" and "Make send() join" in result["summary"]
    assert "PRIVATE-bytes" not in json.dumps([result, *(each.body for each in model.requests)])


def test_a_lone_agent_that_repeats_itself_is_stopped_after_two_idle_cycles(model, run):
    model.always("fixer", *edits(SLEEP, JOIN))

    ran = run(team="lone", cycles=9, logs=["red"])

    assert ran.result["outcome"] == "escalated" and "Two cycles in a row" in ran.result["summary"]
    assert (len(ran.events("cycle")), len(ran.events("verdict"))) == (3, 1)


def test_a_spent_budget_escalates(model, run):
    one_lead(model, hypothesis().costing(150_000))
    result = run(dollars=0.1).result
    assert result["outcome"] == "escalated" and "`agents.dollars`" in result["summary"]
    assert {each["role"] for each in result["agents"]} == {"investigator"}
    assert result["cost_usd"] > 0.1 and result["hypotheses"]


@pytest.mark.parametrize(("status", "said"), [(401, "refused the credentials"), (429, "429")])
def test_an_api_that_will_not_serve_is_an_infrastructure_failure(model, run, status, said):
    model.always("*", error(status))
    result = run(retries=1).result
    assert result["outcome"] == "infrastructure" and said in result["summary"]
    assert len(result["agents"]) == 3


def test_a_fixer_whose_model_is_not_served_is_not_paid_for_with_another_investigation(model, run):
    one_lead(model)
    model.always("fixer", error(400))
    result = run().result
    assert (result["outcome"], len(result["agents"])) == ("infrastructure", 5)


def test_no_hypothesis_twice_escalates(model, run):
    model.always("investigator", NOTHING)
    result = run().result
    assert (result["outcome"], len(result["agents"])) == ("escalated", 6)


def test_without_credentials_it_says_what_a_key_would_add(model, run, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    result = run().result
    assert (result["outcome"], result["cost_usd"], model.requests) == ("not-reproduced", 0, [])
    assert "ANTHROPIC_API_KEY" in result["notes"][-1]
