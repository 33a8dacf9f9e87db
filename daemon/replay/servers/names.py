"""Random names from a seed, so that no name gives a hint about a fault."""

import random

_QUALIFIERS = (
    "active", "annual", "branch", "client", "depot", "draft", "field", "fleet", "guest", "harbor", "legacy", "market",
    "member", "north", "parcel", "portal", "region", "retail", "season", "studio", "tenant", "travel", "vendor", "yard",
)  # fmt: skip
_NOUNS = (
    "account", "asset", "badge", "booking", "bundle", "campaign", "claim", "contact", "coupon", "device", "entry",
    "folio", "invoice", "ledger", "lesson", "meter", "permit", "rating", "route", "sample", "ticket", "visit", "wallet",
)  # fmt: skip
AWKWARD_SHARE = 0.25


class Names:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._unused = [(qualifier, noun) for qualifier in _QUALIFIERS for noun in _NOUNS]
        chance.shuffle(self._unused)

    def plain(self) -> str:
        """Needs no quotes anywhere: for a role, an application, a slot or a database."""
        return "_".join(self._unused.pop())

    def identifier(self) -> str:
        """As quote_ident spells it, and now and then with capitals or a space."""
        qualifier, noun = self._unused.pop()
        if self._chance.random() >= AWKWARD_SHARE:
            return f"{qualifier}_{noun}"
        return self._chance.choice([f'"{qualifier}{noun.title()}"', f'"{qualifier.title()} {noun.title()}"'])
