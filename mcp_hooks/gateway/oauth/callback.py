"""Receives the OAuth redirect URL: on a loopback port, or pasted by the user."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import parse_qs, urlsplit

from aiohttp import web

from mcp_hooks._util.errors import HooksError
from mcp_hooks.config.models.oauth import OAuth
from mcp_hooks.net.guard import is_loopback_host

_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}


class Callback:
    """Waits for this login's redirect URL, from the browser or from a paste, whichever comes first."""

    def __init__(self, redirect_uri: str) -> None:
        self.redirect_uri = redirect_uri
        self.is_listening = False
        self.state: str | None = None
        """The OAuth `state` of this login. A URL without it is rejected, and the wait goes on."""
        self.address: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def offer(self, address: str) -> bool:
        """Take the address, and return True, if it is the answer to this login."""
        address = address.strip().strip("'\"<>")
        if not address.startswith(("http://", "https://")):  # Some browsers leave the scheme out of a copy.
            address = f"http://{address}"
        try:
            query = parse_qs(urlsplit(address).query)
        except ValueError:
            return False
        # The link that starts the login has the same state, but neither a code nor an error.
        if query.get("state") != [self.state] or not query.keys() & {"code", "error"}:
            return False
        if not self.address.done():
            self.address.set_result(address)
        return True

    async def answer_browser(self, request: web.BaseRequest) -> web.Response:
        if self.offer(f"localhost{request.raw_path}"):
            text = "mcp-hooks has the provider's answer. Close this tab: the terminal shows the result."
            return web.Response(text=text, headers=_HEADERS)
        return web.Response(status=404, text="This is not the login that mcp-hooks waits for.", headers=_HEADERS)


@asynccontextmanager
async def listening(oauth: OAuth) -> AsyncIterator[Callback]:
    """Listen at the redirect URI if it is on loopback. Otherwise the user has to paste the URL."""
    callback = Callback(_redirect_uri(oauth))
    url = urlsplit(callback.redirect_uri)
    if url.scheme != "http" or not is_loopback_host(url.hostname or ""):
        yield callback
        return
    runner = web.ServerRunner(web.Server(callback.answer_browser, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, url.hostname, 80 if url.port is None else url.port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
            raise HooksError(
                f"The browser's way back, {url.netloc}, cannot be listened on: {cause}. Is another login under way?"
            ) from None
        if url.port == 0:
            callback.redirect_uri = url._replace(netloc=f"{url.hostname}:{runner.addresses[0][1]}").geturl()
        callback.is_listening = True
        yield callback
    finally:
        await runner.cleanup()


def _redirect_uri(oauth: OAuth) -> str:
    if oauth.redirectUri:
        return oauth.redirectUri
    if oauth.callbackPort:
        return f"http://localhost:{oauth.callbackPort}/callback"
    # With a path of its own for each provider, one provider cannot pass its answer off as another's.
    return "http://127.0.0.1:0/callback" if oauth.clientId else "http://127.0.0.1:0/{issuer_hash}/callback"
