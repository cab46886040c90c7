"""The instrument's settings. `settings.toml` beside this file holds the defaults, and is the template."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from platformdirs import user_config_path
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tapedge.errors import SettingsError
from tapedge.files import text_of
from tapedge.rig.coil import MAX_PULSE_MS, MAX_RATE_HZ, MIN_PULSE_MS, SAFE_PINS
from tapedge.rig.system import has_i2s_card

VERSION = 1
TEMPLATE = Path(__file__).with_suffix(".toml")
MAX_BYTES = 100_000
HIGH_AT_POWER_UP = (*range(9), 14, 15)
I2S_PINS = (18, 19, 20)
I2S_OVERLAY_PINS = (16, 21)  # The overlay also drives an amplifier's switch and sound.

Pin = Annotated[int, Field(ge=2, le=27)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)


class Pins(_Table):
    coil: Pin
    green: Pin
    amber: Pin
    red: Pin
    buzzer: Pin
    trigger: Pin
    button: Pin

    @model_validator(mode="after")
    def _are_safe(self) -> Self:
        if self.coil not in SAFE_PINS:
            safe = ", ".join(map(str, SAFE_PINS))
            raise ValueError(
                f"pins.coil = {self.coil} can go high by itself and burn the coil; use one of {safe}"
            )
        if self.green in HIGH_AT_POWER_UP:
            raise ValueError(
                f"pins.green = {self.green} is high at power-up, and would show green; use another"
            )
        users: dict[int, str] = dict.fromkeys(I2S_PINS, "an I2S microphone")
        if has_i2s_card():
            users |= dict.fromkeys(I2S_OVERLAY_PINS, "the I2S microphone's overlay")
        for name, pin in self:
            if pin in users:
                raise ValueError(f"pins.{name} = {pin} is taken by {users[pin]}; use another")
            users[pin] = f"pins.{name}"
        return self


class MicrophoneChoice(_Table):
    name: str


class Strike(_Table):
    pulse_ms: Annotated[float, Field(ge=MIN_PULSE_MS, le=MAX_PULSE_MS)]
    rate_hz: Annotated[float, Field(ge=0.1, le=MAX_RATE_HZ)]
    max_delay_ms: Annotated[float, Field(ge=10, le=1000)]


class Settings(_Table):
    version: Annotated[int, Field(ge=1)]
    pins: Pins
    microphone: MicrophoneChoice
    strike: Strike


def default_settings_path() -> Path:
    return user_config_path("tapedge") / "settings.toml"


def load_settings(path: Path | None = None, rate_hz: float | None = None) -> Settings:
    """The defaults, overlaid by `path` or else by the user's own file if there is one, and by `rate_hz`."""
    path, text = _own_text(path)
    given = _parsed(text, path)
    version = next((value for key, value in given.items() if key.lower() == "version"), None)
    if type(version) is int and version > VERSION:  # First, as it may have keys that are unknown here.
        raise SettingsError(f"{path} has version {version}, newer than {VERSION}: update tapedge.")
    settings = _validated(_overlaid(_defaults(), given, path), path)
    if rate_hz is None:
        return settings
    return _validated({**dict(settings), "strike": {**dict(settings.strike), "rate_hz": rate_hz}}, "--rate")


def salvage_pins(path: Path | None) -> Pins | None:
    """The pins of a file that may be broken elsewhere. None if in doubt: a guessed light may be the coil."""
    defaults = _defaults()["pins"]
    # A line counts if it names a pin, or if a misspelt key has the number of a light that would flash.
    words = "|".join([*defaults, str(defaults["red"]), str(defaults["amber"])])
    try:
        path, text = _own_text(path)
        lines = re.findall(rf"(?im)^.*\b(?:{words})\b.*$", re.sub("#.*", "", text))
        return Pins(**_overlaid(defaults, _parsed("\n".join(lines), path), path))
    except (OSError, ValidationError, SettingsError):
        return None


def _defaults() -> dict[str, Any]:
    return tomllib.loads(TEMPLATE.read_text())


def _own_text(path: Path | None) -> tuple[Path, str]:
    """Only the user's own file may be absent."""
    if not (path or default_settings_path().exists()):
        return default_settings_path(), ""
    path = path or default_settings_path()
    if not path.is_file() or path.stat().st_size > MAX_BYTES or (text := text_of(path)) is None:
        raise SettingsError(f"{path} is not a settings file; tapedge doctor --init writes one.")
    return path, "".join(f"{line}\n" for line in text.replace("\N{NO-BREAK SPACE}", " ").splitlines())


def _parsed(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        number = str(error).rpartition("at line ")[2].partition(",")[0]
        line = f" in {text.splitlines()[int(number) - 1].strip()[:60]!r}" if number.isdigit() else ""
        advice = "Write numbers as 8.5 and names in straight quotes"
        raise SettingsError(f"{path} is not valid TOML{line}: {error}. {advice}.") from None


def _validated(values: dict[str, Any], origin: Path | str) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "value_error":
            raise SettingsError(f"{origin}: {first['ctx']['error']}.") from None
        raise SettingsError(f"{origin}: {key} = {first['input']!r}, but {first['msg'].lower()}.") from None


def _overlaid(defaults: dict[str, Any], given: dict[str, Any], path: Path, table: str = "") -> dict[str, Any]:
    """Keys count whatever their letter case."""
    values: dict[str, Any] = {}
    for written, value in given.items():
        key = written.strip().lower()
        if key not in defaults:
            raise SettingsError(f"{path}: {table + written!r} is no setting; expected {', '.join(defaults)}.")
        if key in values:
            raise SettingsError(f"{path}: {table + key} is given twice; keep one.")
        nested = isinstance(defaults[key], dict) and isinstance(value, dict)
        values[key] = _overlaid(defaults[key], value, path, f"{key}.") if nested else value
    return defaults | values
