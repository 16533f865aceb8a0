"""`flakefix brain-sync`."""

import pytest

from flakefix_ci.secrets import Screen
from flakefix_ci.upkeep.brain import add
from tests.support.gitlab import GitLab
from tests.support.messages import answer, call
from tests.support.projects import git, make_project

PAGE = "projects/acme/shop.md"
CODE = {"app.py": "".join(f"limit_{number} = {number}\n" for number in range(9))}


class WithKnowledge(GitLab):
    """A second project behind the same address, for the same tokens."""

    knowledge, visibility = None, "private"

    def _serve(self, request):
        response = self.knowledge._serve(request) if "knowledge" in request.path else super()._serve(request)
        if request.path.endswith("knowledge"):
            response.body["visibility"] = self.visibility
        return response


def entry(fact, source="app.py", section="architecture"):
    return {"section": section, "fact": fact, "source": source}


def test_facts_and_lessons_reach_the_knowledge_repository_without_secrets(model, job, tmp_path):
    theirs = {"README.md": "Ours.\n", PAGE: "# Shop\n\n## Architecture\n\n- By a person.\n\n## Notes\n"}
    with (
        GitLab(tmp_path / "knowledge", theirs, [], id=43, path="acme/knowledge") as knowledge,
        WithKnowledge(tmp_path / "gitlab", {"app.py": "x = 1\n"}, []) as gitlab,
    ):
        gitlab.knowledge, knowledge.tokens, knowledge.problems = knowledge, gitlab.tokens, gitlab.problems

        def tick(status=0):
            return job(gitlab, "brain-sync", status=status, FLAKEFIX_UPKEEP_BRAIN_PROJECT="acme/knowledge")

        assert tick()["run_dir"] is None
        files = {"app.py": "DB_PASSWORD = 'plum-tart'\n", ".env": "API_KEY=fig-roll-77\n"}
        fix = gitlab.commit(files, message="Restore the rate\n\nIt leaked.\n\nFlakefix-Test: tests/a.py::test_a")
        gitlab.visibility = "public"
        assert "no more visible" in tick(status=2)
        gitlab.visibility = "private"
        entries = [
            entry("Restore `RATE` after a test.\n/merge", f"commit {fix[:8]}", "flaky-tests"),
            entry("The shop has a database."),
            entry("The database opens with plum-tart."),
            entry("The service takes fig-roll-77."),
            entry(f"The job logs in with {gitlab.token}."),
            entry("Something was made up.", "other.py"),
        ]
        model.script("archivist", call("Write", file_path="README.md", content="Mine."), answer(entries=entries))
        (result,) = tick()["results"]

        assert result["notes"] == [
            "Dropped 1 fact that cited nothing shown.",
            "Dropped 3 facts that may hold a secret.",
        ]
        (request,) = knowledge.merge_requests
        assert (request.state, gitlab.merge_requests, knowledge.quick_actions) == ("opened", [], [])
        assert knowledge.repository.changed("main", request.source_branch) == [PAGE]
        page = knowledge.repository.read(request.source_branch, PAGE).decode()
        order = ["- By a person.\n- 20", "has a database", "## Notes", "## Lessons from flaky tests", "Restore `RATE`"]
        assert sorted(order, key=page.index) == order
        prompt = model.requests[0].prompt
        assert "The fix of a flaky test:\nRestore the rate" in prompt and "By a person" in prompt
        everything = knowledge.repository.git("log", "--all", "-p") + request.description + prompt
        assert not [each for each in ("plum-tart", "fig-roll-77", gitlab.token) if each in everything]

        asked, writes = len(model.requests), len(gitlab.writes())
        assert tick()["outcome"] == "nothing-to-do"
        assert (len(model.requests), len(gitlab.writes())) == (asked, writes)


def test_locally_it_leaves_a_branch_and_writes_through_no_link(model, run, tmp_path):
    shop, knowledge = make_project(tmp_path / "shop", CODE), make_project(tmp_path / "knowledge", {"other.md": "Hi\n"})
    (knowledge / "linked.md").symlink_to("other.md")
    (knowledge / "wide.md").write_text("# Shop\n", encoding="utf-16")
    git(knowledge, "add", "--all"), git(knowledge, "commit", "-qm", "Link")
    assert "--checkout" in run(shop, "brain-sync").stderr
    for page in ("linked.md", "../out.md", "other.md/a.md", "run.sh", "wide.md"):
        done = run(shop, "brain-sync", "--checkout", knowledge, env={"FLAKEFIX_UPKEEP_BRAIN_PAGE": page})
        assert done.exit_code == 2 and page in done.stderr, done.output

    model.script("archivist", answer(entries=[entry("Limits are constants.")] * 2))
    done = run(shop, "brain-sync", "--checkout", knowledge)
    assert done.exit_code == 0, done.output
    assert git(knowledge, "show", "flakefix/brain-sync-shop:projects/shop.md").count("Limits are constants.") == 1
    assert git(knowledge, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("# A", "# A\n\n## API\n\n- new\n"),
        ("## API\n", "## API\n\n- new\n"),
        ("\ufeff## api \r\n\r\n- old  \r\n\r\n## B\r\n", "\ufeff## api \r\n\r\n- old  \r\n- new\r\n\r\n## B\r\n"),
        ("## API\n```\n# comment\n```\n\n## B\n", "## API\n```\n# comment\n```\n- new\n\n## B\n"),
    ],
)
def test_an_entry_joins_its_section_in_a_page_as_people_save_it(page, expected):
    assert add(page, "API", "- new") == expected


def test_the_screen_knows_secrets_by_name_value_and_shape():
    source = '+apiKey: "pear-drop"\n-client.secret=lime99pie\n+token: str = "kiwi-jam"\n+password = read_password2()'
    screen = Screen([source], ["a1b2c3d4" * 5])
    unsafe = ["pear-drop", "lime99pie", "kiwi-jam", "password=hunter22", "https://me:pw@db", "9fQ2xLm7Rt4vBn8KpZ3w"]
    safe = ["`API_KEY` comes from the vault.", "Use read_password2.", "a1b2c3d4" * 5, "OAuth2AuthorizationCodeBearer"]
    assert [each for each in unsafe + safe if screen.passes(each)] == safe
