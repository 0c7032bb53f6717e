"""A model's accounts together. The bound on false discoveries rests on their total.

Invariants: nothing here raises the total, not even by a rounding; and each feature that an order
takes out withholds one later payout, so that no feature can earn twice.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from stream_app.engine.config import (
    MAX_SOURCES,
    REVISIT_ACCOUNT,
    SHARED_ACCOUNT,
    SPENT,
    SelectorSettings,
    fraction,
)
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.investing.wealth import Account, total_wealth

_FIXED = (
    "{} cannot change once a candidate has been tested: that would void the bound on false "
    "discoveries"
)
_BY_TRANSFER = "Move wealth with: stream-app transfer MODEL FROM TO --share 0.5"


@dataclass(frozen=True)
class Books:
    accounts: Mapping[str, Account]
    withheld: int = 0
    """How many of the coming acceptances earn nothing."""
    transferred: bool = False

    @classmethod
    def open(cls, settings: SelectorSettings) -> "Books":
        """Split the initial wealth among the accounts."""
        shares = settings.shares.items()
        accounts = {name: Account(part * settings.initial_wealth) for name, part in shares}
        return cls(_with_own_account(accounts, settings))

    def payer(self, source: str | None) -> str:
        """Name the account that pays for a source's candidates. A new name buys nothing."""
        is_own = source is not None and source != REVISIT_ACCOUNT and source in self.accounts
        return str(source) if is_own else SHARED_ACCOUNT

    def under(
        self, earlier: SelectorSettings, settings: SelectorSettings
    ) -> "tuple[Books, SelectorSettings]":
        """Go on under new settings. Once they are in use, sources can only be added."""
        if not (self.transferred or any(each.tested for each in self.accounts.values())):
            return Books.open(settings), settings
        for name in ("initial_wealth", "payout"):
            if getattr(settings, name) != getattr(earlier, name):
                raise InputError(_FIXED.format(name))
        books = self
        if settings.sources != earlier.sources:
            kept = earlier.sources | settings.sources
            only_adds = earlier.sources.items() < kept.items()
            if not (settings.switches.adds_sources and only_adds):
                raise InputError(f"{_FIXED.format('sources')}. {_BY_TRANSFER}")
            settings = replace(settings, sources=kept)
            rest = earlier.shares.get(SHARED_ACCOUNT, 0.0)
            for name, part in kept.items():
                if name not in earlier.sources:
                    share, rest = part / max(rest, part), rest - part
                    books = books.transfer(SHARED_ACCOUNT, name, settings, share=share)
        return replace(books, accounts=_with_own_account(books.accounts, settings)), settings

    def transfer(
        self,
        giver: str,
        taker: str,
        settings: SelectorSettings,
        amount: float | None = None,
        share: float | None = None,
    ) -> "Books":
        """Move an amount, or a share of the giver's wealth. A taker that is new gets an account."""
        accounts, before = dict(self.accounts), total_wealth(self.accounts)
        if REVISIT_ACCOUNT in (giver, taker) and not settings.proposes_itself:
            raise InputError("the account 'revisit' is open only with `revisit` or `interactions`")
        if giver not in accounts:
            known = ", ".join(map(quoted, accounts))
            raise InputError(f"there is no account {quoted(giver)}; the model has {known}")
        if giver == taker or not taker:
            raise InputError("wealth moves from one account to another, so name two")
        if len({*accounts, taker} - {SHARED_ACCOUNT, REVISIT_ACCOUNT, SPENT}) > MAX_SOURCES:
            raise InputError(f"a model has at most {MAX_SOURCES} sources", "too_large")
        held = accounts[giver].wealth
        amount = to_amount(amount, share, held)
        if amount > held:
            raise InputError(f"the account {quoted(giver)} has only {held:.6g}, not {amount:g}")
        accounts[giver] = replace(accounts[giver], wealth=held - amount)
        if taker == SPENT:
            return replace(self, accounts=accounts, transferred=True)
        receiving, excess = accounts.get(taker, Account(0.0)), 0.0
        while True:
            accounts[taker] = replace(receiving, wealth=receiving.wealth + max(amount - excess, 0))
            if total_wealth(accounts) <= before:
                return replace(self, accounts=accounts, transferred=True)
            excess += math.ulp(before)


def to_amount(amount: float | None, share: float | None, held: float = 1.0) -> float:
    """Check that a transfer has one of the two, and give its amount."""
    if (amount is None) == (share is None):
        raise InputError(
            "a transfer takes either an `amount` of wealth or a `share` of the giver's"
        )
    if amount is None:
        return fraction("share", share) * held
    if not 0 < amount < math.inf:
        raise InputError(f"amount must be a number above 0, not {quoted(amount)}")
    return float(amount)


def _with_own_account(
    accounts: Mapping[str, Account], settings: SelectorSettings
) -> dict[str, Account]:
    """Move wealth to the model's own account if it is newly needed, and back if it no longer is."""
    moved = dict(accounts)
    own = accounts.get(REVISIT_ACCOUNT, Account(0.0))
    # Where named sources have all the wealth, they all contribute.
    funders = [SHARED_ACCOUNT] if SHARED_ACCOUNT in accounts else list(settings.sources)
    if settings.proposes_itself and not own.wealth:
        for name in funders:
            amount = settings.revisit_share * accounts[name].wealth
            moved[name] = replace(accounts[name], wealth=accounts[name].wealth - amount)
            own = moved[REVISIT_ACCOUNT] = replace(own, wealth=own.wealth + amount)
    elif own.wealth and not settings.proposes_itself:
        for name in funders:
            amount = own.wealth / len(funders)
            moved[name] = replace(accounts[name], wealth=accounts[name].wealth + amount)
        moved[REVISIT_ACCOUNT] = replace(own, wealth=0.0)
    return moved
