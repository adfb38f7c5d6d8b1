"""Our part of Locust's web UI: the start of a run, tabs that hold the live report, and downloads."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlsplit

from flask import Blueprint, Response, abort, jsonify, request, send_file
from gevent.lock import Semaphore
from locust.env import Environment
from locust.runners import MasterRunner
from locust.web import WebUI

from llmload.errors import UsageError
from llmload.model import core
from llmload.runner.locust import form
from llmload.runner.locust.controller import RunController
from llmload.runner.master import progress
from llmload.runner.master.sidecar import SidecarError
from llmload.runner.master.sidecar_tasks import Analyst

_DOWNLOADS = ("report.html", "report.md", "summary.json", "cells.csv", "users.csv", "junit.xml", "requests.jsonl")
_LOCUST_FIELDS = {"user_count", "spawn_rate", "host", "run_time", "profile", "user_classes", "shape_class"}
_WAITING = '<!doctype html><meta http-equiv="refresh" content="1"><title>llmload</title><p>No results yet.'


def mount(environment: Environment, controller: RunController) -> None:
    ui, flags = environment.web_ui, environment.parsed_options
    assert ui and ui.app and flags
    tabs: dict[str, list[str]] = {}
    for plugin in controller.registry().plugins.values():
        if plugin.declaration.tab:
            tabs.setdefault(plugin.declaration.tab, []).append(plugin.name)
    tabs["Cells"] = [core.SECTION, *tabs.pop("Cells", [])]
    keys = {f"llmload-{quote(title.lower(), safe='')}": title for title in ("Report", *tabs)}
    # Locust draws a tab only as a table, unless it is given a component; a string makes React use our custom element.
    ours = [{"key": key, "title": title, "component": "llmload-tab"} for key, title in keys.items()]
    ui.template_args["extended_tabs"] = [*ui.template_args.get("extended_tabs", []), *ours]
    pages = _pages(ui, controller, {key: tabs.get(title) for key, title in keys.items()})
    ui.app.register_blueprint(pages, url_prefix=f"{flags.web_base_path.rstrip('/')}/llmload")
    _take_over_start(environment, ui, controller)

    def refuse_other_sites() -> None:
        # Locust allows any origin, so any page open in the same browser could start a run or read one.
        own_hosts = request.host, request.headers.get("X-Forwarded-Host")
        if (origin := request.headers.get("Origin")) and urlsplit(origin).netloc not in own_hosts:
            abort(403)

    def add_script(response: Response) -> Response:
        if request.endpoint == "locust.index" and response.status_code == 200:
            response.data = response.data.replace(b"</body>", b'<script src="./llmload/tabs.js"></script></body>')
        return response

    ui.app.before_request(refuse_other_sites)
    ui.app.after_request(add_script)


def _pages(ui: WebUI, controller: RunController, plugins_by_tab: dict[str, list[str] | None]) -> Blueprint:
    pages = Blueprint("llmload", __name__)
    pages.before_request(ui.auth_required_if_enabled(lambda: None))  # lets through only those who have logged in

    @pages.route("/live")
    def live() -> str:
        run = controller.run
        if not run or not run.log:
            return _WAITING
        try:
            return controller.analyst.call(Analyst.page, run.folder, plugins_by_tab.get(request.args.get("tab", "")))
        except (SidecarError, UsageError):
            abort(503)

    @pages.route("/status")
    def status() -> Response:
        if not (run := controller.run):
            return jsonify(where="No run yet")
        now = progress.status(run)
        cells = {} if run.plan.search else {cell.index: [cell.name, "waiting"] for cell in run.plan.cells}
        cells |= {index: [name, outcome] for index, (name, outcome) in run.outcomes.items()}
        return jsonify(
            where=controller.problem or now.where,
            figures=now.figures,
            done=now.done,
            cells=list(cells.values()),
            folder=str(run.folder),
            downloads=[name for name in _DOWNLOADS if (run.folder / name).exists()],
        )

    @pages.route("/download/<name>")
    def download(name: str) -> Response:
        if name not in _DOWNLOADS or not controller.run or not (path := controller.run.folder / name).exists():
            abort(404)
        return send_file(path.resolve(), as_attachment=True)

    @pages.route("/<any(plotly, tabs):name>.js")
    def script(name: str) -> Response:
        scripts = {"plotly": files("plotly") / "package_data/plotly.min.js", "tabs": files(__package__) / "tabs.js"}
        return send_file(str(scripts[name]), mimetype="text/javascript")

    return pages


def _take_over_start(environment: Environment, ui: WebUI, controller: RunController) -> None:
    """Locust's own route would write any posted field into the parsed options."""
    runner, started = environment.runner, controller.options
    assert runner and ui.app
    locust_start = ui.app.view_functions["locust.swarm"]
    locust_arguments: Callable[[], None] = ui.update_template_args
    starting = Semaphore()

    def start() -> Any:
        if started.own_users and (
            unknown := request.form.keys() - _LOCUST_FIELDS - ui.template_args["extra_options"].keys()
        ):
            raise UsageError(f"The form has no field {unknown.pop()}.")
        if controller.busy and started.own_users:
            return locust_start()  # a new user count
        if controller.busy or runner.shape_greenlet:
            raise UsageError("A scenario is running; stop it first.")
        if isinstance(runner, MasterRunner) and not runner.worker_count:
            raise UsageError("No worker is connected yet.")
        controller.get_ready(form.options_of(request.form, started, controller.registry()))
        if started.own_users:
            return locust_start()
        runner.start_shape()
        return jsonify(success=True, message="The scenario has started", host=environment.host)

    def start_or_explain() -> Any:
        try:
            with starting:
                return start()
        except UsageError as error:
            return jsonify(success=False, message=str(error), host=environment.host)

    def arguments() -> None:
        locust_arguments()
        if not started.own_users:
            ui.template_args |= form.fields(started)

    ui.app.view_functions["locust.swarm"] = ui.auth_required_if_enabled(start_or_explain)
    vars(ui)["update_template_args"] = arguments
