import pytest

from tapedge.errors import RigError, SettingsError
from tapedge.rig import system
from tapedge.rig.coil import Coil
from tapedge.rig.settings import TEMPLATE, load_settings

pytestmark = pytest.mark.usefixtures("own_folders")


def load(tmp_path, content):
    (tmp_path / "s.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(tmp_path / "s.toml")


def test_init_writes_the_defaults_once_and_edits_count(cli, tmp_path):
    defaults, path = load_settings(), tmp_path / "config/tapedge/settings.toml"
    assert cli("doctor", "--init")[0] == 0 and path.read_text() == TEMPLATE.read_text()
    assert load_settings() == defaults
    path.write_text(path.read_text().replace("pulse_ms = 8.0", "pulse_ms = 5"))
    assert cli("doctor", "--init")[0] == 1 and load_settings().strike.pulse_ms == 5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    text = '\r\n[Strike]\r\nPULSE_MS = 6\r\n\r\n[microphone]\r\nName = "Micrófono"\r\n'
    settings = load(tmp_path, text.encode(encoding))
    assert (settings.strike.pulse_ms, settings.microphone.name, settings.pins.coil) == (6, "Micrófono", 17)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[strike]\npulse_ms = 21", "strike.pulse_ms = 21"),
        ("[strike]\npulse_ms = 0", "strike.pulse_ms"),
        ("[strike]\npulse_ms = nan", "strike.pulse_ms"),
        ("[strike]\npulse_ms = true", "strike.pulse_ms"),
        ("[strike]\npulse_ms = 8,5", "pulse_ms = 8,5"),
        ("[strike]\nrate_hz = 11", "strike.rate_hz"),
        ("[strike]\nmax_duty = 1", "strike.max_duty"),
        ("[strike]\npulse_ms = 2\nPulse_ms = 3", "twice"),
        ("pulse_ms = 3", "pulse_ms"),
        ("pins = 3", "pins"),
        ("[pins]\ngreen = 4", "pins.green"),
        ("[pins]\nred = 17", "pins.red = 17 is taken by pins.coil"),
        ("[pins]\nred = 19", "I2S"),
        ("[pins]\nbuzzer = 40", "pins.buzzer"),
        ("Version = 2\n[battery]\nvolts = 12", "newer"),
        (b"\0\5\26", "not a settings file"),
        *((f"[pins]\ncoil = {pin}", "pins.coil") for pin in (0, 2, 8, 10, 14, 16, 18, 21)),
    ],
)
def test_an_error_names_the_key(tmp_path, text, named):
    with pytest.raises(SettingsError, match=named):
        load(tmp_path, text)


def test_the_coil_keeps_its_limits_whoever_calls():
    now, pulses = [0.0], []
    for pulse_ms in (20.1, 0, float("nan")):
        with pytest.raises(RigError):
            Coil(pulses.append, pulse_ms, lambda: now[0])
    coil = Coil(pulses.append, 20, lambda: now[0])
    coil.fire()
    now[0] = 0.199
    with pytest.raises(RigError, match="rest"):
        coil.fire()
    now[0] = 0.201
    coil.fire()
    assert pulses == [20_000, 20_000]


@pytest.mark.parametrize("pin", [16, 21])
def test_the_pins_of_the_i2s_overlay_are_free_only_without_it(tmp_path, monkeypatch, pin):
    monkeypatch.setattr(system, "SOUND_CARDS", tmp_path)
    (tmp_path / "card0").mkdir()
    (tmp_path / "card0/id").write_text("Device\n")
    assert load(tmp_path, f"[pins]\nred = {pin}").pins.red == pin
    (tmp_path / "card0/id").write_text("sndrpigooglevoi\n")
    with pytest.raises(SettingsError, match=f"pins.red = {pin} is taken by the I2S"):
        load(tmp_path, f"[pins]\nred = {pin}")
