-- The log's format. Comments inside a statement are kept in each log, where `.schema` shows them.

CREATE TABLE identity (         -- one row, by which an open page tells this log from another
    id TEXT NOT NULL
);
INSERT INTO identity VALUES (hex(randomblob(16)));

CREATE TABLE job (
    id INTEGER PRIMARY KEY,
    part TEXT NOT NULL,
    serial TEXT NOT NULL,
    inspector TEXT NOT NULL,
    procedure TEXT NOT NULL,
    date TEXT NOT NULL,         -- ISO 8601; empty while no clock can be trusted
    rig TEXT NOT NULL,          -- pi, listen, sim, recordings or images
    simulated INTEGER NOT NULL,
    grid TEXT,                  -- JSON: width_mm, height_mm, pitch_mm
    settings TEXT NOT NULL,     -- JSON, with the equipment at the start
    ended INTEGER NOT NULL
);

CREATE TABLE judge (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,         -- model or reference
    sha256 TEXT NOT NULL,       -- of its file
    card TEXT NOT NULL,         -- JSON: classes, measured rates and the rest that a report shows
    runtime TEXT NOT NULL       -- the release of tapedge, and the back end
);

CREATE TABLE tap (
    seq INTEGER PRIMARY KEY,    -- the order of the taps
    job INTEGER NOT NULL REFERENCES job,
    judge INTEGER NOT NULL REFERENCES judge,
    source TEXT NOT NULL,
    time_s REAL NOT NULL,       -- from the start of the recording or of the run
    unix_time REAL NOT NULL,    -- may be wrong, and may jump
    x_mm REAL,
    y_mm REAL,
    verdict TEXT NOT NULL,
    label TEXT,
    confidence REAL,
    deviation REAL,
    scores TEXT NOT NULL,       -- JSON: the probability of each of the judge's classes
    reason TEXT NOT NULL,
    spot_verdict TEXT,          -- only on a tap that settles a spot
    spot_label TEXT,
    spot_taps INTEGER NOT NULL, -- how many taps settled it: this and those just before, but for retaps
    latency_ms REAL,
    strike_to_light_ms REAL,
    score REAL                  -- higher is sounder: a model's log-odds of sound, or -ln(deviation)
);
CREATE INDEX tap_of_job ON tap (job);

-- Apart from the taps, so that reading the verdicts touches none of it.
CREATE TABLE audio (
    tap INTEGER PRIMARY KEY REFERENCES tap,
    rate_hz INTEGER NOT NULL,
    onset INTEGER NOT NULL,     -- an index into the samples
    encoding TEXT NOT NULL,     -- int16, with a full scale of 32768, or float32; little-endian, mono
    samples BLOB NOT NULL
);

CREATE TABLE image (
    tap INTEGER PRIMARY KEY REFERENCES tap,
    path BLOB NOT NULL,         -- absolute, in the file system's bytes
    sha256 TEXT NOT NULL
);

CREATE TABLE event (
    seq INTEGER PRIMARY KEY,
    after_tap INTEGER NOT NULL, -- the log's last tap before it, or 0
    unix_time REAL NOT NULL,
    kind TEXT NOT NULL,
    job INTEGER REFERENCES job,
    tap INTEGER REFERENCES tap,
    judge INTEGER REFERENCES judge,
    x_mm REAL,
    y_mm REAL,
    verdict TEXT,
    label TEXT,
    text TEXT NOT NULL,
    data TEXT                   -- JSON
);
CREATE INDEX event_of_job ON event (job);

CREATE TABLE status (           -- one row, which holds only while an instrument is running
    id INTEGER PRIMARY KEY,
    state TEXT NOT NULL         -- JSON: what it tells its page
);
