"""What the job fetches when its image lacks flakefix. The programs that would fetch it only record their arguments."""

import shutil
import subprocess

import pytest

from tests.support.projects import write_files
from tests.support.templates import Template

PYTHON = """#!/bin/sh
case $* in
  *confstr*) [ "$LIBC" = glibc ] ;;
  *venv) mkdir -p "$4/bin" && printf '#!/bin/sh\\necho "pip $*"\\nexit ${PIP_STATUS:-0}\\n' >"$4/bin/pip"
    chmod +x "$4/bin/pip" ;;
esac
"""
APK = '#!/bin/sh\necho "apk $*"\ncp "$CI_PROJECT_DIR/python3" "$CI_PROJECT_DIR/bin/"\n'


def prepare(tmp_path, libc, variables):
    programs = {"python3": PYTHON, "bin/git": "#!/bin/sh\n", "bin/id": "#!/bin/sh\necho 0\n"}
    programs |= {"bin/apk": APK} if libc == "musl" else {"bin/python3": PYTHON}
    write_files(tmp_path, programs)
    for name in programs:
        (tmp_path / name).chmod(0o755)
    for name in ("chmod", "cp", "env", "mkdir", "mktemp", "printenv", "tr"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    (script,) = Template().body["._flakefix:prepare"]["script"]
    env = {"PATH": f"{tmp_path}/bin", "CI_PROJECT_DIR": str(tmp_path), "TMPDIR": str(tmp_path), "LIBC": libc}
    script = script.replace("/usr/bin/python3", "")  # This machine's is not the image's.
    return subprocess.run(["/bin/sh", "-ec", script], env=env | variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("libc", "variables", "source"),
    [
        ("glibc", {}, "source"),
        ("glibc", {"ANTHROPIC_API_KEY": "dummy"}, "source[agents]"),
        ("glibc", {"CLAUDE_CODE_USE_BEDROCK": "1"}, "source[agents]"),
        ("musl", {"ANTHROPIC_API_KEY": "dummy"}, "source"),
    ],
)
def test_the_agent_sdk_is_fetched_only_where_an_agent_can_run(tmp_path, libc, variables, source):
    done = prepare(tmp_path, libc, variables)
    assert done.returncode == 0, done.stderr
    assert done.stdout.rstrip().rpartition("/")[2] == source
    assert ("apk add" in done.stdout, "needs glibc" in done.stderr) == (libc == "musl",) * 2


def test_a_failed_pip_ends_the_job_with_a_remedy(tmp_path):
    done = prepare(tmp_path, "musl", {"PIP_STATUS": "1"})
    assert done.returncode and "Cannot install flakefix: pip failed" in done.stderr
