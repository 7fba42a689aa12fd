"""The guard's work on the app's reply: sealing session ids, filtering lists and ending streams."""

from collections.abc import Awaitable
from functools import partial

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .call import Call
from .edge.replies import RewrittenReply
from .edge.sessions import SessionSeals
from .edge.streams import ListeningStream
from .errors import Refusal
from .policy.decisions import Decider
from .policy.lists import filter_lists
from .reasons import Reason
from .reports import Reporter
from .tokens.claims import Verified
from .tokens.validator import Validator

_ONE_TOOL_CALL = ["tools/call"]


class Escort:
    def __init__(
        self, tokens: Validator, decider: Decider, sessions: SessionSeals, reporter: Reporter
    ) -> None:
        self._tokens = tokens
        self._decider = decider
        self._sessions = sessions
        self._reporter = reporter
        self._accepted_host = b""  # where the app last answered anyone with 200, so no 421 needs explaining

    def has_nothing_to_do(self, call: Call) -> bool:
        """Outside a session, the reply to a tool call holds no session id or list, and ends by itself.

        A caller that lies about an unread body can earn an unsealed id, which we would refuse.
        """
        if call.body is not None:
            calls_a_tool = call.body.demand.methods == _ONE_TOOL_CALL
        else:
            calls_a_tool = call.headers.get(b"mcp-method") == b"tools/call"
        return (
            calls_a_tool
            and call.scope["method"] == "POST"
            and call.session_id is None
            and call.headers.get(b"host") == self._accepted_host
        )

    def run(
        self, app: ASGIApp, call: Call, verified: Verified, scope: Scope, receive: Receive
    ) -> Awaitable[None]:
        send = self._watching(call, verified.owner())
        if self._decider.policy.tables and call.may_get_a_list():
            scope["headers"] = [header for header in scope["headers"] if header[0] != b"accept-encoding"]
            send = RewrittenReply(
                send, partial(filter_lists, self._decider, verified.principal), partial(self._fail, call)
            )
        if call.listens():
            return ListeningStream(receive, send, partial(self._tokens.lapse, call.token)).run(app, scope)
        return app(scope, receive, send)

    def _watching(self, call: Call, owner: bytes) -> Send:
        send, host = call.send, call.headers.get(b"host", b"")

        def send_from_app(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                if message["status"] == 200:
                    self._accepted_host = host
                elif message["status"] == 421:
                    self._reporter.misdirected()
                message = self._sessions.seal_response(message, owner)
            return send(message)

        return send_from_app

    def _fail(self, call: Call, cause: str) -> Refusal:
        request_id = call.body.request_id if call.body else None
        refusal = Refusal(Reason.UNREADABLE_LIST, request_id=request_id, cause=cause)
        self._reporter.log(call, refusal)
        return refusal
