"""A model's sentence as Markdown."""

import re

from flakefix_ci.report.markdown import code, prose


def sentence(text: str) -> str:
    """One line that keeps its code spans, and has no other markup."""
    words = []
    for index, part in enumerate(re.split(r"`+([^`]+)`+", " ".join(text.split()))):
        if index % 2:
            words.append(code(part))
        else:
            plain = prose(part.replace("`", "'"))
            words.append((" " if part.startswith(" ") else "") + plain + (" " if plain and part.endswith(" ") else ""))
    return "".join(words)
