"""The live page's server. It shares only the log with the instrument, so it cannot fire or delay it.

Whatever changes or fetches anything names the log, the job and the spot that the inspector was shown.
"""

import datetime
import io
import json
import logging
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from flask import Flask, abort, request, send_file
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from waitress import create_server
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from tapedge.errors import SettingsError, TapedgeError
from tapedge.inspection.log import review
from tapedge.inspection.log.database import Action, Log
from tapedge.inspection.log.records import Clip, Grid, Job
from tapedge.inspection.scan import Lattice
from tapedge.report import live
from tapedge.report.access import address_of, guard, token_for
from tapedge.report.content import Report
from tapedge.report.listing import Selection
from tapedge.report.markup import render
from tapedge.report.spot import good_clip, preview
from tapedge.report.survey import Survey
from tapedge.report.write import FORMATS
from tapedge.taps.audio import wav_bytes
from tapedge.taps.spreadsheet import folded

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
    job: int | None
    position: tuple[float, float] | None = None
    target: int = 0
    name: Name = ""
    label: Name = ""
    specimen: Name = ""
    spots: Annotated[int, Field(ge=2, le=100)] = 0
    taps: Annotated[int, Field(ge=1, le=1000)] = 0


class _Note(_Body):
    text: Annotated[str, Field(max_length=4000)] = ""
    tap: int | None = None
    position: tuple[float, float] | None = None


class _Overrule(_Note):
    tap: int
    verdict: Name
    label: Name = ""
    new_class: bool = False


Body = TypeVar("Body", bound=_Body)


def _body(kind: type[Body]) -> Body:
    """JSON only, which no plain form on another site can send."""
    return kind.model_validate(request.get_json())


class _Logs:
    """Opens the log at a path. It keeps the job last looked at, so that a poll reads only the newest taps."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._survey, self._identity = Survey(Job()), ""

    @contextmanager
    def open(self, identity: str | None = None) -> Iterator[Log]:
        with Log(self._path) as log:
            if identity not in (None, log.identity):
                abort(409, "This page was showing another log, so nothing was done.")
            yield log

    @contextmanager
    def report(self, log: Log, job: int) -> Iterator[Report]:
        with self._lock:
            survey = self._survey
            # A backup of the log may have been put in its place.
            if (self._identity, survey.job.id, survey.last) != (
                log.identity,
                job,
                log.entry(survey.revision[0]),
            ):
                self._survey, self._identity = Survey(log.job(job)), log.identity
            self._survey.update(log)
            yield Report(log, self._survey)


def create_app(path: Path, token: str | None = None) -> Flask:
    """The page for the log at `path`. With a token, every request must carry it."""
    Log(path).close()
    app, logs = Flask(__name__), _Logs(path)
    app.config["MAX_CONTENT_LENGTH"] = _MOST_BYTES
    guard(app, token)
    _add_state(app, logs)
    _add_downloads(app, logs)
    _add_writing(app, logs)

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


def _stamp(value: object) -> str:
    return f"{zlib.crc32(json.dumps(value).encode()):x}"


def _add_state(app: Flask, logs: _Logs) -> None:
    @app.get("/")
    def page() -> str:
        return render("page.html")

    @app.get("/state")
    def state() -> dict[str, Any]:
        """All that the page shows, for a `Selection`. `asked` is a request that the instrument may refuse.

        `seen` has the `stamps` of the last answer; a part that the browser has already is left out.
        """
        view, asked = Selection.model_validate(request.args.to_dict()), request.args.get("asked", type=int)
        seen = set(request.args.get("seen", "").split())
        with logs.open() as log:
            view = view if view.log == log.identity else Selection()
            told, jobs, last_event = log.status(), log.jobs(), log.last_event()
            status = told if told and live.is_answering(log, told) else None
            last = (log.last_live_job() if told else log.job()) if jobs else None
            chosen = view.job if any(each.id == view.job for each in jobs) else last and last.id
            number = (view.follow and told and told.job) or chosen
            view = view if number == view.job else Selection(layer=view.layer)
            refusals = (each for each in log.events(after=asked) if each.kind == "refusal") if asked else ()
            found: dict[str, Any] = {
                "log": log.identity,
                "instrument": status and live.instrument_state(status),
                "silent": status != told,
                "refusal": " ".join(each.text for each in refusals if each.data == {"request": asked}),
                "job": None,
                "banner": status and live.banner(status, None),
            }
            listed = [(each.id, each.name, each.ended) for each in reversed(jobs)]
            parts: dict[str, Any] = {"jobs": listed}
            stamps: set[str] = set()
            if number:
                with logs.report(log, number) as report:
                    job, running = report.survey.job, bool(status and status.job == number)
                    found["job"] = asdict(job) | {"from_files": job.from_files}
                    if status:
                        found["banner"] = live.banner(status, job, live.overrule_of_last(report, status))
                    inputs = (found["job"], report.survey.revision, last_event, running, view.model_dump())
                    stamps = {f"all:{_stamp(inputs)}"}
                    if stamps <= seen:
                        stamps = {each for each in seen if not each.startswith("jobs:")}
                    else:
                        parts |= live.job_parts(replace(report, running=running), view)
        marks = {name: f"{name}:{_stamp(part)}" for name, part in parts.items()}
        fresh = {name: part for name, part in parts.items() if marks[name] not in seen}
        return found | {"parts": fresh, "stamps": " ".join(sorted({*stamps, *marks.values()}))}


def _add_downloads(app: Flask, logs: _Logs) -> None:
    def playable(clip: Clip | None) -> Response:
        clip = clip or abort(404, "There is no audio of that.")
        return send_file(io.BytesIO(wav_bytes(clip.samples, clip.sample_rate)), "audio/wav")

    @app.get("/logs/<identity>/jobs/<int:job>/report.<any(html, csv, json, png):kind>")
    def download(identity: str, job: int, kind: str) -> Response:
        with logs.open(identity) as log:
            content = FORMATS[f".{kind}"](Report(log, Survey.read(log, job)))
        return send_file(io.BytesIO(content), as_attachment=True, download_name=f"job-{job}.{kind}")

    @app.get("/logs/<identity>/taps/<int:tap>.wav")
    def sound(identity: str, tap: int) -> Response:
        with logs.open(identity) as log:
            return playable(log.clip(tap))

    @app.get("/logs/<identity>/taps/<int:tap>/good.wav")
    def good_sound(identity: str, tap: int) -> Response:
        with logs.open(identity) as log:
            entry = log.entry(tap) or abort(404, f"There is no tap {tap}.")
            with logs.report(log, entry.job) as report:
                return playable(good_clip(report, entry)[1])

    @app.get("/logs/<identity>/taps/<int:tap>.png")
    def image(identity: str, tap: int) -> Response:
        with logs.open(identity) as log:
            return send_file(io.BytesIO(preview(log, tap)), "image/png")


def _add_writing(app: Flask, logs: _Logs) -> None:
    @app.post("/logs/<identity>/jobs/<int:job>")
    def name_job(identity: str, job: int) -> dict[str, int]:
        with logs.open(identity) as log:
            log.name_job(log.job(job).id, **_body(_Details).model_dump(mode="json", exclude_unset=True))
        return {}

    @app.post("/logs/<identity>/jobs/<int:job>/notes")
    def note(identity: str, job: int) -> dict[str, int]:
        body = _body(_Note)
        with logs.open(identity) as log:
            review.add_note(log, job, body.text, body.tap, body.position)
        return {}

    @app.post("/logs/<identity>/jobs/<int:job>/overrules")
    def overrule(identity: str, job: int) -> dict[str, str | None]:
        """Gives the class that the spot now has."""
        body = _body(_Overrule)
        with logs.open(identity) as log, logs.report(log, job) as report:
            if (entry := log.entry(body.tap)) and entry.job == job:
                if body.tap not in report.items["tap"]:
                    abort(
                        409, f"Tap {body.tap} no longer stands for its spot, so nothing was set: look again."
                    )
                known = {"", *map(folded, review.classes_for(log, entry))}
                if folded(body.label) not in known and not body.new_class:
                    abort(400, f"There is no class {body.label!r}: pick one, or add it as a new class.")
            review.overrule(log, job, body.tap, body.verdict, body.label, body.text)
            event = log.overrule_of(body.tap)
        return {"label": event.label if event else None}

    @app.post("/logs/<identity>/requests")
    def ask(identity: str) -> dict[str, int]:
        body = _body(_Request)
        if body.grid:
            Lattice.of(Grid(*body.grid))
        data = body.model_dump(mode="json", exclude={"action", "job", "position"}, exclude_defaults=True)
        with logs.open(identity) as log:
            if (status := log.status()) and not live.is_answering(log, status):
                abort(409, "The instrument is not answering, so nothing was asked of it.")
            return {"asked": log.request(body.action, body.job, body.position, **data)}


def serve_log(path: Path, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted, at a priority below the instrument's."""
    token = token_for(host)
    app = create_app(path, token)
    if hasattr(os, "nice"):
        os.nice(10)  # On Linux it holds only for this thread and those that it starts afterwards.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns of every request that has to wait.
    try:
        server = create_server(app, host=host, port=port, max_request_body_size=2 * _MOST_BYTES)
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"Cannot listen on {host} port {port} ({error}); try another --host or --port."
        ) from error
    announce(address_of(host, getattr(server, "effective_port", port), token))
    server.run()
