"""Telling the operator of each decision: the log, the audit trail, metrics and the current span."""

import json
import logging
from typing import Any

from opentelemetry.context import get_current
from opentelemetry.trace import get_current_span

from .call import Call
from .errors import Refusal
from .log import Log, redact
from .metrics import counts
from .reasons import Reason

audit = logging.getLogger("mcp_auth.audit")
# Off until its own level is set: the MCP frameworks put the root logger at INFO.
audit.setLevel(audit.level or logging.WARNING)

_MISDIRECTED_FIX = (
    "The app refused the request's Host. With the mcp SDK, give streamable_http_app() "
    "transport_security=TransportSecuritySettings(allowed_hosts=[...], allowed_origins=[...])."
)


class Reporter:
    def __init__(self) -> None:
        self._log = Log()

    def admitted(self, call: Call) -> None:
        counts.admitted += 1
        if get_current() or audit.level <= logging.INFO:  # a trace, or an audit trail
            _record(call, "admitted", "ok")

    def refused(self, call: Call, refusal: Refusal) -> None:
        counts.refused[refusal.reason.code] += 1
        self.log(call, refusal)
        _record(call, "refused", refusal.reason.code)

    def log(self, call: Call, refusal: Refusal) -> None:
        reason, facts = refusal.reason, refusal.facts
        if call.verified:
            facts = facts | {
                "subject": call.verified.principal.subject,
                "client": call.verified.principal.client_id,
            }
        level = logging.INFO if reason is Reason.NO_CREDENTIAL else logging.WARNING
        self._log.write(level, reason.code, facts, reason.fix, hide=call.secrets())

    def misdirected(self) -> None:
        self._log.write(logging.WARNING, "app_answered_421", {}, _MISDIRECTED_FIX)


def _record(call: Call, outcome: str, reason: str) -> None:
    span = get_current_span()
    if not span.is_recording() and not audit.isEnabledFor(logging.INFO):
        return
    principal = call.verified and call.verified.principal
    event: dict[str, Any] = {
        "outcome": outcome,
        "reason": reason,
        "issuer": principal and principal.issuer,
        "subject": principal and principal.subject,
        "client": principal and principal.client_id,
        "operation": _operation(call),
        "scopes": sorted(principal.scopes) if principal else [],
    }
    span.set_attributes({f"mcp_auth.{name}": value for name, value in event.items() if value})
    audit.info("%s", json.dumps(event), extra={"audit": event})


def _operation(call: Call) -> str:
    """From the body where the policy read it. Otherwise only the HTTP method is sure."""
    if not (call.body and call.body.demand.methods):
        return str(call.scope.get("method", "WEBSOCKET"))
    demand = call.body.demand
    named = [f"{operation.method} {operation.name}" for operation in demand.operations]
    named += sorted(set(demand.methods) - {operation.method for operation in demand.operations})
    # Only the verified token is hidden, and each name is cut apart, so a caller cannot hide what it ran.
    token = [call.token.decode()]
    return ", ".join(redact(name, token) for name in dict.fromkeys(named))
