"""The pieces of English that descriptions and errors share."""

from collections.abc import Callable, Iterable, Sequence

# Not the calendar module's names, which follow the process's locale.
MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_LONGEST_QUOTE = 60


def quote(text: str) -> str:
    """Show a user's text in a message: short, and safe to print or store."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_LONGEST_QUOTE])
    return f'"{shown}..."' if len(text) > _LONGEST_QUOTE else f'"{shown}"'


def nearest(word: str, choices: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(word[:_LONGEST_QUOTE], list(choices), n=1)), None)


def join(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def ordinal(number: int) -> str:
    """1 is "1st"; negative numbers count from the end, so -1 is "last"."""
    if number < 0:
        return "last" if number == -1 else f"{ordinal(-number)} to last"
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10)
    return f"{number}{suffix or 'th'}"


def clock_time(seconds: int) -> str:
    text = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}"
    return f"{text}:{seconds % 60:02}" if seconds % 60 else text


def runs(numbers: Iterable[int]) -> list[list[int]]:
    """Sort numbers into stretches of consecutive ones."""
    found: list[list[int]] = []
    for number in sorted(numbers):
        if found and found[-1][-1] == number - 1:
            found[-1].append(number)
        else:
            found.append([number])
    return found


def spans(numbers: Iterable[int], name: Callable[[int], str] = str) -> list[str]:
    """Name the numbers, shortening three or more in a row to "first to last"."""
    words: list[str] = []
    for run in runs(numbers):
        words += [f"{name(run[0])} to {name(run[-1])}"] if len(run) > 2 else map(name, run)
    return words


def month_names(months: Iterable[int]) -> str:
    return join(spans(months, lambda month: MONTHS[month - 1]))
