"""Gives a package's tests an order that no shuffle seed is likely to give, by an edit of the scratch copy."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

_MAIN = re.compile(rb"^func TestMain\((\w+) \*testing\.M\) \{", re.MULTILINE)
_PACKAGE = re.compile(rb"^package (\w+)", re.MULTILINE)
# The names come from a file, so that one build serves every order.
_SOURCE = """package {package}

import (
\t_ffxos "os"
\t_ffxreflect "reflect"
\t_ffxstrings "strings"
\t_ffxtesting "testing"
\t_ffxunsafe "unsafe"
)

func _ffxOrder(m *_ffxtesting.M) {{
\ttests := (*[]_ffxtesting.InternalTest)(_ffxunsafe.Pointer(_ffxreflect.ValueOf(m).Elem().FieldByName("tests").UnsafeAddr()))
\tbyName := map[string]_ffxtesting.InternalTest{{}}
\tfor _, test := range *tests {{
\t\tbyName[test.Name] = test
\t}}
\tnames, _ := _ffxos.ReadFile({names})
\t*tests = nil
\tfor _, name := range _ffxstrings.Fields(string(names)) {{
\t\tif test, found := byName[name]; found {{
\t\t\t*tests = append(*tests, test)
\t\t}}
\t}}
}}
"""  # noqa: E501
_OWN_MAIN = "\nfunc TestMain(m *_ffxtesting.M) {\n\t_ffxOrder(m)\n\t_ffxos.Exit(m.Run())\n}\n"


def impose_order(files: Sequence[Path], names: Sequence[str], store: Path) -> None:
    """`files` are the test files that the package's build includes. `store` is a path that no reset touches."""
    store.write_text("\n".join(names))
    sources = {file: file.read_bytes() for file in files if not file.is_symlink()}
    home = next((file for file, source in sources.items() if _MAIN.search(source)), None)
    if home:
        home.write_bytes(_MAIN.sub(rb"\g<0> _ffxOrder(\1);", sources[home]))
    package = _PACKAGE.search(sources[home] if home else files[0].read_bytes())
    assert package
    source = _SOURCE.format(package=package[1].decode(), names=json.dumps(str(store)))
    (files[0].parent / "flakefix_order_test.go").write_text(source if home else source + _OWN_MAIN)
