"""The refusal that all stored formats share."""

from flakefix_ci.domain.errors import UsageError


def refuse_newer(document: object, known: int, what: object) -> None:
    """Call it before anything else is checked, or a later format would be called damaged."""
    version = str(document.get("version")) if isinstance(document, dict) else ""
    if version.isdecimal() and float(version) > known:
        raise UsageError(
            f"{what} has format version {version:.20}, and this flakefix reads up to {known}. Upgrade flakefix-ci."
        )
