"""The Pi's pins, through gpiozero on lgpio: the one back end that drives every Pi."""

import ctypes
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tapedge.errors import RigError
from tapedge.rig import system
from tapedge.rig.coil import Pulse
from tapedge.rig.settings import Pins
from tapedge.rig.signals import LIGHTS, Switch

DEVICES = Path("/dev")
HEADER_LABELS = ("pinctrl-rp1", "pinctrl-bcm2711", "pinctrl-bcm2835")
"""The chip of the header's pins on a Pi 5, a Pi 4 and older ones. Its number depends on the kernel."""


@dataclass(frozen=True)
class Wiring:
    """`striker` makes the coil ready to fire. Only that needs NumPy and the compiler; the lights do not."""

    striker: Callable[[], Pulse]
    switches: dict[str, Switch]
    trigger_is_down: Callable[[], bool]
    button_is_down: Callable[[], bool]


def wants_mock_pins() -> bool:
    """gpiozero's own switch, for trying the instrument without a Pi. Its other values are ignored."""
    return os.environ.get("GPIOZERO_PIN_FACTORY", "").lower() == "mock"


def has_pins() -> bool:
    return system.on_a_pi() or wants_mock_pins()


@contextmanager
def open_pins(pins: Pins) -> Iterator[Wiring]:
    """Claim the pins; on the way out drive each output low, and leave it pulled down."""
    from gpiozero import InputDevice, OutputDevice

    outputs = {name: getattr(pins, name) for name in ("coil", *LIGHTS, "buzzer")}
    if folder := os.environ.get("RUNTIME_DIRECTORY"):  # The systemd unit's stop hook drives these low.
        Path(folder, "outputs").write_text("".join(f"{pin}\n" for pin in outputs.values()))
    with ExitStack() as stack:
        factory, striker = _mock_factory() if wants_mock_pins() else _lgpio_factory(stack)

        def claim(name: str, kind: Any, **options: bool) -> Any:
            try:
                return kind(getattr(pins, name), pin_factory=factory, **options)
            except Exception as error:  # lgpio's errors share no base with gpiozero's.
                raise RigError(
                    f"Cannot claim pins.{name} = {getattr(pins, name)} ({error}). Stop what else uses it, "
                    "such as the tapedge service."
                ) from error

        devices = {}
        for name in outputs:
            devices[name] = claim(name, OutputDevice)
            stack.callback(_release, devices[name])
        striker = partial(striker, devices.pop("coil"))
        trigger = stack.enter_context(claim("trigger", InputDevice, pull_up=True))
        button = stack.enter_context(claim("button", InputDevice, pull_up=True))
        switches: dict[str, Switch] = {
            name: partial(setattr, each, "value") for name, each in devices.items()
        }
        stack.callback(devices["green"].off)
        yield Wiring(striker, switches, lambda: bool(trigger.is_active), lambda: bool(button.is_active))


def _release(device: Any) -> None:
    """gpiozero's `close` alone would leave the pin floating."""
    pin = device.pin
    device.off()
    device.close()
    if not pin.info.pull:  # GPIO 2 and 3 have resistors on the board.
        pin.pull = "down"


def _lgpio_factory(stack: ExitStack) -> tuple[Any, Any]:
    # On import lgpio makes a pipe in LG_WD, or else in the working directory, and moves the process there.
    os.environ.pop("LG_WD", None)
    with chdir(stack.enter_context(tempfile.TemporaryDirectory(prefix="tapedge-"))):
        import lgpio
    if not hasattr(lgpio, "gpio_write"):
        raise RigError('This lgpio is an empty placeholder. Run: pip install "lgpio>=0.2.2"')
    # Naming the factory keeps gpiozero from falling back, with a mere warning, to another.
    from gpiozero.pins.lgpio import LGPIOFactory

    chip = _header_chip(lgpio)
    try:
        factory = LGPIOFactory(chip)
    except Exception as error:
        raise RigError(f"gpiozero cannot use {DEVICES}/gpiochip{chip} ({error}).") from error
    stack.callback(factory.close)
    return factory, partial(_lgpio_striker, lgpio)


def _header_chip(lgpio: Any) -> int:
    numbers = sorted(int(path.name.removeprefix("gpiochip")) for path in DEVICES.glob("gpiochip[0-9]*"))
    labels = []
    for number in numbers:
        with suppress(lgpio.error), ExitStack() as opened:
            opened.callback(lgpio.gpiochip_close, handle := lgpio.gpiochip_open(number))
            labels.append(lgpio.gpio_get_chip_info(handle)[3])
            if labels[-1] in HEADER_LABELS:
                return number
    if len(labels) < len(numbers):
        raise RigError(
            f"Cannot open {DEVICES}/gpiochip*. Run `sudo adduser $USER gpio` and log in again; "
            "in Docker, give that group's number with --group-add."
        )
    raise RigError(
        f"No {DEVICES}/gpiochip* drives the Pi's header (found: {', '.join(labels) or 'none'}). "
        "In Docker, pass each of them with --device."
    )


def _lgpio_striker(lgpio: Any, device: Any) -> Pulse:
    from tapedge.rig.pulse import native_pulse

    write = ctypes.CDLL(lgpio._lgpio.__file__).lgGpioWrite
    handle = device.pin_factory._handle & 0xFFFF  # lgpio's Python side keeps the chip's number above this.
    return native_pulse(write, handle, int(device.pin.info.name.removeprefix("GPIO")))


def _mock_factory() -> tuple[Any, Any]:
    from gpiozero import Device
    from gpiozero.pins.mock import MockFactory

    factory = Device.pin_factory if isinstance(Device.pin_factory, MockFactory) else MockFactory()
    return factory, _mock_striker


def _mock_striker(device: Any) -> Pulse:
    def pulse(microseconds: int) -> None:
        device.on()
        try:
            time.sleep(microseconds / 1e6)
        finally:
            device.off()

    return pulse
