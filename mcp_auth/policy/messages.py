"""Reading a body's operations in one way only, so that the app runs exactly what was judged.

The objects that we read are written out again for the app, which drops any duplicate key. All that is
inside their values, such as arguments, is passed on as the same bytes.
"""

import base64
import json
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw

from ..errors import Refusal
from ..reasons import Reason
from .decisions import Decider
from .operations import COMPLETE, LIST_METHODS, LISTEN, Demand, Operation
from .rules import Kind

MAX_OPERATIONS = 1000
MAX_NAME_LENGTH = 8192
MAX_NAMES_LENGTH = 128_000

_Object = dict[str, Raw]
_Message = dict[str, _Object | list[Raw] | str | int | float | bool | None]

_read_messages = msgspec.json.Decoder(_Message | list[_Message]).decode
_read_object = msgspec.json.Decoder(_Object).decode
_read_text = msgspec.json.Decoder(str).decode
_read_texts = msgspec.json.Decoder(list[str] | None).decode
_write = msgspec.json.Encoder().encode

_NAMED: dict[str, tuple[Kind, str]] = {
    "tools/call": ("tools", "name"),
    "prompts/get": ("prompts", "name"),
    "resources/read": ("resources", "uri"),
    "resources/subscribe": ("resources", "uri"),
}
_REFERENCES: dict[str, tuple[Kind, str]] = {
    "ref/prompt": ("prompts", "name"),
    "ref/resource": ("resources", "uri"),
}
_METHODS = frozenset({*_NAMED, *LIST_METHODS, LISTEN, COMPLETE})


class Messages:
    """Reads one body, with the `Mcp-Method` and `Mcp-Name` that were sent beside it."""

    def __init__(self, decider: Decider, sent_method: bytes | None, sent_name: bytes | None) -> None:
        self._decider = decider
        self._sent_method = sent_method
        self._sent_name = sent_name
        self._room = MAX_NAMES_LENGTH
        self._methods: list[str] = []
        self._operations: list[Operation] = []
        self._id: str | int | None = None

    def read(self, content: bytes) -> tuple[bytes, str | int | None, Demand]:
        """The bytes for the app, the id of a lone request, and what is asked for."""
        try:
            parsed = _read_messages(content)
            messages = parsed if isinstance(parsed, list) else [parsed]
            if not 0 < len(messages) <= MAX_OPERATIONS:
                raise _Unclear(f"a batch has 1 to {MAX_OPERATIONS} members")
            if isinstance(parsed, dict) and type(request_id := parsed.get("id")) in (int, str):
                self._id = request_id  # type: ignore[assignment]
            for message in messages:
                self._read_message(message)
        except (_Unclear, msgspec.ValidationError) as error:
            raise Refusal(Reason.AMBIGUOUS_BODY, request_id=self._id, cause=str(error)) from None
        return _write(parsed), self._id, self._decider.demand(self._methods, self._operations)

    def _read_message(self, message: _Message) -> None:
        _check_keys(message)
        method = message.get("method")
        if isinstance(method, str):
            self._methods.append(method)
            if method in _METHODS:
                self._read_params(method, message.get("params"))
            elif method.strip().casefold() in _METHODS or not method.isprintable():
                raise _Unclear("the method is misspelled")
        elif "method" in message:
            raise _Unclear("method is not a string")

        # Whatever routes by these headers must see what we judged.
        sent = self._sent_method
        if sent is not None and sent.decode("latin-1") != method:
            raise Refusal(Reason.HEADER_MISMATCH, request_id=self._id, expected=method, received=sent)
        sent = self._sent_name
        if (
            sent is not None
            and method in _NAMED
            and _header_text(sent) != (name := self._operations[-1].name)
        ):
            raise Refusal(Reason.HEADER_MISMATCH, request_id=self._id, expected=name, received=sent)

    def _read_params(self, method: str, params: object) -> None:
        if method in LIST_METHODS:
            return
        if not isinstance(params, dict):
            raise _Unclear("params is not an object")
        _check_keys(params)
        if method in _NAMED:
            kind, key = _NAMED[method]
            self._add(method, kind, _text(params, key), params.get("arguments"))
        elif method == LISTEN:
            uris = _open(params, "notifications").get("resourceSubscriptions")
            for uri in (_read_texts(uris) if uris else None) or ():
                self._add(method, "resources", uri)
        else:
            reference = _open(params, "ref")
            if (type_ := _text(reference, "type")) not in _REFERENCES:
                raise _Unclear("ref has an unknown type")
            kind, key = _REFERENCES[type_]
            self._add(method, kind, _text(reference, key))

    def _add(self, method: str, kind: Kind, name: str, arguments: Raw | None = None) -> None:
        self._room -= max(len(name), MAX_NAMES_LENGTH // MAX_OPERATIONS)
        if len(name) > MAX_NAME_LENGTH or self._room < 0:
            raise _Unclear("it has too many names, or one that is too long")
        read = _read_arguments(arguments) if self._decider.policy.check is not None and arguments else {}
        self._operations.append(Operation(method, kind, name, read))


class _Unclear(Exception):
    """The body is JSON, but servers could differ on what it asks for."""


def _fold(key: str) -> str:
    """The key as a lenient parser sees it: Go and Java fold case, and pydantic takes snake case."""
    return key.upper().casefold().replace("_", "").replace("-", "")


_OUR_KEYS = [
    "method",
    "params",
    "name",
    "uri",
    "arguments",
    "ref",
    "type",
    "notifications",
    "resourceSubscriptions",
]
_FOLDED_KEYS = frozenset(map(_fold, _OUR_KEYS))
_PLAIN_KEYS = frozenset([*_OUR_KEYS, "jsonrpc", "id", "_meta"])


def _check_keys(members: Mapping[str, object]) -> None:
    if not _PLAIN_KEYS.issuperset(members):
        for key in members:
            if key not in _PLAIN_KEYS and _fold(key) in _FOLDED_KEYS:
                raise _Unclear("a key differs from one of MCP's only in its spelling")


def _text(members: _Object, key: str) -> str:
    if key not in members:
        raise _Unclear(f"{key} is missing")
    return _read_text(members[key])


def _open(params: _Object, key: str) -> _Object:
    """The object under `key`, which the app will get as we read it."""
    if key not in params:
        return {}
    members = _read_object(params[key])
    _check_keys(members)
    params[key] = Raw(_write(members))
    return members


def _read_arguments(raw: Raw) -> dict[str, Any]:
    """They reach the app untouched, so a key that could be read in two ways is refused."""

    def without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            raise _Unclear("an argument is given twice")
        return members

    arguments = json.loads(bytes(raw), object_pairs_hook=without_duplicates)
    if arguments is None:
        return {}
    if not isinstance(arguments, dict) or len({key.casefold() for key in arguments}) < len(arguments):
        raise _Unclear("arguments is not an object, or two of them differ only in case")
    return arguments


def _header_text(value: bytes) -> str | None:
    """A name that is not plain ASCII comes as =?base64?...?=. A repeated header names nothing."""
    try:
        text = value.decode("ascii")
        if text[:9] == "=?base64?" and text[-2:] == "?=":
            return base64.b64decode(text[9:-2], validate=True).decode()
    except ValueError:
        return None
    return None if "\n" in text else text
