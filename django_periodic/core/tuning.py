"""Every number that tunes the engine. Times are in seconds unless they are timedeltas.

None of them is a promise to users except the start window. docs/explanation/performance.md
says what each heuristic was measured to be worth.
"""

from datetime import timedelta

#: The longest that a run is marked as started before its job begins. It is also how soon the loop
#: tries again for rows that somebody else holds.
START_WINDOW = 0.05
#: How quickly the estimate of a commit's duration forgets a slow one, and the margin added to it.
LEAD_DECAY, LEAD_MARGIN = 0.97, 0.002
#: How long after a run's instant the loop stays off the interpreter, so that the job begins first.
QUIET_AFTER_START = 0.001
#: The interpreter's thread switch interval under `runbeat`. Beside a CPU-bound job, the loop waits
#: this long after each query.
SWITCH_INTERVAL = 0.001

#: Maintenance waits when a run is due within the margin, but for no longer than the patience.
MAINTENANCE_MARGIN, MAINTENANCE_PATIENCE = 0.08, 0.5
#: The time between passes of pruning, and between the steps of one pass.
HOUSEKEEPING_EVERY, HOUSEKEEPING_PAUSE = 60, 0.02
#: How long pruning waits after the clock has jumped far ahead, in case it is set back again.
PRUNING_PAUSE_AFTER_JUMP = 3600
#: How many runs one step deletes, and how many entries' histories one step counts.
PRUNED_AT_ONCE, ENTRIES_COUNTED_AT_ONCE = 250, 25
#: However busy the node is, a pass of pruning takes a step for each so many runs.
RUNS_PER_PRUNING_STEP = PRUNED_AT_ONCE // 2
#: How many entries one step of a review looks over.
REVIEWED_AT_ONCE = 5000
#: How many entries a queryset's `delete()` loads at a time. With poor statistics PostgreSQL scans a
#: whole table for each batch, so they are large.
DELETED_AT_ONCE = 5000
#: How many pending runs each heartbeat checks for an entry that has been deleted.
SAMPLED_RUNS = 100
#: How many members of a family one transaction writes.
MEMBERS_AT_ONCE = 100
#: The largest share of the time that refreshing families may take.
REFRESH_SHARE = 1 / 20
#: How far ahead planned times are compared with this node's zone data.
ZONE_CHECK_AHEAD = timedelta(hours=3)
#: How many entries with new history a node remembers between two passes of pruning.
MOST_GROWN_ENTRIES = 20_000

#: The limits of one transaction: rows, bytes written, and time spent computing.
BATCH_ROWS, BATCH_BYTES, BATCH_SECONDS = 500, 1_000_000, 0.1
#: How many outcomes are worth a second connection.
LARGE_OUTCOME_BATCH = 100
#: How long the loop waits for that connection to open, and the pause after it has failed.
SECOND_CONNECTION_WAIT, SECOND_CONNECTION_PAUSE = 0.01, 60
#: A batch's size halves when it fails, and grows by this factor when it works.
BATCH_GROWTH = 1.1
#: How many of the next entries and runs a poll reads. If all are due, there is a backlog.
POLL_WINDOW = 32
#: How many lanes one claim takes rows from.
LANES_AT_ONCE = 50
#: How many concurrency keys one statement is about.
KEYS_AT_ONCE = 100
#: However many runs already wait, due entries get this share of a claim.
ENTRY_SHARE = 0.04

#: How much brief work is lined up for each thread. The rest of the start window is margin.
LINED_UP_WORK = START_WINDOW * 0.9
#: The weight of the newest duration in a job's average.
DURATION_SMOOTHING = 0.05
#: A job this quick waits for nothing, and a line that stands still this long has stalled.
INSTANT_JOB, STALLED_LINE = 0.00025, 0.003

#: The first and the longest pause between attempts on a failing store, and on a failing broker.
STORE_PAUSES, BROKER_PAUSES = (0.05, 2.0), (0.25, 5.0)
#: How long a broker may take to answer, and for how long after a send it is taken to be up.
BROKER_TIMEOUT, BROKER_TRUSTED_FOR = 2, 0.25
#: How often an idle child is looked at, how long it may take to start, and the pause if it fails.
CHILD_CHECK_EVERY, CHILD_START_TIMEOUT, CHILD_RESTART_PAUSE = 1.0, 120.0, 5.0
#: How long before its entries are due a backend that is slow to start hears of them.
WARM_UP_AHEAD = 2 * HOUSEKEEPING_EVERY
#: How many async runs the first claim takes, and for how long a task may hold the event loop.
FIRST_ASYNC_BATCH, BLOCKED_LOOP = 64, 0.25
#: A run that begins this soon after another has ended finds the shared state as that one left it.
BACK_TO_BACK = 0.001
#: How long after a run garbage is collected, and the largest share of the time that this may take.
COLLECTION_DELAY, COLLECTION_SHARE = 0.05, 0.01
#: How many new objects set off Python's own collection. One claim makes over 10,000.
YOUNG_OBJECTS = 50_000
#: How often a run's output and progress are stored, and how often a child tells its parent.
ACTIVITY_EVERY, CHILD_ACTIVITY_EVERY = 1.0, 0.1
#: How many rows `iterate` reads at a time.
ITERATED_AT_ONCE = 100
#: How long the scheduler's transactions wait for a lock.
LOCK_TIMEOUT = 2

#: A step of the wall clock that makes a node ask the database for the time.
CLOCK_STEP = 0.02
#: A node that has been silent for this share of `DEAD_AFTER` assumes that the others were too.
LAPSED_SHARE = 0.75
