"""A database that is n milliseconds away, each way."""

from tests.benchmarks.population import Group
from tests.benchmarks.scenarios.interference import lateness, start_with_calls, ticker
from tests.benchmarks.trial import NoResultError, sleep_until

_WINDOW, _IDEAL_PER_SECOND = 10, 80


def distant(trial, n):
    """Lateness and round trips of a lone 1 s entry over 20 s, with n ms of delay each way."""
    trial.delay(n)
    first = trial.start(ticker(), lead=n / 4) + 2
    sleep_until(first - 0.5)
    before = trial.proxy.round_trips
    sleep_until(first + 19.5)
    round_trips = trial.proxy.round_trips - before
    figures = lateness(trial, first, first + 19)
    return figures | {"round_trips_per_run": round_trips / max(figures["fired"], 1)}


def slow_entries(trial, n):
    """Starts of entries whose job takes 100 ms, on 8 threads, with n ms of delay each way."""
    if n:
        trial.delay(n)
    return _share(trial, trial.start(Group("job", 1200, fields={"job": "bench.slow"}), lead=n / 4))


def slow_calls(trial, n):
    """The same for one-off calls."""
    if n:
        trial.delay(n)
    return _share(trial, start_with_calls(trial, "slow", 1200, lead=n / 4))


def rate_limited(trial, n):
    """Starts of calls under a limit of 20 a second, with n ms of delay each way."""
    if n:
        trial.delay(n)
    return {"per_s": _starts_per_second(trial, start_with_calls(trial, "limited", 400, lead=n / 4))}


def _share(trial, due):
    per_s = _starts_per_second(trial, due)
    return {"per_s": per_s, "percent_of_ideal": 100 * per_s / _IDEAL_PER_SECOND}


def _starts_per_second(trial, due):
    """Between two starts that are a whole number of rounds of the 8 threads apart."""
    sleep_until(due + 2 + _WINDOW)
    times = sorted(moment for moment, _ in trial.fired() if moment >= due + 2)
    if (count := (len(times) - 1) // 8 * 8) <= 0:
        raise NoResultError("too few runs started")
    return count / (times[count] - times[0])
