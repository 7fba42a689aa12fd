"""Whether a valid token permits what the request asks for."""

import asyncio
import time
from collections.abc import Iterable, Sequence, Set

from ..errors import Denied, Refusal
from ..log import whereabouts
from ..principal import Principal
from ..reasons import Reason
from ..scopes import OFFLINE_ACCESS, check_scope
from ..settings import Settings
from .operations import COMPLETE, Demand, Operation
from .rule import ClaimRule, Rule, strictest
from .rules import Check, Kind, Policy
from .tables import ResourceTable


class Decider:
    def __init__(self, settings: Settings) -> None:
        self.policy = settings.policy or Policy()
        self._scopes = frozenset(settings.scopes)
        self._skew = settings.clock_skew_seconds
        self._timeout = settings.check_timeout_seconds

    def check_required_claims(self, principal: Principal) -> None:
        if unmet := _unmet_claim(self.policy.required, principal):
            raise _claim_refusal(unmet, principal)

    def demand(self, methods: list[str], operations: Sequence[Operation]) -> Demand:
        """What these take together, whoever asks."""
        rules = []
        for operation in operations:
            rule = self.policy.rule_for(operation.kind, operation.name, operation.method == COMPLETE)
            if rule is None or rule.acr == ():
                return Demand(methods, operations, self._scopes, Rule(), closed=operation)
            rules.append(rule)
        rule = rules[0] if len(rules) == 1 else strictest(rules)
        return Demand(methods, operations, self._scopes | rule.scopes, rule)

    def check_demand(self, principal: Principal, demand: Demand) -> None:
        """First what no login could change; then one challenge that names all that is needed."""
        if demand.closed is not None:
            raise Refusal(Reason.NO_RULE, kind=demand.closed.kind, received=demand.closed.name)
        rule = demand.rule
        if rule.claims and (unmet := _unmet_claim(rule, principal)):
            raise _claim_refusal(unmet, principal)
        if rule.max_age is not None or rule.acr is not None:
            self._check_login(rule, principal)
        if not demand.scopes <= principal.scopes:
            raise _scope_refusal(demand.scopes, principal)

    def check_scopes(self, principal: Principal) -> None:
        if not self._scopes <= principal.scopes:
            raise _scope_refusal(self._scopes, principal)

    async def run_check(self, check: Check, principal: Principal, operations: Sequence[Operation]) -> None:
        """The policy's own function. Any outcome that is not a clear yes refuses."""
        demanded: set[str] = set()
        try:
            async with asyncio.timeout(self._timeout):
                for operation in operations:
                    verdict = await check(principal, operation)
                    if verdict is False:
                        raise Denied("it returned False")
                    if verdict is not None and verdict is not True:
                        demanded.update(map(check_scope, _scope_names(verdict)))
        except Denied as denial:
            raise Refusal(Reason.DENIED, cause=str(denial)) from None
        except Exception as error:
            raise Refusal(Reason.CHECK_FAILED, cause=whereabouts(error)) from None
        if not (needed := self._scopes | (demanded - {OFFLINE_ACCESS})) <= principal.scopes:
            raise _scope_refusal(needed, principal)

    def shows(self, principal: Principal, kind: Kind, name: str, template: bool) -> bool:
        """Whether a list keeps this entry."""
        table = self.policy.tables[kind]
        rules = (
            table.rules_within(name)
            if template and isinstance(table, ResourceTable)
            else [table.rule_for(name)]
        )
        return any(rule and self._is_within_reach(rule, principal) for rule in rules)

    def _is_within_reach(self, rule: Rule, principal: Principal) -> bool:
        if rule.acr == () or _unmet_claim(rule, principal):
            return False
        return self.policy.hide != "uncallable" or (
            rule.scopes <= principal.scopes and self._login_suffices(rule, principal)
        )

    def _login_suffices(self, rule: Rule, principal: Principal) -> bool:
        if rule.acr is not None and not principal.claims.holds(["acr"], rule.acr):
            return False
        if rule.max_age is None:
            return True
        logged_in_at, now = principal.claims.get("auth_time"), time.time()
        return (
            isinstance(logged_in_at, int | float) and now - rule.max_age <= logged_in_at <= now + self._skew
        )

    def _check_login(self, rule: Rule, principal: Principal) -> None:
        """RFC 9470 §3."""
        if not self._login_suffices(rule, principal):
            demands = {"max_age": str(rule.max_age or ""), "acr_values": " ".join(rule.acr or ())}
            received = {name: principal.claims.get(name) for name in ("auth_time", "acr")}
            scopes = self._scopes | rule.scopes
            raise Refusal(
                Reason.WEAK_LOGIN, scopes=scopes, parameters=demands, expected=demands, received=received
            )


def _scope_names(verdict: object) -> Iterable[str]:
    if isinstance(verdict, str):
        return verdict.split(" ")
    if isinstance(verdict, list | tuple | Set):
        return verdict
    raise TypeError("The verdict is neither a yes, a no nor scopes")


def _unmet_claim(rule: Rule, principal: Principal) -> ClaimRule | None:
    for claim in rule.claims:
        if not principal.claims.holds(claim.path, claim.values):
            return claim
    return None


def _scope_refusal(needed: frozenset[str], principal: Principal) -> Refusal:
    return Refusal(
        Reason.INSUFFICIENT_SCOPE, scopes=needed, expected=sorted(needed), received=sorted(principal.scopes)
    )


def _claim_refusal(claim: ClaimRule, principal: Principal) -> Refusal:
    received = principal.claims.get(claim.path[0])
    return Refusal(
        Reason.CLAIM_RULE, claim=".".join(claim.path), expected=list(claim.values), received=received
    )
