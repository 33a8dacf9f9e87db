"""Sixty days of source data, as the files that arrive each night. Only the dates differ between builds. The weighbridge
and ledger figures are computed here, not by the views, so checks can use them as a reference."""

import random
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import count
from typing import Any

Row = dict[str, Any]
Files = dict[str, list[Row]]
"""Rows by table."""

DAYS, ROUTES, FARMS_ON_A_ROUTE = 60, 24, 10
ZONE = "Pacific/Auckland"

_FARMS = ROUTES * FARMS_ON_A_ROUTE
_DISTRICTS = ("HAU", "MAT", "OTO", "PIA", "TAU", "WAI")
_PLANTS = ("NTH", "CEN", "STH")
_PREMIUMS = {"STD": 0.0, "A2": 0.45, "ORG": 2.1}
_PLACES = ("Totara", "Rimu", "Kowhai", "Matai", "Willow", "Fern", "Clover", "Miro", "Heron", "Tui", "Flax")
_FEATURES = ("Downs", "Flats", "Ridge", "Dairies Ltd", "Valley", "Farm Trust", "Bend")


def monday(day: date) -> date:
    return day - timedelta(days=day.weekday())


def _clock(day: date, minutes: int) -> str:
    return f"{day} {minutes // 60:02}:{minutes % 60:02}:00"


def _moment(day: date, minutes: int) -> str:
    return f"{_clock(day, minutes)} {ZONE}"


@dataclass(frozen=True)
class _Vat:
    supplier_no: int
    vat_no: int
    scheme: str
    days: range
    litres: int
    fat: float
    protein: float


@dataclass(frozen=True)
class _Docket:
    number: int
    vat: _Vat
    minutes: int
    litres: int
    temp: float | None
    outcome: str
    is_callout: bool


class Season:
    def __init__(self, last_day: date) -> None:
        self.first_day, self.last_day = last_day - timedelta(days=DAYS - 1), last_day
        self.registers: Files = defaultdict(list)
        # The last is tonight's, which has not come: it holds the final day's late runs.
        self.nights: list[Files] = [defaultdict(list) for _ in range(DAYS + 1)]
        self._chance = random.Random(1871)
        self._dockets, self._results = count(48_100_001), count(910_001)
        self._prices: dict[tuple[str, date], tuple[float, float]] = {}
        self._routes: list[list[_Vat]] = [[] for _ in range(ROUTES)]
        self._add_prices()
        for farm in range(_FARMS):
            self._add_farm(farm)
        for day in range(DAYS):
            for route in range(ROUTES):
                self._add_run(day, route)

    def _date(self, day: int) -> date:
        return self.first_day + timedelta(days=day)

    def _add_prices(self) -> None:
        for week in range(-1, 11):
            start, swing = monday(self.first_day) + timedelta(weeks=week), self._chance.uniform(-0.3, 0.3)
            for scheme, premium in _PREMIUMS.items():
                fat, protein = round(7.4 + premium + swing, 2), round(9.6 + premium - swing / 2, 2)
                self._prices[scheme, start] = fat, protein
                self.registers["coop.milk_price"].append(
                    {"scheme_cd": scheme, "week_start": start, "fat_per_kg": fat, "protein_per_kg": protein}
                )

    def _add_farm(self, farm: int) -> None:
        chance, number, route = self._chance, 1001 + farm, farm // FARMS_ON_A_ROUTE
        scheme = chance.choices(list(_PREMIUMS), (75, 15, 10))[0]
        joined = chance.randint(5, 30) if farm % 53 == 11 else -chance.randint(200, 9000)
        ceased = chance.randint(32, 48) if farm % 37 == 5 else None
        name = f"{chance.choice(_PLACES)} {chance.choice(_FEATURES)}"
        self.registers["coop.supplier"].append(
            {
                "supplier_no": number,
                # Shares stay with an owner who moves to another farm, so a few of the two numbers differ.
                "shareholder_no": 1001 + (farm + 60) % _FARMS if farm % 20 == 7 else number,
                "farm_name": name.upper() if farm % 17 == 0 else name,
                "district_cd": _DISTRICTS[route // 4],
                "scheme_cd": scheme,
                "joined_on": self._date(joined),
                "ceased_on": None if ceased is None else self._date(ceased),
                "contact_email": None if chance.random() < 0.2 else f"{name.split()[0]}{number}@farm.example",
            }
        )
        days = range(joined, DAYS if ceased is None else ceased)
        fat, protein = chance.uniform(4.4, 5.3), chance.uniform(3.5, 3.95)
        for vat_no in (1, 2) if farm % 4 == 0 else (1,):
            litres = chance.randint(1200, 2600)
            self._routes[route].append(_Vat(number, vat_no, scheme, days, litres, fat, protein))
            self.registers["coop.vat"].append(
                {"supplier_no": number, "vat_no": vat_no, "capacity_l": (litres * 14 // 5000 + 1) * 500}
            )

    def _add_run(self, day: int, route: int) -> None:
        chance, when, run_id = self._chance, self._date(day), 72_000 + day * ROUTES + route
        is_contracted = route % 8 == 7
        # Most nights some tanker is out of signal, and its run is sent a day late.
        arrival = day + 1 if (day + 7 * route) % 29 == 0 else day
        files, received = self.nights[arrival], _moment(self._date(arrival), 22 * 60 + route)
        minutes, on_board, owed = (14 if route % 2 else 5) * 60 + route % 5 * 20, 0, 0.0
        for vat in self._routes[route]:
            if day not in vat.days or chance.random() < 0.04:
                continue
            minutes += chance.randint(14, 25)
            docket = self._docket(vat, minutes, is_contracted)
            if is_contracted:
                files["haul.contractor_docket"].append(_on_paper(docket, run_id, when, received))
            else:
                files["haul.pickup"].append(_metered(docket, run_id, when, received))
            if docket.outcome == "VOID":
                continue
            result = self._test(docket, day)
            if docket.outcome != "REJ":
                on_board += docket.litres
                owed += self._value(docket, result, when)
        files["haul.run"].append(
            {
                "run_id": run_id,
                "route_cd": f"R{route + 1:02}",
                "run_date": when,
                "plant_cd": _PLANTS[route // 8],
                "tanker_rego": None if is_contracted else f"MK{410 + (route + day // 14) % 30}",
            }
        )
        files["fin.accrual"].append(
            {
                "journal_no": run_id + 431_207,
                "booked_on": self._date(arrival),
                "supply_date": when,
                "district_cd": _DISTRICTS[route // 4],
                "amount": round(owed, 2),
            }
        )
        tare = 20 * chance.randint(780, 860)
        self.nights[day]["plant.weigh_ticket"].append(
            {
                "ticket_no": run_id + 140_533,
                "run_id": run_id,
                "weighed_at": _moment(when, minutes + 30),
                "gross_kg": tare + 20 * round(on_board * 1.03 * chance.uniform(0.996, 1.004) / 20),
                "tare_kg": tare,
            }
        )

    def _docket(self, vat: _Vat, minutes: int, is_contracted: bool) -> _Docket:
        chance = self._chance
        outcome = chance.choices(("OK", "PART", "REJ", "VOID"), (955, 25, 8, 0 if is_contracted else 12))[0]
        litres = round(vat.litres * chance.uniform(0.85, 1.15) * {"PART": 0.5, "VOID": 0.0}.get(outcome, 1.0))
        # A contractor reads a dipstick, to the nearest ten litres.
        litres = round(litres, -1) if is_contracted else litres
        temp = None if chance.random() < 0.02 else round(chance.triangular(2.5, 6.6, 3.8), 1)
        is_callout = not is_contracted and chance.random() < 0.06
        return _Docket(next(self._dockets), vat, minutes, litres, temp, outcome, is_callout)

    def _test(self, docket: _Docket, day: int) -> Row | None:
        """Returns the result that counts. A few samples are lost, and a few are tested again."""
        chance, draw = self._chance, self._chance.random()
        result: Row | None = None
        for attempt in range(0 if draw < 0.015 else 2 if draw > 0.96 else 1):
            result = {
                "result_id": next(self._results),
                "docket_no": docket.number,
                "analyser": chance.choice(("FT1", "FT2")),
                "tested_at": _moment(self._date(day), (21 + 2 * attempt) * 60 + chance.randint(10, 55)),
                "fat_pct": round(docket.vat.fat + chance.uniform(-0.2, 0.2), 2),
                "protein_pct": round(docket.vat.protein + chance.uniform(-0.1, 0.1), 2),
                "scc_k": round(chance.lognormvariate(5.1, 0.45)),
            }
            self.nights[day]["lab.result"].append(result)
        return result

    def _value(self, docket: _Docket, result: Row | None, when: date) -> float:
        fat_price, protein_price = self._prices[docket.vat.scheme, monday(when)]
        paid_on: Row = result or {"fat_pct": 4.7, "protein_pct": 3.7, "scc_k": 0}
        value: float = docket.litres * (paid_on["fat_pct"] * fat_price + paid_on["protein_pct"] * protein_price) / 100
        if paid_on["scc_k"] >= 400 or (docket.temp or 0) > 6:
            value *= 0.95
        return value - 45 if docket.is_callout else value


def _metered(docket: _Docket, run_id: int, when: date, received: str) -> Row:
    return {
        "docket_no": docket.number,
        "run_id": run_id,
        "supplier_no": docket.vat.supplier_no,
        "vat_no": docket.vat.vat_no,
        "picked_up_at": _moment(when, docket.minutes),
        "litres": docket.litres,
        "temp_c": docket.temp,
        "outcome": docket.outcome,
        "service_cd": "CALLOUT" if docket.is_callout else "SCHED",
        "received_at": received,
    }


def _on_paper(docket: _Docket, run_id: int, when: date, received: str) -> Row:
    """Typed in from the book, with stray spaces and blanks."""
    not_rejected = None if docket.number % 5 == 0 else "N"
    return {
        "DocketNo": docket.number,
        "RunRef": run_id,
        "Supplier": f"S-{docket.vat.supplier_no}" + (" " if docket.number % 23 == 0 else ""),
        "Vat": docket.vat.vat_no,
        "PickupTime": _clock(when, docket.minutes),
        "VolumeKL": docket.litres / 1000,
        "TempC": docket.temp,
        "Rejected": "Y" if docket.outcome == "REJ" else not_rejected,
        "received_at": received,
    }
