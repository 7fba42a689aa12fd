"""What a request asks for."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from .rule import Rule
from .rules import Kind

COMPLETE = "completion/complete"
LISTEN = "subscriptions/listen"
LIST_METHODS = frozenset({"tools/list", "prompts/list", "resources/list", "resources/templates/list"})


class Operation(msgspec.Struct, frozen=True):
    """One use of a tool, prompt or resource. `name` is a resource's URI, as sent.

    `arguments` are read only for a policy's `check` function.
    """

    method: str
    kind: Kind
    name: str
    arguments: Mapping[str, Any]


class Demand(msgspec.Struct, frozen=True):
    """What a body asks for, and what that takes: `scopes`, and the rest of `rule`.

    With a `closed` operation, which nobody may use, neither is worked out and the body is refused.
    """

    methods: list[str]
    operations: Sequence[Operation]
    scopes: frozenset[str]
    rule: Rule
    closed: Operation | None = None
