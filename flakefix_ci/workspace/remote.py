"""The project's repository on its server. The password is on no command line and in no file."""

from collections.abc import Sequence
from urllib.parse import quote

from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.workspace.plumbing import Git, GitError
from flakefix_ci.workspace.repository import BRANCH_PREFIX, Repository

_DEPTH = 20
_CONFIG = (
    # An empty value drops what the runner has set, which would log in as the job.
    "credential.helper=",
    'credential.helper=!f() { test "$1" = get && printf "password=%s\\n" "$_FLAKEFIX_PASSWORD"; }; f',
    "http.extraHeader=",
    "http.followRedirects=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
    "gc.auto=0",
    "maintenance.auto=false",
)


class Remote:
    def __init__(self, repository: Repository, url: str, user: str, password: str, ca_file: str = "") -> None:
        # With a user in it, the address also escapes the runner's `insteadOf` rules.
        self._url = url.replace("://", f"://{quote(user)}@", 1)
        env = {"_FLAKEFIX_PASSWORD": password} | ({"GIT_SSL_CAINFO": ca_file} if ca_file else {})
        self._git = Git(repository.root, _CONFIG, env)

    def fetch(self, branch: str, *, whole: bool = False) -> str:
        """The branch's latest commit; with `whole`, a shallow clone gets its history too. No local branch moves."""
        shallow = self._git.text("rev-parse", "--is-shallow-repository") == "true"
        depth = ["--unshallow" if whole else f"--depth={_DEPTH}"] if shallow else []
        try:
            self._git.run("fetch", "--no-tags", "--no-recurse-submodules", *depth, self._url, f"refs/heads/{branch}")
        except GitError as error:
            raise InfrastructureError(
                f"Cannot fetch {branch}: {error.reason}\nCheck that the token may read the repository."
            ) from None
        return self._git.text("rev-parse", "FETCH_HEAD")

    def push(self, commit: str, branch: str, expected: str | None, options: Sequence[str] = ()) -> None:
        """Point our branch at `commit`, if it is still at `expected`. None expects that there is no such branch."""
        if not (branch.startswith(BRANCH_PREFIX) and commit.isalnum()):
            raise ValueError(f"flakefix pushes only commits, and only to its own branches: not {commit!r} to {branch}.")
        ref = f"refs/heads/{branch}"
        flags = ["--no-follow-tags", "--recurse-submodules=no", f"--force-with-lease={ref}:{expected or ''}"]
        try:
            self._git.run("push", *flags, *(f"--push-option={each}" for each in options), self._url, f"{commit}:{ref}")
        except GitError as error:
            raise InfrastructureError(
                f"Cannot push {branch}: {error.reason}\nThe token needs the scope `write_repository` and the "
                f"Developer role. No rule may protect {BRANCH_PREFIX}*, and no branch be called {BRANCH_PREFIX[:-1]}."
            ) from None
