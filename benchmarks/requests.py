"""The CPU that each guard adds to a request."""

from benchmarks.contenders import RESOURCE, SCOPE, ours, with_fastmcp, with_sdk
from benchmarks.timing import bare, request, timed_rounds
from mcp_auth import Policy
from mcp_auth.testing import DevIssuer

POLICY = Policy(
    scopes={"write": "read"},
    tools={"search": "read", "*_incident": "write"},
    resources={"incidents://*": "read"},
)


def mint(issuer, **options):
    return issuer.mint(RESOURCE, scopes=[SCOPE, "read"], expires_in=3600, **options)


def advantage(added):
    """The fastest peer's CPU, divided by ours."""
    own, *peers = added.values()
    return min(peers) / own


async def compare(algorithm, make_requests, **settings):
    """The round with the median advantage: the machine's speed drifts, so rounds must not be mixed."""
    with DevIssuer(algorithm=algorithm) as issuer:
        apps = {
            "mcp_auth": ours(bare, issuer.url, **settings),
            "FastMCP": with_fastmcp(bare, issuer.url, algorithm),
            "SDK with PyJWT": with_sdk(bare, issuer.url, algorithm),
        }
        token = mint(issuer)
        rounds = await timed_rounds(apps, lambda: make_requests(issuer, token))
        return sorted(rounds, key=advantage)[len(rounds) // 2]


def seen_before(issuer, token):
    return [request(token)] * 1000


def used_50_times(issuer, token):
    return [request(mint(issuer)) for _ in range(20)] * 50


def first_sight(issuer, token):
    return [request(mint(issuer)) for _ in range(200)]


def forged(issuer, token):
    return [request(mint(issuer, forged=True), status=401) for _ in range(200)]


async def measure():
    """For each work: how many times the fastest peer's CPU ours should fit, and each guard's microseconds."""
    return {
        "token seen before, RS256": (20, await compare("RS256", seen_before)),
        "token seen before, ES256": (20, await compare("ES256", seen_before)),
        "the same with a policy, RS256": (12, await compare("RS256", seen_before, policy=POLICY)),
        "the same with a policy, ES256": (12, await compare("ES256", seen_before, policy=POLICY)),
        "each token used 50 times, RS256": (12, await compare("RS256", used_50_times)),
        "first sight, RS256": (1.1, await compare("RS256", first_sight)),
        "first sight, ES256": (1.1, await compare("ES256", first_sight)),
        "first sight, EdDSA": (1.1, await compare("EdDSA", first_sight)),
        "forged, RS256": (1.1, await compare("RS256", forged)),
    }
