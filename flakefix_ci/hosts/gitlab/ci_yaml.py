"""Writes CI configuration so that GitLab reads back the same values."""

import re
from collections.abc import Mapping

import yaml

# GitLab's parser reads more plain words as something else than PyYAML does: `:99`, `8000,8001`, `yEs`, `.Nan`.
_PLAIN = re.compile(r"(?!(yes|no|true|false|on|off|null|\.inf|\.nan)$)([a-z$/_]|\.[a-z_/]).*", re.IGNORECASE)


class _Dumper(yaml.SafeDumper):
    """Writes YAML as people do: lists indented, scripts as blocks, and no aliases."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else None if _PLAIN.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def dump(config: Mapping[str, object] | list[object]) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, width=1000, allow_unicode=True)
