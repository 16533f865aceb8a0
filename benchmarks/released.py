"""The released code, to measure beside today's."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASE = "3038ea4"


def release(folder: Path) -> Path:
    """A program that runs the released code, with this environment's libraries."""
    (code := folder / "release").mkdir()
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x"], cwd=code, input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", "flakefix_ci"], cwd=code, check=True)
    program = folder / "flakefix"
    start = f"import sys\nsys.path.insert(0, {str(code)!r})\nfrom flakefix_ci.cli import main\nmain()\n"
    program.write_text(f"#!{sys.executable}\n{start}")
    program.chmod(0o755)
    return program
