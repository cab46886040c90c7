"""Who may use the page: this machine's own browser, or whoever holds the token. Never another site."""

import io
import ipaddress
import secrets
import socket
from pathlib import Path
from urllib.parse import urlsplit

import segno
from flask import Flask, abort, redirect, request
from platformdirs import user_config_path
from werkzeug import Response

from tapedge.errors import SettingsError
from tapedge.files import write_atomically, write_output

_COOKIE = "tapedge_token"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def token_for(host: str) -> str | None:
    """None on loopback. Otherwise the token, which is kept so that a printed code stays valid."""
    if is_loopback(host):
        return None
    path = user_config_path("tapedge") / "page-token"
    if not path.exists():
        write_atomically(path, secrets.token_urlsafe(18).encode(), mode=0o600)
    token = path.read_text(errors="replace").strip()
    if len(token) < 16 or not token.isascii() or not token.replace("-", "").replace("_", "").isalnum():
        raise SettingsError(
            f"{path} holds no token of 16 or more letters and digits; delete it for a new one."
        )
    return token


def address_of(host: str, port: int, token: str | None) -> str:
    """Where a browser finds a server that listens on `host`."""
    if host in ("0.0.0.0", "::"):
        host = f"{socket.gethostname().partition('.')[0]}.local"
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/{f'?token={token}' if token else ''}"


def write_qr_code(path: Path, host: str, port: int) -> None:
    if is_loopback(host):
        raise SettingsError(
            f"No phone can reach {host}; give --host the instrument's address on its network."
        )
    if (kind := path.suffix.lower()[1:]) not in ("png", "svg", "pdf"):
        raise SettingsError(f"A QR code's name ends in .png, .svg or .pdf; {path} does not.")
    content = io.BytesIO()
    segno.make_qr(address_of(host, port, token_for(host)), error="q").save(content, kind=kind, scale=8)
    write_output(path, content.getvalue(), mode=0o600)


def guard(app: Flask, token: str | None) -> None:
    """Refuse every request that lacks `token` (if there is one), or that another site had a browser make."""

    @app.before_request
    def admit() -> Response | None:
        origin = request.headers.get("Origin")
        foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and request.path != "/"
        if foreign or origin not in (None, f"http://{request.host}"):
            abort(403, "Other sites may not use this page.")
        if token is None:
            # Another site's name can be made to resolve to loopback; its requests then carry that name.
            if not is_loopback(urlsplit(f"//{request.host}").hostname or ""):
                abort(403, "Open this page as localhost or 127.0.0.1.")
            return None
        # A cookie belongs to one name, so requests under another site's name arrive without it.
        offered = request.args.get("token") if request.path == "/" else None
        if not secrets.compare_digest((offered or request.cookies.get(_COOKIE, "")).encode(), token.encode()):
            abort(403, "This page needs its token: scan the QR code on the instrument.")
        if not offered:
            return None
        response = redirect("/", 303)
        response.set_cookie(_COOKIE, token, max_age=365 * 86_400, httponly=True, samesite="Lax")
        return response

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response
