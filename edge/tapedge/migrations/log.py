"""Inspection logs of format 1, which had no identity, no score for each tap, and a status of fixed columns.

A recorder upgrades the file. A reader leaves it as it is, and sees it through temporary views.
"""

import json
import math
import sqlite3

_SCORE = "score_of(judge, scores, deviation)"
_STATUS = "status (id INTEGER PRIMARY KEY, state TEXT NOT NULL)"
_IDENTITY = "SELECT coalesce((SELECT quote(unix_time) FROM tap ORDER BY seq LIMIT 1), {otherwise}) AS id"
_LEAST = 1e-300


def upgrade(database: sqlite3.Connection) -> str:
    """The statements that turn format 1 into format 2."""
    _define_score(database)
    return f"""
        ALTER TABLE tap ADD COLUMN score REAL;
        UPDATE tap SET score = {_SCORE};
        CREATE INDEX event_of_job ON event (job);
        CREATE TABLE identity AS {_IDENTITY.format(otherwise="hex(randomblob(16))")};
        DROP TABLE status;
        CREATE TABLE {_STATUS};
    """


def views(database: sqlite3.Connection) -> str:
    """The statements that make format 1 read as format 2, for this connection alone."""
    _define_score(database)
    return f"""
        PRAGMA temp_store = MEMORY;
        CREATE TEMP VIEW tap AS SELECT *, {_SCORE} AS score FROM main.tap;
        CREATE TEMP VIEW identity AS {_IDENTITY.format(otherwise="''")};
        CREATE TEMP TABLE {_STATUS};
    """


def _define_score(database: sqlite3.Connection) -> None:
    """A model's score comes from its probabilities; a reference's is 0 at its limit, a deviation of 1."""
    cards = {number: json.loads(card) for number, card in database.execute("SELECT id, card FROM judge")}

    def score_of(judge: int, scores: str, deviation: float | None) -> float | None:
        card = cards.get(judge, {})
        if not (pairs := list(zip(card.get("classes", ()), json.loads(scores), strict=False))):
            return None if deviation is None else -math.log(max(deviation, _LEAST))
        sound = sum(share for name, share in pairs if name in card.get("sound", ()))
        defect = sum(share for name, share in pairs if name not in card.get("sound", ()))
        return math.log(max(sound, _LEAST) / max(defect, _LEAST))

    database.create_function("score_of", 3, score_of, deterministic=True)
