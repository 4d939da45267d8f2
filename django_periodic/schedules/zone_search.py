"""The cities, countries and abbreviations by which people look for a time zone."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from pathlib import Path
from zoneinfo import TZPATH, ZoneInfo, available_timezones

# Files that sit among the zones but mean something else on each machine, or nothing.
_NOT_ZONES = frozenset({"localtime", "posixrules", "Factory"})
# Large cities that no zone is named after, and common names that the zone data lacks.
_OTHER_NAMES = {
    "Africa/Johannesburg": "Cape Town, Durban, Pretoria",
    "America/Chicago": "Austin, Dallas, Houston, Minneapolis, Central Time, USA",
    "America/Denver": "Salt Lake City, Mountain Time, USA",
    "America/Los_Angeles": "Las Vegas, San Diego, San Francisco, Seattle, Pacific Time, USA",
    "America/New_York": "Atlanta, Boston, Miami, Philadelphia, Washington DC, Eastern Time, USA",
    "America/Sao_Paulo": "Brasilia, Rio de Janeiro, BRT",
    "America/Toronto": "Montreal, Ottawa",
    "Asia/Dubai": "Abu Dhabi, UAE",
    "Asia/Ho_Chi_Minh": "Hanoi",
    "Asia/Jerusalem": "Tel Aviv",
    "Asia/Karachi": "Islamabad, Lahore",
    "Asia/Kolkata": "Bangalore, Bengaluru, Chennai, Delhi, Mumbai, New Delhi",
    "Asia/Seoul": "Busan, South Korea",
    "Asia/Shanghai": "Beijing, Chengdu, Guangzhou, Shenzhen",
    "Asia/Singapore": "SGT",
    "Asia/Tokyo": "Kyoto, Nagoya, Osaka, Tokio, Yokohama",
    "Europe/Berlin": "Cologne, Frankfurt, Hamburg, Munich, München",
    "Europe/Istanbul": "Ankara",
    "Europe/Kyiv": "Kiev",
    "Europe/London": "Edinburgh, Manchester, England, Scotland, UK, United Kingdom",
    "Europe/Madrid": "Barcelona",
    "Europe/Rome": "Milan",
    "Europe/Zurich": "Bern, Geneva",
    "Pacific/Auckland": "Wellington",
}
# Where many zones share a name, these are offered first.
_BEST_KNOWN = (*_OTHER_NAMES, "Australia/Sydney", "Europe/Athens", "Europe/Moscow")


@cache
def zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - _NOT_ZONES)


@cache
def zone_keywords() -> dict[str, list[str]]:
    """Return the zones worth offering, the best known first, each with its other names."""
    countries = {row[0]: row[1] for row in _table("iso3166.tab")}
    places = {row[2]: [countries.get(row[0], row[0])] for row in _table("zone.tab")}
    places = places or {name: [] for name in zone_names() if "/" in name and "Etc/" not in name}
    found: dict[str, list[str]] = {"UTC": []}
    for name in sorted(places.keys() & zone_names(), key=lambda n: (n not in _BEST_KNOWN, n)):
        shown = {datetime(2027, month, 15, tzinfo=ZoneInfo(name)).tzname() for month in (1, 7)}
        abbreviations = sorted(text for text in shown if text and text.isalpha())
        others = _OTHER_NAMES[name].split(", ") if name in _OTHER_NAMES else []
        found[name] = [*places[name], *abbreviations, *others]
    return found


def _table(name: str) -> Iterator[list[str]]:
    """Yield the rows of one of the zone data's tables, or none if it is not installed."""
    text = ""
    with suppress(ImportError, OSError):
        on_system = [path for folder in TZPATH if (path := Path(folder, name)).is_file()]
        table = on_system[0] if on_system else files("tzdata") / "zoneinfo" / name
        text = table.read_text(encoding="utf-8")
    return (line.split("\t") for line in text.splitlines() if "\t" in line and line[0] != "#")


def _plain(text: str) -> str:
    return " ".join(text.lower().replace("_", " ").split())


@cache
def _index() -> dict[str, list[str]]:
    by_keyword = defaultdict(list)
    for zone, keywords in zone_keywords().items():
        for keyword in (zone.rpartition("/")[2], *keywords):
            by_keyword[_plain(keyword)].append(zone)
    by_name = {
        _plain(spelling): [zone]
        for zone in sorted(zone_names())
        for spelling in (zone, zone.rpartition("/")[2])
    }
    return by_name | {key: list(dict.fromkeys(zones)) for key, zones in by_keyword.items()}


def find_zones(text: str) -> list[str]:
    """Return the zones that a name, city, country or abbreviation may mean, best known first."""
    index, place = _index(), _plain(text.rpartition("/")[2])
    zones = index.get(_plain(text)) or index.get(place)
    # A short word is one letter away from too many others for a slip to be recognised.
    if not zones and len(place) > 4:
        slips = get_close_matches(place, [key for key in index if "/" not in key], 1, 0.82)
        zones = index[slips[0]] if slips else None
    return zones or []
