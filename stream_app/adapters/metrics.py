"""Every Prometheus metric.

A model's series are built at scrape time from the partitions that this worker owns, so they vanish
here when a partition moves. Its counters come from its stored state, and outlive restarts.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_app.runtime.journal.arrears import Stuck
from stream_app.runtime.report import NodeReport
from stream_app.wire.envelopes import SKIPS
from stream_app.wire.events_out import STATUSES
from stream_app.wire.views import ModelView

_PREFIX = "stream_app_"
_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)
_DEAD_LETTER_REASONS = (
    *("not_json", "not_arrow", "not_avro", "not_protobuf"),
    *("wrong_type", "missing_field", "no_label", "length_mismatch", "not_finite", "invalid"),
    *("too_large", "too_many_fields", "too_many_cells", "too_many_models"),
    *("bad_expression", "out_of_range", "expired", "internal"),
)
_SERVERS = ("kafka", "redis", "registry")

_Reading = tuple[str, Callable[[ModelView], float | None]]
_MODEL_GAUGES: dict[str, _Reading] = {
    "alpha_wealth": ("Alpha wealth, over all accounts.", lambda v: v.wealth),
    "next_bid": ("The level at which the next candidate is tested.", lambda v: v.next_bid),
    "budget_starved": ("1 if bids are too small to find anything.", lambda v: v.starved),
    "discovery_rate": ("The share of tests that accepted.", lambda v: v.discovery_rate),
    "selected_features": ("Features in the fit.", lambda v: len(v.selected)),
    "confirmed_features": ("Features that fresh rows have confirmed.", lambda v: len(v.confirmed)),
    "shipped_features": (
        "Features that the deployed model has taken in.",
        lambda v: len(v.shipped),
    ),
    "uncarried_features": (
        "Provisional features that new rows do not carry.",
        lambda v: sum(feature.state == "uncarried" for feature in v.selected),
    ),
    "prediction_error": ("RMS error of rows not yet learned from.", lambda v: v.prediction_error),
    "usual_error": ("The prediction error that counts as normal.", lambda v: v.usual_error),
    "drifting": ("1 from a drift until the window has turned over.", lambda v: v.drifting),
    "holdout_rows": ("Rows set aside.", lambda v: v.holdout.rows if v.holdout else None),
    "holdout_budget": (
        "Answers left in the holdout.",
        lambda v: v.holdout.budget if v.holdout else None,
    ),
    "held_features": ("Suspected leaks that wait for release.", lambda v: len(v.held)),
    "pending_candidates": ("Candidates that wait for rows.", lambda v: v.pending_candidates),
    "window_rows": ("Rows in the window.", lambda v: v.rows),
    "waiting_rows": ("Rows that wait for their label.", lambda v: v.waiting),
    "featureless_rows": ("Rows in the window with a label only.", lambda v: v.featureless),
    "feature_coverage_min": (
        "The lowest share of the window's rows that carry a selected feature.",
        lambda v: min((feature.coverage for feature in v.selected), default=1),
    ),
    "model_version": ("Rises when the features change, and on drift.", lambda v: v.version),
    "model_untestable": ("1 if rows lack what the settings name.", lambda v: bool(v.untestable)),
    "model_halted": ("1 if the model needs an operator.", lambda v: v.state == "halted"),
}
_MODEL_COUNTERS: dict[str, _Reading] = {
    "observations": ("Rows received.", lambda v: v.counts.observations),
    "unlabelled_rows": ("Rows left out for having no label.", lambda v: v.counts.unlabelled),
    "refused_rows": ("Rows that the settings rule out.", lambda v: v.counts.refused),
    "joined_rows": ("Rows that waited and got their label.", lambda v: v.counts.joined),
    "unmatched_rows": ("Rows that expired without a label.", lambda v: v.counts.unmatched),
    "repeats": ("Candidate and control events seen before.", lambda v: v.counts.repeats),
    "drifts": ("Lasting rises of the prediction error.", lambda v: v.counts.drifts),
    "retrains": ("Retrain events.", lambda v: v.retrains),
}


class WebhookMeter(NamedTuple):
    """One webhook's series. All start at 0."""

    delivered: Counter
    failures: Counter
    lost: Counter
    waiting: Gauge


class Metrics(Collector):
    def __init__(self, status: Callable[[], NodeReport]) -> None:
        self._status = status
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._dead_letters = Counter(
            _PREFIX + "dead_letters", "Messages refused.", ["reason"], registry=self.registry
        )
        self._skips = Counter(
            _PREFIX + "skipped_messages",
            "Messages with no row.",
            ["reason"],
            registry=self.registry,
        )
        self._outages = Counter(
            _PREFIX + "outages",
            "Attempts that a server failed.",
            ["server"],
            registry=self.registry,
        )
        self._damage = Counter(
            _PREFIX + "damage", "Times that stored state was found damaged.", registry=self.registry
        )
        self._latency = Histogram(
            _PREFIX + "latency_seconds",
            "From the journal to committed state and published output, for each batch.",
            buckets=_LATENCY_BUCKETS,
            registry=self.registry,
        )
        options: dict[str, Any] = {"labelnames": ["webhook"], "registry": self.registry}
        self._webhooks = WebhookMeter(
            Counter(_PREFIX + "webhook_deliveries", "Triggers that it accepted.", **options),
            Counter(_PREFIX + "webhook_failures", "Attempts that it failed.", **options),
            Counter(_PREFIX + "webhook_lost", "Messages that expired unsent.", **options),
            Gauge(_PREFIX + "webhook_wait_seconds", "The oldest unsent trigger's age.", **options),
        )
        # A series that starts at 0 lets `increase` see its first event.
        for reason in _DEAD_LETTER_REASONS:
            self._dead_letters.labels(reason)
        for reason in SKIPS:
            self._skips.labels(reason)
        for server in _SERVERS:
            self._outages.labels(server)

    def webhook(self, name: str) -> WebhookMeter:
        return WebhookMeter._make(each.labels(name) for each in self._webhooks)

    def dead_letter(self, reason: str) -> None:
        self._dead_letters.labels(reason).inc()

    def skipped(self, reason: str) -> None:
        self._skips.labels(reason).inc()

    def outage(self, server: str) -> None:
        self._outages.labels(server).inc()

    def damaged(self) -> None:
        self._damage.inc()

    def committed(self, journalled_at: float) -> None:
        self._latency.observe(max(0, time.time() - journalled_at))

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        for kind, readings in (
            (GaugeMetricFamily, _MODEL_GAUGES),
            (CounterMetricFamily, _MODEL_COUNTERS),
        ):
            for name, (text, read) in readings.items():
                family = kind(_PREFIX + name, text, labels=["model"])
                for view in status.views:
                    if (value := read(view)) is not None:
                        family.add_metric([view.model], float(value))
                yield family
        yield from _labelled_families(status)
        yield from _fault_families(status)
        ready = float(not status.problems)
        yield GaugeMetricFamily(_PREFIX + "ready", "1 if /readyz finds no problem.", ready)
        age = 0 if status.taken is None else max(0, time.time() - status.taken)
        yield GaugeMetricFamily(_PREFIX + "loop_age_seconds", "Since the loop last turned.", age)
        job, idle = status.longest_job or 0, status.idle_bytes
        yield GaugeMetricFamily(_PREFIX + "job_age_seconds", "The oldest running job's age.", job)
        yield GaugeMetricFamily(_PREFIX + "idle_model_bytes", "Models kept in memory.", idle)


def _labelled_families(status: NodeReport) -> Iterator[Metric]:
    candidates = CounterMetricFamily(
        _PREFIX + "candidates", "Candidates, by the status reached.", labels=["model", "status"]
    )
    accounts = GaugeMetricFamily(
        _PREFIX + "account_wealth", "Alpha wealth of one source.", labels=["model", "source"]
    )
    lag = GaugeMetricFamily(
        _PREFIX + "lag_messages", "Messages not yet read.", labels=["topic", "partition"]
    )
    for view in status.views:
        # Known statuses start at 0. A later release may have counted others.
        counts = dict.fromkeys(STATUSES, 0) | view.counts.candidates
        for each, count in counts.items():
            candidates.add_metric([view.model, each], count)
        for account in view.accounts:
            accounts.add_metric([view.model, account.name], account.wealth)
    for place, behind in status.lag.items():
        lag.add_metric([place.topic, str(place.partition)], behind)
    snapshots = GaugeMetricFamily(
        _PREFIX + "snapshot_age_seconds", "How far the snapshot is behind.", labels=["partition"]
    )
    for number, covered in status.covered.items():
        snapshots.add_metric([str(number)], max(0, time.time() - covered))
    yield from (candidates, accounts, lag, snapshots)


def _fault_families(status: NodeReport) -> Iterator[Metric]:
    unreadable = GaugeMetricFamily(
        _PREFIX + "topic_unreadable", "1 while a topic cannot be read.", labels=["topic", "cause"]
    )
    causes = {each.topic: each.cause for each in status.obstacles}
    for topic in status.topics:
        unreadable.add_metric([topic, causes.get(topic, "")], topic in causes)
    stuck = GaugeMetricFamily(
        _PREFIX + "commit_stuck_seconds",
        "How long a partition has had work that it could not commit or publish.",
        labels=["topic", "partition"],
    )
    for place in status.lag:
        stuck.add_metric([place.topic, str(place.partition)], _age(status.stuck.get(place)))
    offsets = GaugeMetricFamily(
        _PREFIX + "offsets_stuck_seconds",
        "How long the consumer group has not taken this worker's offsets.",
        _age(status.offsets_stuck),
    )
    yield from (unreadable, stuck, offsets)


def _age(stuck: Stuck | None) -> float:
    return 0 if stuck is None else max(0, time.time() - stuck.since)
