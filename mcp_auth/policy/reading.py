"""From a request's bytes to its `Body`. What a tool's name demands is worked out once."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Literal

import msgspec
from msgspec import Raw
from starlette.types import Receive

from ..errors import Refusal
from ..reasons import Reason
from .bodies import Body
from .decisions import Decider
from .messages import Messages
from .operations import Demand

_MAX_PLAIN_BYTES = 16_384  # a larger body that is not plain would be costly to parse twice


class _PlainParams(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    name: Annotated[str, msgspec.Meta(max_length=128)]
    arguments: Raw = Raw()
    _meta: Raw = Raw()


class _PlainCall(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """The usual request. It has no other key, so its name alone decides what it demands."""

    jsonrpc: Literal["2.0"]
    id: int | str
    method: Literal["tools/call"]
    params: _PlainParams


_read_plain_call = msgspec.json.Decoder(_PlainCall).decode
_write = msgspec.json.Encoder().encode


class BodyReader:
    def __init__(self, decider: Decider) -> None:
        self._decider = decider
        self._policy = decider.policy
        self._demand_of = lru_cache(maxsize=2048)(self._read_name)

    def read(self, content: bytes, http_method: str, headers: Mapping[bytes, bytes], rest: Receive) -> Body:
        """Raises a `Refusal` if it is unclear what the body asks for."""
        sent_method, sent_name = headers.get(b"mcp-method"), headers.get(b"mcp-name")
        if not content and http_method != "POST" and sent_name is None:
            return Body(content, None, self._decider.demand([], []), rest)
        try:
            if not content.isascii():
                content.decode()  # msgspec does not check what it skips
            if (
                (sent_method is None or sent_method == b"tools/call")
                and len(content) <= _MAX_PLAIN_BYTES
                and self._policy.check is None  # which would see the arguments
            ):
                try:
                    call = _read_plain_call(content)
                    name = call.params.name
                    if sent_name is None or sent_name == name.encode():
                        # Writing it out again drops any duplicate key.
                        return Body(_write(call), call.id, self._demand_of(name), rest)
                except (msgspec.ValidationError, Refusal):
                    pass  # the full reading takes it, or says why not
            return Body(*Messages(self._decider, sent_method, sent_name).read(content), rest)
        except (ValueError, RecursionError) as error:
            raise Refusal(Reason.MALFORMED_BODY, cause=type(error).__name__) from None

    def _read_name(self, name: str) -> Demand:
        """Asks the full reading, the only judge, which refuses a name that `Mcp-Name` must encode."""
        call = _PlainCall("2.0", 0, "tools/call", _PlainParams(name))
        _, _, demand = Messages(self._decider, b"tools/call", name.encode()).read(_write(call))
        return demand
