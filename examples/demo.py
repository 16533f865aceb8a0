"""Copies the example shop to a scratch folder and lets flakefix repair two of its flaky tests: a leak and a race."""

import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = ("test_total_includes_tax", "test_receipt_is_sent")


def main() -> int:
    shop = Path(tempfile.mkdtemp(prefix="flakefix-demo-"), "shop")
    shutil.copytree(Path(__file__).with_name("shop"), shop)
    git = ["git", "-c", "user.name=Demo", "-c", "user.email=demo@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "--no-verify", "-m", "Add the shop"]):
        subprocess.run([*git, *step], cwd=shop, check=True)

    flakefix = str(Path(sys.executable).with_name("flakefix"))
    print(f"$ cd {shlex.quote(str(shop))}")
    for test in TESTS:
        command = [flakefix, "fix", test, "--no-agents", "--", sys.executable, "-m", "pytest"]
        print(f"\n$ {shlex.join(command)}\n", flush=True)
        if status := subprocess.run(command, cwd=shop, check=False).returncode:
            return status
    print(f"\nTo see the race drawn: {shlex.join([flakefix, 'dashboard', str(shop / '.git/flakefix')])}")
    print(f"The shop has one more flake to try: see {shop / 'README.md'}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
