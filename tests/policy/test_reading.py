"""A plain tool call, whose demand is remembered by its name."""

import asyncio
import gc
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.traceback import Traceback

from mcp_auth import MCPAuthMiddleware, Policy
from mcp_auth.testing import DevIssuer
from tests.harness import Exchange, Guarded, bearer, call, reason
from tests.policy.test_bodies import PLAIN_CALLS, POLICY

PADDING = " " * 20_000  # too much for a plain call


async def test_each_caller_and_each_guard_is_judged_anew(guarded):
    policy = Policy(tools={"t": {"scopes": "w", "claims": {"sub": "alice"}}})
    server, other = guarded(policy=policy, scopes="use"), guarded(policy=Policy(tools={}))
    for _ in range(2):
        await server.admits(server.mint(scopes="use w"), call("t"))
        await server.refuses(403, "insufficient_scope", server.mint(scopes="use"), call("t"))
        await server.refuses(403, "insufficient_scope", server.mint(scopes="w"), call("t"))
        await server.refuses(403, "claim_rule", server.mint(scopes="use w", subject="bob"), call("t"))
        await other.refuses(403, "no_rule", other.mint(scopes="use w"), call("t"))


@pytest.mark.parametrize("lie", [{"Mcp-Name": "write"}, {"Mcp-Method": "ping"}])
async def test_headers_must_agree_with_a_name_that_was_seen_before(guarded, lie):
    server = guarded(policy=POLICY)
    honest = {"Mcp-Method": "tools/call", "Mcp-Name": "read"}
    await server.admits(server.mint(), call("read"), headers=honest)
    body = call("read") | {"id": "seven"}
    response = await server.refuses(400, "header_mismatch", server.mint(), body, headers=honest | lie)
    assert response.json()["id"] == "seven"


async def test_arguments_pass_byte_for_byte_and_only_the_judged_name_does(guarded):
    server = guarded(policy=POLICY)
    arguments = b'{ "a":1.10, "a" : 1e400,"\\u00e9":"\xc3\xa9" }'
    body = b'{"jsonrpc":"2.0","id":12345678901234567890123,"method":"tools/call","params":{%s}}'
    judged = b'"name":"read","arguments":%s' % arguments
    assert (await server.admits(server.mint(), body % (b'"name":"write",' + judged))).body == body % judged


@pytest.mark.parametrize("more", [{}, {"arguments": None}, {"_meta": {}}, {"task": {"ttl": 1}}], ids=str)
async def test_no_member_is_added_or_lost(guarded, more):
    server = guarded(policy=POLICY)
    message = call("read") | {"params": {"name": "read", **more}}
    for sent in (message, message | {"extension": 1}):
        assert json.loads((await server.admits(server.mint(), sent)).body) == sent


async def test_a_check_that_is_set_later_sees_the_arguments(guarded):
    async def check(principal, operation):
        return operation.arguments.get("env") != "prod"

    server = guarded(policy=Policy(tools={"deploy": []}))
    await server.admits(server.mint(), call("deploy", env="prod"))
    server.settings.policy.check = check
    await server.refuses(403, "denied", server.mint(), call("deploy", env="prod"))


async def test_only_a_short_name_in_a_small_body_is_remembered(guarded):
    server = guarded(policy=POLICY)
    for message in (call("x" * 129), call("large", text=PADDING), call("x" * 128)):
        await server.admits(server.mint(), message)
    assert server.guard._bodies._demand_of.cache_info().currsize == 1


async def test_a_traceback_with_locals_does_not_show_the_body(guarded):
    async def app(scope, receive, send):
        raise ZeroDivisionError

    server = guarded(policy=POLICY)
    body = json.dumps(call("read", password="hunter2")).encode()
    with pytest.raises(ZeroDivisionError) as raised:
        await Exchange(MCPAuthMiddleware(app, server.settings), bearer(server.mint()), body=body).task
    _, *frames = Traceback.extract(raised.type, raised.value, raised.tb, show_locals=True).stacks[0].frames
    shown = [value.render() for frame in frames for value in frame.locals.values()]
    assert "<Grant>" in shown
    assert "hunter2" not in str(shown)


async def test_a_long_form_of_a_name_is_not_remembered(guarded):
    server = guarded(policy=POLICY)
    token = server.mint()
    await server.admits(token, call("abc"))
    tracemalloc.start()
    for padding in range(100_000, 100_050):
        await server.send(token, call("abc"), headers={"Mcp-Name": f"=?base64?YWJj{'=' * padding}?="})
    server.runs.clear()
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 2_000_000


@pytest.mark.parametrize("name", ["é", "=?base64?cmVhZA==?=", "a\nb"], ids=ascii)
async def test_a_name_that_its_header_must_encode(guarded, name):
    server = guarded(policy=POLICY)
    await server.admits(server.mint(), call(name))
    await server.refuses(
        400, "header_mismatch", server.mint(), call(name), headers={"Mcp-Name": name.encode()}
    )


def test_a_plain_call_fares_as_it_does_when_read_in_full():
    names = st.sampled_from([None, "read", "write", "=?base64?cmVhZA==?="])
    methods = st.sampled_from([None, "tools/call", "tools/call", "ping"])
    with DevIssuer() as issuer, asyncio.Runner() as runner:
        server = Guarded(issuer, policy=POLICY)
        token, statuses = server.mint(), set()

        def fate(body, headers):
            server.runs.clear()
            response = runner.run(server.send(token, body.encode(), headers=headers))
            statuses.add(response.status_code)
            seen = [json.loads(run.body) for run in server.runs]
            return seen or (response.status_code, reason(response), response.json().get("id"))

        @settings(max_examples=400)
        @given(PLAIN_CALLS, methods, names)
        def holds(body, method, name):
            headers = {key: value for key, value in [("Mcp-Method", method), ("Mcp-Name", name)] if value}
            assert fate(body, headers) == fate(body + PADDING, headers)

        holds()
    assert statuses == {200, 400, 403}
