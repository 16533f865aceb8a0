"""Web apps on loopback for the QA agent's tests, and the scripted steps that drive the example."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from flakefix_ci.agents import Answer
from flakefix_ci.config import Qa
from flakefix_ci.qa import tester
from flakefix_ci.qa.plans import Flow
from flakefix_ci.qa.recon import Digest
from flakefix_ci.qa.routes import Routes
from flakefix_ci.qa.screens import Album
from tests.support.messages import answer, call
from tests.support.projects import make_project

PASSWORD = "correct horse&'battery"
FINISHED = answer(finished=True, summary="I followed the steps.")
FLOW = Flow("pay", "Pay", ("Pay.",), {"total": "The total is right."})
DONE = Answer("answered", {"finished": True, "summary": ""})
SCORES = {"hierarchy": 4, "spacing": 4, "typography": 3, "states": 5}


class Server:
    """Serves `pages`: a path's HTML, or its (status, headers, body). It records each connection and request."""

    def __init__(self, pages=None):
        self.pages, self.requests, self.connections = dict(pages or {}), [], 0
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def setup(self):
                outer.connections += 1
                super().setup()

            def serve(self):
                self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
                outer.requests.append(self)
                page = outer.pages.get(self.path.partition("?")[0], (404, {}, "nothing"))
                page = page(self) if callable(page) else page
                status, headers, body = (200, {}, page) if isinstance(page, str) else page
                self.send_response(status)
                for name, value in {"content-type": "text/html; charset=utf-8", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body.encode())

            do_GET = do_POST = do_DELETE = do_OPTIONS = serve

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def paths(self):
        return [each.path for each in self.requests]


class Agent:
    """Calls the tester's tools as a model would."""

    def __init__(self, driver, folder, flow=FLOW, **settings):
        self.tester = tester.Tester(flow, driver, Qa(**settings), Routes(Digest()), Album(folder, 0))
        self.tools = {tool.name: tool.handler for tool in self.tester.tools()}

    def __call__(self, tool, /, **arguments):
        return "".join(self.tools[tool](arguments))

    def check(self, actual, comparison, expected, **more):
        return self("check", claim="It is right", actual=actual, comparison=comparison, expected=expected, **more)


def expenses_project(folder):
    shutil.copytree(Path(__file__).parents[2] / "examples" / "expenses", folder)
    return make_project(folder, {})


def literal(value):
    return {"from": "literal", "value": value}


def text(**target):
    return {"from": "text", "target": target}


def api(path, pointer=""):
    return {"from": "api", "path": path, "pointer": pointer}


def check(claim, actual, comparison, expected, **more):
    return call("check", claim=claim, actual=actual, comparison=comparison, expected=expected, **more)


def add_expense(title, amount):
    return (
        call("fill", target={"label": "Title"}, text=title)
        + call("fill", target={"role": "textbox", "name": "Amount"}, text=amount)
        + call("click", target={"role": "button", "name": "Add"})
    )


def score_all(request):
    remarks = [{"problem": "Delete is as loud as Add.", "advice": "Make it a quiet link."}]
    return answer(screens=[{"number": n + 1, "scores": SCORES, "remarks": remarks} for n in range(len(request.images))])
