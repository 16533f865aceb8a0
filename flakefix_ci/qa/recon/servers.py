"""The routes that an app registers in code."""

import re
from collections.abc import Iterator

from flakefix_ci.qa.recon.digest import Route, Unresolved
from flakefix_ci.qa.recon.frameworks import django, express, fastapi, fastify, flask
from flakefix_ci.qa.recon.reading.calls import Call, Native
from flakefix_ci.qa.recon.reading.modules import Modules
from flakefix_ci.qa.recon.reading.reader import Reader
from flakefix_ci.qa.recon.reading.values import Function, Value
from flakefix_ci.qa.recon.sources import SCRIPTS

_VERB = "get|post|put|patch|delete|all|route|api_route"
_FRAMEWORK = re.compile(
    r"""^[ \t]*(?:from|import)\s+(?:flask|quart|django|fastapi|starlette)
    | (?:from|require\(|import\()\s*["'](?:express|fastify|@fastify/autoload|fastify-plugin)["']""",
    re.VERBOSE | re.MULTILINE,
)
_MAKES_APP = re.compile(r"\b(?:Flask|Quart|FastAPI|Starlette|express|[fF]astify)\(|\b(?:express|fastify)\w*\.default\b")
_MAKERS = (
    *("Flask", "Quart", "FastAPI", "Starlette", "express", "astify", "default)", "express')", 'express")'),
    *("Blueprint", "Router", "Router)", "Namespace", "Api", "App", "Application", "Server", "_app"),
)
_HOLDERS = ("app", "router", "routes", "server", "fastify", "instance")
_AFTER_MAKER, _AFTER_HOLDER = ("|".join(f"(?<={re.escape(name)}.)" for name in each) for each in (_MAKERS, _HOLDERS))
# Each branch opens with a literal and looks back from it, which lets the search skip most of the text.
_SETS_UP = re.compile(
    rf"""\( (?: {_AFTER_MAKER} | \s*(?:this\.|self\.)?(?:app|router|server|fastify)\s*[,)] )
    | \. (?: (?:route|register_blueprint|include_router|add_(?:url_rule|resource|namespace|api_route|route)|init_app)\(
           | (?:{_VERB}|use|mount)(?:<[^()]{{0,300}}>)?\(\s*[rf]?["'`]/
           | (?=(?:{_VERB}|use|register|listen)[(<])(?i:{_AFTER_HOLDER}) )
    | \[ (?i:{_AFTER_HOLDER}) | @[\w.]+\.(?:{_VERB}|resource|websocket)\( | urlpatterns""",
    re.VERBOSE,
)
_BROWSER = re.compile(r"document\.(?:getElementById|querySelector|createElement)|jQuery|\$\(['\"]")
_RECEIVER = re.compile(r"(app|router|fastify|blueprint|bp)$", re.IGNORECASE)
_UNREAD = ("koa", "hono", "@nestjs/core", "@hapi/hapi", "restify", "nuxt", "@sveltejs/kit", "@remix-run/node", "astro")


def _stray(receiver: str, name: str, call: Call) -> Value:
    """Notes a registration on something that could not be traced to an app."""
    path = call.arg(0)
    if name not in (*_VERB.split("|"), "add_url_rule") or not isinstance(path, str) or not path.startswith("/"):
        return None

    def note(given: Call) -> None:
        if any(isinstance(each, Function) for each in given.args) or (given.args and _RECEIVER.search(receiver)):
            reason = f"it is registered on {receiver or 'something'}, which could not be traced to an app"
            call.reader.table.doubt(f"{name.upper() if name in express.VERBS else 'route'} {path}", reason, call.source)

    if not call.scope.is_script and name != "add_url_rule":
        return note  # a decorator
    note(call.with_args(*call.args[1:], *call.kwargs.values()))
    return None


def find(modules: Modules) -> Iterator[Route | Unresolved]:
    sources = modules.sources
    python, scripts = sources.of_the_app(".py"), sources.of_the_app(*SCRIPTS)
    for folder in sources.folders:
        for name in sorted(sources.dependencies(folder).intersection(_UNREAD)):
            yield Unresolved(
                f"routes of {name}", "recon does not read this framework", f"{folder}/package.json:1".lstrip("/")
            )
    languages: list[tuple[list[str], dict[str, Native]]] = [
        (python, flask.NATIVES | fastapi.NATIVES | django.NATIVES),
        (scripts, express.NATIVES | fastify.NATIVES),
    ]
    for files, natives in languages:
        if not any(_FRAMEWORK.search(sources.text(file)) for file in files):
            continue
        reader = Reader(modules, natives, _stray, _SETS_UP)
        if files is python:
            django.read_settings(reader, files)
        # Starting where the app is made gives circular imports the order that they have when it runs.
        chosen = [file for file in files if _may_set_up(file, sources.text(file))]
        for file in sorted(chosen, key=lambda file: not _MAKES_APP.search(sources.text(file))):
            reader.load(file)
        if files is python:
            with reader.bounded(".:1"):
                django.add_roots(reader, files)
        reader.read_uncalled()
        if files is scripts:
            fastify.add_cli_app(reader, files)
        yield from reader.table.resolve()


def _may_set_up(file: str, text: str) -> bool:
    is_bundle = len(text) > 200 * text.count("\n") + 5000
    is_front_end = file.endswith("x") or bool(_BROWSER.search(text))
    if (is_bundle or is_front_end) and not _FRAMEWORK.search(text):
        return False
    return _SETS_UP.search(text) is not None
