"""Five weeks of the agency's business, as the batches that its systems send each night."""

import random
from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta
from itertools import count, product
from typing import Any

Row = dict[str, Any]
Batch = dict[str, list[Row]]

DAYS = 35
RECENT_DAYS = 5
"""The end of the season, in which things go wrong."""

_CALLS_A_DAY = 80
_ACCOUNTS = 24
# The lines close early enough for every call to end on the day it began.
_OPEN_SECONDS = (6 * 3600, 20 * 3600)
_NODES = ("lon-1", "lon-2", "dub-1", "hel-1")
_GBP_PER_UNIT = {"GBP": 1.0, "EUR": 0.85, "SEK": 0.074}
_SECTORS = {"Health": "Clinics", "Justice": "Law Centre", "Housing": "Homes", "Insurance": "Mutual"}
_PLACES = ("Northgate", "Riverside", "Harbour", "Lakeland", "Westfield", "Uplands", "Old Town")
_LANGUAGES = (
    ("pol", "Polish", "core", 9),
    ("ara", "Arabic", "core", 8),
    ("ron", "Romanian", "core", 6),
    ("urd", "Urdu", "core", 5),
    ("ukr", "Ukrainian", "core", 5),
    ("cmn", "Mandarin", "core", 4),
    ("som", "Somali", "rare", 3),
    ("tir", "Tigrinya", "rare", 3),
    ("pus", "Pashto", "rare", 2),
    ("amh", "Amharic", "rare", 2),
)


class Traffic:
    """It ends yesterday. `surge` multiplies the calls of the recent days."""

    def __init__(self, chance: random.Random, surge: float = 1) -> None:
        self._chance = chance
        self._first_day = datetime.now(UTC).date() - timedelta(days=DAYS)
        self._call_ids, self._leg_ids = count(7_400_001), count(19_250_001)
        self._rate_ids, self._response_ids = count(501), count(88_001)
        self._opened: dict[int, int] = {}
        self._speakers: dict[str, list[int]] = defaultdict(list)
        self.nights: list[Batch] = [defaultdict(list) for _ in range(DAYS)]
        self._add_roster()
        for number in range(_ACCOUNTS):
            self._add_account(number, opened=0)
        self._add_account(_ACCOUNTS, opened=18)
        self._add_account(_ACCOUNTS + 1, opened=DAYS - RECENT_DAYS)
        for night in range(DAYS):
            self._add_day(night, surge if night >= DAYS - RECENT_DAYS else 1)

    def day(self, night: int) -> date:
        return self._first_day + timedelta(days=night)

    def _add_roster(self) -> None:
        batch, chance = self.nights[0], self._chance
        batch["roster.language"] = [{"language_code": c, "name": n, "tier": t} for c, n, t, _ in _LANGUAGES]
        spoken = [code for code, _, _, share in _LANGUAGES for _ in range(share + 1)]
        payroll_numbers = chance.sample(range(1015, 1085), len(spoken))
        for interpreter, code, payroll_no in zip(count(1001), spoken, payroll_numbers):
            self._speakers[code].append(interpreter)
            batch["roster.interpreter"].append(
                {
                    "interpreter_id": interpreter,
                    "payroll_no": payroll_no,
                    "language_code": code,
                    "engagement": chance.choice(("staff", "freelance", "freelance")),
                    "hourly_pay_gbp": chance.randrange(36, 60) / 2,
                }
            )

    def _add_account(self, number: int, opened: int) -> None:
        chance, account = self._chance, 301 + number
        sector = list(_SECTORS)[number % len(_SECTORS)]
        currency = ("GBP", "EUR", "GBP", "SEK", "GBP")[number % 5]
        start = opened or -chance.randrange(60, 300)
        self._opened[account] = opened
        self.nights[opened]["crm.account"].append(
            {
                "account_id": account,
                "name": f"{_PLACES[number % len(_PLACES)]} {_SECTORS[sector]}",
                "sector": sector,
                "billing_currency": currency,
                "reseller": None if number % 3 == 0 else chance.choice(("Public Framework", "Telco Bundle")),
                "owner_team": chance.choice(("north", "south", "export")),
                "opened_on": self.day(start),
            }
        )
        price = chance.uniform(0.65, 0.95) / _GBP_PER_UNIT[currency]
        renewal = None if opened else (14, DAYS - RECENT_DAYS + 1, None, None, None, None)[number % 6]
        self._add_term(account, start, start + 364 if renewal is None else renewal - 1, price)
        if renewal is not None:
            self._add_term(account, renewal, renewal + 364, price * 1.04)

    def _add_term(self, account: int, first: int, last: int, price: float) -> None:
        for modality, tier in product(("audio", "video"), ("core", "rare")):
            uplift = (1.5 if modality == "video" else 1) * (1.3 if tier == "rare" else 1)
            self.nights[max(first, 0)]["crm.rate_card"].append(
                {
                    "rate_id": next(self._rate_ids),
                    "account_id": account,
                    "modality": modality,
                    "tier": tier,
                    "valid_from": self.day(first),
                    "valid_to": self.day(last),
                    "price_per_minute": round(price * uplift, 2),
                    "minimum_minutes": 5 if modality == "video" else 3,
                }
            )

    def _add_day(self, night: int, surge: float) -> None:
        batch, chance, day = self.nights[night], self._chance, self.day(night)
        accounts = [account for account, opened in self._opened.items() if opened <= night]
        calls = round(_CALLS_A_DAY * surge * chance.uniform(0.85, 1.15))
        for second in sorted(chance.sample(range(*_OPEN_SECONDS), calls)):
            self._add_call(batch, chance.choice(accounts), datetime.combine(day, time(), UTC) + timedelta(0, second))
        batch["vendor.fx_rate"] = [
            {"rate_date": day, "currency": currency, "gbp_per_unit": round(usual * chance.uniform(0.99, 1.01), 5)}
            for currency, usual in _GBP_PER_UNIT.items()
            if currency != "GBP"
        ]
        legs = batch["telephony.call_legs"]
        batch["vendor.carrier_usage"] = [
            {
                "usage_date_utc": day,
                "connected_calls": len({leg["call_id"] for leg in legs}),
                # The carrier's meter never quite agrees with the switch.
                "talk_seconds": round(sum(leg["talk_seconds"] for leg in legs) * chance.uniform(0.997, 1.005)),
            }
        ]

    def _add_call(self, batch: Batch, account: int, queued: datetime) -> None:
        chance, call = self._chance, next(self._call_ids)
        language = chance.choices(_LANGUAGES, [share for *_, share in _LANGUAGES])[0][0]
        channel = "VRI" if chance.random() < 0.3 else "OPI"
        is_test = chance.random() < 0.02
        disposition = chance.choices(("COMPLETED", "ABANDONED", "NO_AGENT"), (0 if is_test else 90, 7, 3))[0]
        batch["telephony.calls"].append(
            {
                "call_id": call,
                "account_id": account,
                "language_code": language,
                "channel": channel,
                "queue_name": f"{channel.lower()}.{language}",
                "queued_at": queued,
                "disposition": disposition,
                "is_test": is_test,
            }
        )
        if disposition != "COMPLETED":
            return
        clock, node = queued, chance.choice(_NODES)
        handed_over = chance.random() < 0.15
        for leg_no, interpreter in enumerate(chance.sample(self._speakers[language], 2 if handed_over else 1), 1):
            answered = clock + timedelta(seconds=chance.randint(5, 60))
            talk, hold = min(round(chance.lognormvariate(6.3, 0.55)), 2700), chance.choice((0, chance.randint(5, 150)))
            clock = answered + timedelta(seconds=talk + hold)
            batch["telephony.call_legs"].append(
                {
                    "leg_id": next(self._leg_ids),
                    "call_id": call,
                    "leg_no": leg_no,
                    "interpreter_id": interpreter,
                    "media_node": node,
                    "answered_at": answered,
                    "talk_seconds": talk,
                    "hold_seconds": hold,
                    "received_at": clock + timedelta(seconds=chance.randint(1, 4)),
                }
            )
        if chance.random() < 0.4:
            batch["vendor.survey_response"].append(
                {
                    "response_id": next(self._response_ids),
                    "call_id": call,
                    "score": chance.choices((1, 2, 3, 4, 5), (2, 3, 8, 32, 55))[0],
                    "audio_quality": chance.randint(2, 5),
                    "submitted_at": clock + timedelta(seconds=chance.randint(10, 90)),
                }
            )
