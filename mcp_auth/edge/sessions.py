"""Sealing each `Mcp-Session-Id` to its owner, so that a stolen id is useless to another caller."""

import hmac
from collections.abc import Sequence

from starlette.types import Message

from ..errors import Refusal
from ..reasons import Reason
from ..sealing import Sealer
from ..settings import Settings

_HEADER = b"mcp-session-id"


class SessionSeals:
    """A sealed id is `<the app's id>.<key's mark>.<tag>`. The mark tells a wrong key from a wrong owner."""

    def __init__(self, settings: Settings) -> None:
        self._sealer = Sealer(settings, "session")
        self._mark = self._sealer.tag(b"")[:6]

    def seal_response(self, start: Message, owner: bytes) -> Message:
        headers = start.get("headers")
        if type(headers) is not list:  # ASGI allows none, or an iterator
            return self.seal_response({**start, "headers": list(headers or ())}, owner)
        for name, _ in headers:
            if name.lower() == _HEADER:
                break
        else:
            return start
        sealed = [(n, self._seal(value, owner) if n.lower() == _HEADER else value) for n, value in headers]
        return {**start, "headers": sealed}

    def unseal(self, headers: Sequence[bytes], owner: bytes) -> bytes:
        parts = headers[0].rsplit(b".", 2)
        if len(headers) == 1 and len(parts) == 3:
            if hmac.compare_digest(headers[0], self._seal(parts[0], owner)):
                return parts[0]
            if parts[1] != self._mark:
                raise Refusal(Reason.SESSION_KEY_DIFFERS)
        raise Refusal(Reason.FOREIGN_SESSION)

    def _seal(self, session_id: bytes, owner: bytes) -> bytes:
        tag = self._sealer.tag(owner + session_id)
        return b".".join((session_id, self._mark, tag))
