"""The routes below /llmload, which the page calls."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gevent
import msgspec
from flask import Blueprint, Response, abort, jsonify, request, send_file, send_from_directory
from locust.env import Environment
from locust.runners import MasterRunner
from werkzeug.exceptions import HTTPException

from llmload.errors import UsageError
from llmload.report.html import library_path
from llmload.runner.locust.controller import RunController
from llmload.runner.locust.web.results import Results
from llmload.runner.locust.web.starter import Starter
from llmload.runner.master import progress
from llmload.runner.master.run import Run
from llmload.runner.master.sidecar import SidecarError
from llmload.runner.master.sidecar_tasks import Analyst, Archive
from llmload.store.folder import stored_path, unpacked

_STATIC = Path(__file__).parent / "static"
_WAITING = '<!doctype html><meta http-equiv="refresh" content="1"><title>llmload</title><p>No results yet.'
_MOST_COMPARED = 8


def page() -> Response:
    return send_file(_STATIC / "index.html")


def blueprint(environment: Environment, controller: RunController, starter: Starter, results: Results) -> Blueprint:
    assert environment.web_ui
    routes = Blueprint("llmload", __name__)
    routes.before_request(environment.web_ui.auth_required_if_enabled(lambda: None))  # only those who have logged in
    routes.register_error_handler(UsageError, lambda error: _text(str(error), 400))
    routes.register_error_handler(SidecarError, lambda error: _text(f"The analysis failed: {error}", 503))
    routes.register_error_handler(HTTPException, lambda error: _text(error.description, error.code))

    def asked_run() -> Path:
        return results.folder(request.args.get("run"))

    @routes.get("/<name>.<any(js, css):kind>")
    def asset(name: str, kind: str) -> Response:
        if name == "plotly":
            return send_file(library_path(), mimetype="text/javascript")
        return send_from_directory(_STATIC, f"{name}.{kind}")

    @routes.post("/plan")
    def plan() -> Response:
        return _json(starter.preview())

    @routes.post("/check")
    def check() -> Response:
        return _json(starter.check())

    @routes.post("/skip-drain")
    def skip_drain() -> Response:
        if stopping := bool(controller.run and controller.run.state.stop_requested):
            assert controller.run
            controller.run.state.no_drain.set()
        return jsonify(success=stopping)

    @routes.get("/status")
    def status() -> Response:
        runner = environment.runner
        assert runner
        common = {
            "busy": controller.busy,
            "starting": controller.pending,
            "own_users": controller.options.own_users,
            "users": runner.user_count,
            "workers": runner.worker_count if isinstance(runner, MasterRunner) else None,
        }
        latest = _status_of(controller.run, controller, starter, results) if controller.run else {"where": "No run yet"}
        return _json(common | latest)

    @routes.get("/runs")
    def runs() -> Response:
        return _json({"folder": str(results.root), "runs": results.archive.call(Archive.runs, results.root)})

    @routes.get("/run")
    def outline() -> Response:
        folder = asked_run()
        found = results.ask(Analyst.outline, folder, results.is_running(folder))
        return _json(msgspec.structs.asdict(found) | {"downloads": results.downloads(folder)})

    @routes.get("/charts")
    def charts() -> Response:
        return _json(results.ask(Analyst.charts, asked_run()))

    @routes.get("/report")
    def report() -> str:
        folder = asked_run()
        return results.ask(Analyst.page, folder, request.args.get("tab"), results.is_running(folder), False)

    @routes.get("/live")
    def live() -> str:
        """The latest run's report, which refreshes itself."""
        run = controller.run
        if not run or not run.log:
            return _WAITING
        return results.ask(Analyst.page, run.folder, request.args.get("tab"), controller.busy, True)

    @routes.get("/compare")
    def compare() -> str:
        folders = [results.folder(run_id) for run_id in dict.fromkeys(request.args.getlist("run"))]
        if not 2 <= len(folders) <= _MOST_COMPARED:
            raise UsageError(f"Choose from 2 to {_MOST_COMPARED} runs to compare.")
        if any(map(results.is_running, folders)):
            raise UsageError("One of these runs has not ended yet.")
        return results.archive.call(Archive.compare, folders, "allow_simulated" in request.args)

    @routes.get("/download/<name>")
    def download(name: str) -> Response:
        folder = asked_run().resolve()
        path, saved_as = stored_path(folder / name), f"{folder.name}-{name}"
        if path.name not in results.downloads(folder):
            abort(404, f"This run has no {name}.")
        if path.name == name:
            return send_file(path, as_attachment=True, download_name=saved_as)
        response = Response(_giving_way(unpacked(path)), mimetype="application/octet-stream")
        response.headers.set("Content-Disposition", "attachment", filename=quote(saved_as))
        return response

    return routes


def _giving_way(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """A run may be going on in this process."""
    for block in blocks:
        yield block
        gevent.sleep(0.001)


def _status_of(run: Run, controller: RunController, starter: Starter, results: Results) -> dict[str, Any]:
    now, cells = progress.status(run), progress.cells(run)
    if controller.busy and starter.run_time_s and now.state == "running":  # Locust ends a plain locustfile's run
        left_s = max(starter.run_time_s - now.elapsed_s, 0.0)
        now = now._replace(left_s=left_s, rough=False, done=1 - left_s / starter.run_time_s)
    return now._asdict() | {
        "where": controller.problem or now.where,
        "problem": controller.problem,
        "run": results.id_of(run.folder),
        "stored": run.log is not None,
        "name": run.plan.name,
        "host": controller.host,
        **starter.own_load,
        "cells": [[cell.name, cell.state] for cell in cells],
        "folder": str(run.folder),
        "downloads": results.downloads(run.folder),
    }


def _json(content: object) -> Response:
    return Response(msgspec.json.encode(content), mimetype="application/json", headers={"Cache-Control": "no-store"})


def _text(message: str, code: int) -> Response:
    return Response(message, code, mimetype="text/plain", headers={"X-Content-Type-Options": "nosniff"})
