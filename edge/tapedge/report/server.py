"""The live page's server. It shares only the log with the instrument, so it cannot fire or delay it."""

import datetime
import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from flask import Flask, abort, request, send_file
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from waitress import create_server
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from tapedge.errors import SettingsError, TapedgeError
from tapedge.inspection.judges import available_judges
from tapedge.inspection.log import review
from tapedge.inspection.log.database import DETAILS, Action, Log
from tapedge.inspection.log.records import Grid
from tapedge.inspection.scan import Lattice
from tapedge.report.access import address_of, guard, token_for
from tapedge.report.content import Report
from tapedge.report.live import job_state, spot_state
from tapedge.report.markup import render
from tapedge.report.survey import Survey
from tapedge.report.write import FORMATS
from tapedge.taps.audio import wav_bytes

_MOST_BYTES = 64 << 10
Name = Annotated[str, Field(max_length=200)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Details(_Body):
    part: Name = ""
    serial: Name = ""
    inspector: Name = ""
    procedure: Name = ""
    date: datetime.date | Literal[""] = ""


class _Request(_Details):
    action: Action
    grid: tuple[float, float, float] | None = None
    name: Name = ""


class _Note(_Body):
    text: Annotated[str, Field(max_length=4000)] = ""
    tap: int | None = None
    position: tuple[float, float] | None = None


class _Overrule(_Note):
    tap: int
    verdict: Name
    label: Name = ""


Body = TypeVar("Body", bound=_Body)


def _body(kind: type[Body]) -> Body:
    """JSON only, which no plain form on another site can send."""
    return kind.model_validate(request.get_json())


class _Jobs:
    """Keeps the job last looked at, so that a poll reads only the taps since the one before."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._survey: Survey | None = None

    @contextmanager
    def report(self, job: int) -> Iterator[Report]:
        with self._lock, Log(self._path) as log:
            survey = self._survey
            # Another log may have taken this one's name.
            if not (survey and survey.job.id == job and log.entry(survey.revision[0]) == survey.last):
                survey = self._survey = Survey(log.job(job))
            survey.update(log)
            yield Report(log, survey)


def create_app(path: Path, token: str | None = None) -> Flask:
    """The page for the log at `path`. With a token, every request must carry it."""
    Log(path).close()
    app, jobs = Flask(__name__), _Jobs(path)
    app.config["MAX_CONTENT_LENGTH"] = _MOST_BYTES
    guard(app, token)
    _add_reading(app, path, jobs)
    _add_writing(app, path)

    @app.errorhandler(TapedgeError)
    @app.errorhandler(ValidationError)
    @app.errorhandler(HTTPException)
    def explain(error: Exception) -> Response:
        text, code = str(error), 400
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            text = f"{first['loc'][0] if first['loc'] else 'The request'}: {first['msg']}."
        elif isinstance(error, HTTPException):
            text, code = error.description or error.name, error.code or code
        return Response(text, code, mimetype="text/plain")

    return app


def _add_reading(app: Flask, path: Path, jobs: _Jobs) -> None:
    @app.get("/")
    def page() -> str:
        return render("page.html")

    @app.get("/state")
    def state() -> dict[str, Any]:
        """Of `job`, or else the running or latest one. `asked` is a request that awaits its answer."""
        with Log(path) as log:
            status, known, asked = log.status(), log.jobs(), request.args.get("asked", type=int)
            job = request.args.get("job", type=int) or (status and status.job) or (known and log.job().id)
            since = log.events(after=asked) if asked else []
        found: dict[str, Any] = {
            "instrument": status and status._asdict(),
            "jobs": [(each.id, each.name) for each in reversed(known)],
            "answer": " ".join(event.text for event in since if event.kind in ("refusal", "check")),
        }
        if job:
            with jobs.report(job) as report:
                found |= job_state(report, status, request.args.get("seen", ""))
        return found

    @app.get("/judges")
    def judges() -> list[str]:
        return available_judges()

    @app.get("/jobs/<int:job>/spot")
    def spot(job: int) -> dict[str, Any]:
        x_mm, y_mm = (request.args.get(name, type=float) for name in ("x", "y"))
        with jobs.report(job) as report:
            position = None if x_mm is None or y_mm is None else (x_mm, y_mm)
            return spot_state(report, request.args.get("tap", type=int), position)

    @app.get("/jobs/<int:job>/report.<any(html, csv, json, png):kind>")
    def download(job: int, kind: str) -> Response:
        with Log(path) as log:
            content = FORMATS[f".{kind}"](Report(log, Survey.read(log, job)))
        return send_file(io.BytesIO(content), as_attachment=True, download_name=f"job-{job}.{kind}")

    @app.get("/taps/<int:tap>.wav")
    def sound(tap: int) -> Response:
        with Log(path) as log:
            clip = log.clip(tap) or abort(404, f"Tap {tap} has no audio.")
        return send_file(io.BytesIO(wav_bytes(clip.samples, clip.sample_rate)), "audio/wav")


def _add_writing(app: Flask, path: Path) -> None:
    @app.post("/jobs/<int:job>")
    def name_job(job: int) -> dict[str, int]:
        with Log(path) as log:
            log.name_job(log.job(job).id, **_body(_Details).model_dump(mode="json", exclude_unset=True))
        return {}

    @app.post("/jobs/<int:job>/notes")
    def note(job: int) -> dict[str, int]:
        body = _body(_Note)
        with Log(path) as log:
            review.add_note(log, job, body.text, body.tap, body.position)
        return {}

    @app.post("/jobs/<int:job>/overrules")
    def overrule(job: int) -> dict[str, int]:
        body = _body(_Overrule)
        with Log(path) as log:
            review.overrule(log, job, body.tap, body.verdict, body.label, body.text)
        return {}

    @app.post("/requests")
    def ask() -> dict[str, int]:
        body = _body(_Request)
        if body.grid:
            Lattice.of(Grid(*body.grid))
        if body.action == "use_judge" and body.name not in available_judges():
            raise SettingsError(f"The instrument has no reference or model named {body.name!r}.")
        fields = {"start_job": {*DETAILS, "grid"}, "use_judge": {"name"}}.get(body.action, set())
        with Log(path) as log:
            data = body.model_dump(mode="json", include=fields, exclude_none=True)
            return {"asked": log.request(body.action, **data)}


def serve_log(path: Path, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted, at a priority below the instrument's."""
    token = token_for(host)
    app = create_app(path, token)
    try:
        server = create_server(app, host=host, port=port, max_request_body_size=2 * _MOST_BYTES)
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"Cannot listen on {host} port {port} ({error}); try another --host or --port."
        ) from error
    if hasattr(os, "nice"):
        os.nice(10)
    announce(address_of(host, getattr(server, "effective_port", port), token))
    server.run()
