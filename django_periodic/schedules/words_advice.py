"""Finds the valid form that is nearest to a schedule in words which cannot be read."""

import re
from difflib import get_close_matches

from django_periodic.errors import ScheduleError
from django_periodic.schedules.wording import ordinal
from django_periodic.schedules.words_syntax import DAY_GROUPS, DAY_NUMBERS, PLACES, read_words

_VOCABULARY = (
    *(*DAY_NUMBERS, *DAY_GROUPS, *PLACES),
    *("every", "day", "week", "month", "last", "noon", "midday", "midnight", "through", "thru"),
    *("the", "and", "daily", "weekly", "monthly", "everyday", "each", "business", "working"),
)
_DAY = "|".join(DAY_NUMBERS)
_CLOCK = r"[0-9]{1,2}(?::[0-9]{2}| ?[ap]m)|noon|midnight"
# Other ways to say the same, and their replacements. They are applied in this order.
_REWRITES = (
    (r"\.$| o'clock| at$", ""),
    (r" ?@ ?", " at "),
    (r"^(at .+?),? ((?:every|each|on|daily|weekly|monthly)\b.*)", r"\2 \1"),
    (r"^(?:every|each|on) ", ""),
    (r"^(?:daily|everyday|days|morning|1 day)\b", "day"),
    (r"^(week|month)(?:ly|s)\b", r"\1"),
    (r"^(?:business|working|work|week) ?days?\b", "weekday"),
    (r"^(?:the )?(.+) of (?:the|every|each) month", r"month on the \1"),
    (r" of the month", ""),
    (r"^((?:first|last|[0-9]+(?:st|nd|rd|th))\b)", r"month on the \1"),
    (r"^month (?!on |at )(?:the )?", "month on the "),
    (r"\b([0-9]{1,2})(?:st|nd|rd|th)\b", lambda match: ordinal(int(match[1]))),
    (rf"\b({_DAY})[ /](?=(?:{_DAY})\b)", r"\1, "),
    (r"\b([0-9]{1,2})[.h]([0-9]{2})(?![0-9])", r"\1:\2"),
    (r"\b([0-9]{1,2})([0-9]{2})\b", r"\1:\2"),
    (r"(:[0-9]{2}):00\b", r"\1"),
    (r"\b(1[3-9]|2[0-3])(:[0-9]{2})? ?pm", lambda match: match[1] + (match[2] or ":00")),
    (rf"^((?:(?!\bat ).)*?),? ({_CLOCK})", r"\1 at \2"),
    (r"\bat at\b", "at"),
    (r"^week(?= at |$)", "monday"),
    (r"^month(?= at |$)", "month on the 1st"),
)


def nearest_words(text: str) -> str | None:
    """Return a valid schedule in words that is close to this text, if there is one."""
    guess = re.sub("[a-z]{3,}", _respell, " ".join(text.lower().split()))
    for pattern, replacement in _REWRITES:
        guess = re.sub(pattern, replacement, guess)
    if " at " not in guess:
        guess += " at 09:00"
    try:
        read_words(guess)
    except ScheduleError:
        return None
    return f"every {guess}"


def calendar_advice(text: str) -> str:
    """Return a sentence for somebody who asks for business days, which words cannot say."""
    if not re.search(r"\b(?:business|work(?:ing)?) ?day", text, re.IGNORECASE):
        return ""
    return " To leave out holidays, give the entry a calendar, and on_day_off to move a run."


def _respell(word: re.Match[str]) -> str:
    if word[0] in ("morning", "work", "workday", "workdays"):
        return word[0]
    return next(iter(get_close_matches(word[0], _VOCABULARY, n=1, cutoff=0.75)), word[0])
