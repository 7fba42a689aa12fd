"""One request on its way through the guard."""

import re
from collections import defaultdict
from collections.abc import Iterable
from heapq import nlargest

from starlette.types import Scope, Send

from .policy.bodies import Body
from .policy.operations import LIST_METHODS, LISTEN
from .tokens.claims import Verified

_NEVER_FORWARDED = frozenset({b"authorization", b"dpop", b"mcp-session-id"})
_NOT_FOR_A_NEW_BODY = _NEVER_FORWARDED | {b"content-length", b"transfer-encoding"}
_FIRST_WITHOUT_SESSIONS = b"2026-07-28"
_LISTEN = LISTEN.encode()
_SECRETS_IN_A_HEADER = 8  # each is searched for in all that is logged


class Call:
    """What each step has learnt so far.

    In `headers`, the values of a repeated header are joined by newlines, which no single value can hold.
    """

    __slots__ = ("body", "headers", "scheme", "scope", "send", "session_id", "token", "verified")

    def __init__(self, scope: Scope, send: Send) -> None:
        self.scope = scope
        self.send = send
        self.scheme = self.token = b""
        self.verified: Verified | None = None
        self.body: Body | None = None
        self.session_id: bytes | None = None
        pairs = scope["headers"]
        headers: dict[bytes, bytes] = dict(pairs)
        self.headers = headers if len(headers) == len(pairs) else _with_repeats(pairs)

    def every(self, name: bytes) -> list[bytes]:
        return self.headers[name].split(b"\n") if name in self.headers else []

    def headers_for_app(self) -> list[tuple[bytes, bytes]]:
        """The headers, without the credential or any that repeats it."""
        token, content = self.token, self.body and self.body.content
        size, dropped = len(token), _NOT_FOR_A_NEW_BODY if content else _NEVER_FORWARDED
        headers = []
        for header in self.scope["headers"]:
            name, value = header
            if name not in dropped and (len(value) < size or token not in value):
                headers.append(header)
        if self.session_id is not None:
            headers.append((b"mcp-session-id", self.session_id))
        if content:
            headers.append((b"content-length", b"%d" % len(content)))
        return headers

    def has_sessions(self) -> bool:
        return max(self.every(b"mcp-protocol-version") or [b""]) < _FIRST_WITHOUT_SESSIONS

    def listens(self) -> bool:
        if self.scope["method"] == "GET":
            return True
        if self.body and self.body.demand.methods:
            return LISTEN in self.body.demand.methods
        return _LISTEN in self.headers.get(b"mcp-method", b"").split()

    def may_get_a_list(self) -> bool:
        """A resumed stream repeats answers to earlier requests."""
        asks = self.body is not None and not LIST_METHODS.isdisjoint(self.body.demand.methods)
        return asks or (b"last-event-id" in self.headers and self.scope["method"] == "GET")

    def secrets(self) -> Iterable[str]:
        """What must not be repeated to the operator, whichever step refused. Shorter words are no tokens."""
        for name in (b"authorization", b"dpop"):
            words = re.findall(r"[^\s,]{8,}", self.headers.get(name, b"").decode("latin-1"))
            yield from nlargest(_SECRETS_IN_A_HEADER, words, key=len)


def _with_repeats(pairs: Iterable[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    grouped = defaultdict(list)
    for name, value in pairs:
        grouped[name].append(value)
    return {name: b"\n".join(values) for name, values in grouped.items()}
