"""Receiving a request's body, and handing the judged one to the app."""

from collections.abc import Mapping

import msgspec
from starlette.types import Message, Receive

from ..errors import Refusal
from ..reasons import Reason
from .operations import Demand


def _is_utf_8(content_type: bytes) -> bool:
    """Whether all that any server could take for a charset says so."""
    parameters = (part.partition(b"=") for part in content_type.lower().split(b";"))
    return all(
        value.strip(b'" \t') in (b"utf-8", b"utf8")
        for name, _, value in parameters
        if b"charset" in name + value
    )


def _check_plain(headers: Mapping[bytes, bytes]) -> None:
    """Otherwise the app would read other bytes, or other characters, than we do."""
    coding = headers.get(b"content-encoding", b"identity")
    if coding.strip().lower() != b"identity":
        raise Refusal(Reason.MALFORMED_BODY, content_encoding=coding)
    content_type = headers.get(b"content-type", b"")
    if not _is_utf_8(content_type):
        raise Refusal(Reason.MALFORMED_BODY, content_type=content_type)


async def receive_body(headers: Mapping[bytes, bytes], receive: Receive, limit: int) -> bytes:
    if b"content-encoding" in headers or headers.get(b"content-type") != b"application/json":
        _check_plain(headers)
    length = headers.get(b"content-length", b"")
    may_be_over = len(length) > 3 or limit < 1000  # which spares most requests the parsing
    if may_be_over and length.isdigit() and float(length) > limit:
        raise Refusal(Reason.BODY_TOO_LARGE, limit=limit, received=length)

    message = await receive()
    content: bytes = message.get("body", b"")
    if content and len(content) <= limit and not message.get("more_body"):
        return content
    return await _receive_in_parts(message, receive, limit)


async def _receive_in_parts(message: Message, receive: Receive, limit: int) -> bytes:
    chunks, size = [], 0
    while message["type"] == "http.request":
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > limit:
            raise Refusal(Reason.BODY_TOO_LARGE, limit=limit)
        if not message.get("more_body"):
            return b"".join(chunks)
        message = await receive()
    raise Refusal(Reason.MALFORMED_BODY, cause="the client left before it was sent")


class Body(msgspec.Struct):
    """A body that has been read. `content` is what the app is to get."""

    content: bytes
    request_id: str | int | None
    demand: Demand
    rest: Receive
    given: bool = False

    def __repr__(self) -> str:
        return "<Body>"  # the app's `receive` shows it

    async def receive(self) -> Message:
        """Gives the content, and then whatever comes next: the client's disconnect."""
        if self.given:
            return await self.rest()
        self.given = True
        return {"type": "http.request", "body": self.content, "more_body": False}
