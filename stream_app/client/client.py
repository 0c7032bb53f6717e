"""Send rows and candidates, await verdicts, and follow or look up what the service has decided."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypedDict, Unpack, overload

import msgspec
import pyarrow as pa

from stream_app.client import api, messages, proposing
from stream_app.client.call import ClientCall
from stream_app.client.connection import Connection
from stream_app.client.dataset import read_dataset
from stream_app.client.exploring import explore_model
from stream_app.client.following import Events
from stream_app.client.requests import Requests
from stream_app.engine.columns import to_values
from stream_app.engine.config import name_set
from stream_app.engine.data.candidates import to_names
from stream_app.engine.data.rows import to_rows
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.explore.live import EXPLORE_ACCOUNT, MOST_FINDS
from stream_app.engine.investing.accounts import to_amount
from stream_app.engine.investing.request import Asking
from stream_app.engine.query import Metric
from stream_app.settings import Settings, load_settings
from stream_app.wire import limits
from stream_app.wire.events_in import Action
from stream_app.wire.events_out import Answer, DeadLetter, Decision, Evaluation, Retrain
from stream_app.wire.ledger import LedgerEntry, LedgerPage
from stream_app.wire.observations import check_block
from stream_app.wire.views import FieldListing, ModelView


class Signing(TypedDict, total=False):
    by: str | None
    ref: str | None


class Ordering(Signing, total=False):
    id: str | None
    timeout: float | None


class Client:
    """A connection to the service through Kafka, which any number of threads may share.

    With no arguments it takes the STREAM_APP_* variables. Bad input raises InputError before
    anything is sent, and each call returns only once Kafka has confirmed its messages.

    A `timeout` is in seconds, and covers connecting, sending and waiting. None sets no limit, and
    waits even for a Kafka that is away. A ClientError says whether the event may have been applied.

    Every proposal and order takes `by` (who asks) and `ref` (a pull request or a ticket) for the
    ledger. Those given here are their defaults.
    """

    def __init__(
        self,
        brokers: str | None = None,
        *,
        settings: Settings | None = None,
        by: str | None = None,
        ref: str | None = None,
    ) -> None:
        settings = settings or load_settings()
        settings = msgspec.structs.replace(settings, brokers=brokers or settings.brokers)
        self._settings, self._topics = settings, settings.own_topics
        self._connection = Connection(settings)
        self._requests = Requests(self._connection, settings, by, ref)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def observe(
        self,
        model: str,
        y: Any = None,
        features: Any = None,
        *,
        ids: Any = None,
        times: Any = None,
        categorical: Iterable[str] = (),
        timeout: float | None = math.inf,
    ) -> None:
        """Send rows. With `ids`, features and labels may go in separate calls, in either order.

        Labels may be the names of classes. A matrix `emb` becomes the fields `emb.0`, `emb.1`, ...
        By default it takes as long as the rows need, and fails if Kafka is silent for 45 s.
        """
        call = ClientCall(model, timeout)
        limits.check_names([model], "the model's name")
        if y is None and ids is None:
            raise InputError("rows need `y`, or `ids` for labels to join later", "no_label")
        rows = to_rows(y, features, ids=ids, times=times)
        rows = replace(rows, categorical=rows.categorical | name_set(categorical, "categorical"))
        check_block(rows)
        call.repeatable = rows.ids is not None and all(rows.ids)
        values = partial(messages.observation_messages, model, rows)
        self._connection.send(call, self._topics.observations, values)

    def propose(
        self,
        model: str,
        name: str,
        values: Any = None,
        *,
        ids: Any = None,
        expression: str | None = None,
        source: str | None = None,
        categorical: bool = False,
        allow_leak: bool = False,
        id: str | None = None,
        timeout: float | None = 60,
        wait_pending: bool = True,
        on: str | None = None,
        as_of: str | None = None,
        **asking: Unpack[Asking],
    ) -> Answer:
        """Propose a field that rows carry, `values` for the rows `ids`, or an `expression`.

        Waits for the verdict. The answer is `pending` if the candidate still lacks rows after
        `timeout` seconds, or at once without `wait_pending`. Proposing again with the same `id`
        spends nothing, and gives the same answer. `replace` gives a name a new definition.

        With `on`, `values` is a table, as in `propose_many`, and `name` is one of its columns.
        """
        if expression is None:
            return self.propose_many(
                model,
                values,
                [name],
                ids=ids,
                source=source,
                categorical=[name] * categorical,
                allow_leak=allow_leak,
                id=id,
                timeout=timeout,
                wait_pending=wait_pending,
                on=on,
                as_of=as_of,
                **asking,
            )[0]
        if values is not None or ids is not None:
            raise InputError("an expression takes neither `values` nor `ids`")
        if on is not None or as_of is not None:
            raise InputError("`on` and `as_of` go with a table, and not with an expression")
        call, header = self._requests.begin(model, id, timeout, source, allow_leak, **asking)
        event = proposing.one_event(header, name, expression=expression, categorical=categorical)
        return self._requests.ask(call, event, wait_pending)[0]

    def propose_vector(
        self,
        model: str,
        name: str,
        values: Any = None,
        *,
        ids: Any = None,
        source: str | None = None,
        allow_leak: bool = False,
        id: str | None = None,
        timeout: float | None = 60,
        wait_pending: bool = True,
        on: str | None = None,
        as_of: str | None = None,
        **asking: Unpack[Asking],
    ) -> Answer:
        """Propose a matrix with a row for each of `ids`, such as an embedding, as one candidate.

        With no values, the fields `name.0`, `name.1` and so on that rows carry are tested. With
        `on`, `values` is a table that has the matrix under its name.
        """
        call, header = self._requests.begin(model, id, timeout, source, allow_leak, **asking)
        if on is not None or as_of is not None:
            table = proposing.table(header, values, name, ids, on, as_of)
            return self._requests.ask(call, table, wait_pending)[0]
        if values is None and ids is None:
            events = proposing.one_event(header, name, vector=True)
            return self._requests.ask(call, events, wait_pending)[0]
        vector = None if values is None else {name: to_values(values, name)}
        if vector is not None and vector[name].ndim == 1:
            raise InputError(f"the vector {quoted(name)} needs a list for each row", "wrong_type")
        backfill = proposing.backfills(header, vector, None, ids)
        return self._requests.ask(call, backfill, wait_pending)[0]

    def propose_many(
        self,
        model: str,
        X: Any = None,
        names: Any = None,
        *,
        ids: Any = None,
        source: str | None = None,
        categorical: Iterable[str] = (),
        allow_leak: bool = False,
        id: str | None = None,
        timeout: float | None = 60,
        wait_pending: bool = True,
        on: str | None = None,
        as_of: str | None = None,
        **asking: Unpack[Asking],
    ) -> list[Answer]:
        """Propose the columns of X, which has a row for each of `ids`; or without X, fields.

        A matrix among the values of a mapping is one candidate, as in `propose_vector`.

        With `on`, X is a table of entities, whose column of that name is joined to the rows' field.
        The model keeps what passes, and gives later rows their values. `as_of` names a column of
        times, and a row then gets its key's last version from before its own time.
        """
        call, header = self._requests.begin(model, id, timeout, source, allow_leak, **asking)
        declared = name_set(categorical, "categorical")
        if on is not None or as_of is not None:
            table = proposing.table(header, X, names, ids, on, as_of, declared)
            return self._requests.ask(call, table, wait_pending)
        if X is None and ids is None:
            events = proposing.carried_fields(header, names, declared)
            return self._requests.ask(call, events, wait_pending)
        backfills = proposing.backfills(header, X, names, ids, declared)
        return self._requests.ask(call, backfills, wait_pending)

    def check(self, model: str, name: str, values: Any = None, **options: Any) -> Answer:
        """Test as `propose` does, and select nothing. What has `passed` can be adopted.

        For many candidates or a vector, give `check=True` to the other two `propose` methods.
        """
        return self.propose(model, name, values, check=True, **options)

    def adopt(
        self, model: str, name: str, *, expression: str | None = None, **how: Unpack[Ordering]
    ) -> Answer:
        """Select what passed a check. A change of the model since then means a new test.

        With `expression`, it is refused unless that is the formula that passed.
        """
        order = {"action": "adopt", "name": name, "expression": expression}
        return self._requests.order(model, order, **how).candidates[0]

    def retire(self, model: str, name: str, **how: Unpack[Ordering]) -> list[Answer]:
        """Take a feature out, with any that cannot do without it, or dismiss one that waits."""
        return self._requests.order(model, {"action": "retire", "name": name}, **how).candidates

    def transfer(
        self,
        model: str,
        giver: str,
        taker: str,
        amount: float | None = None,
        *,
        share: float | None = None,
        **how: Unpack[Ordering],
    ) -> Decision:
        """Move an `amount` of wealth, or a `share` of the giver's. A new source gets an account."""
        to_amount(amount, share)
        size = {"share": float(share or 0)} if amount is None else {"amount": float(amount)}
        order = {"action": "transfer", "giver": giver, "taker": taker} | size
        return self._requests.order(model, order, **how)

    def explore(
        self,
        model: str,
        *,
        source: str = EXPLORE_ACCOUNT,
        ignore: Iterable[str] = (),
        max_features: int = MOST_FINDS,
        time_limit: float | None = None,
        progress: Callable[[str], None] | None = None,
        timeout: float | None = 60,
        **signing: Unpack[Signing],
    ) -> list[tuple[Answer, str | None]]:
        """Do as `Selector.explore` does. It reads Redis, and searches in this process.

        `timeout` is for each of its events. Every call pays anew.
        """
        options = ignore, max_features, time_limit, progress
        return explore_model(
            self, self._settings, model, source, options, timeout=timeout, **signing
        )

    def configure(
        self, model: str, /, *, id: str | None = None, timeout: float | None = 60, **settings: Any
    ) -> Decision:
        """Change a model's settings, or create the model with them."""
        by, ref = settings.pop("by", None), settings.pop("ref", None)
        return self.control(
            model, "configure", settings=settings, id=id, timeout=timeout, by=by, ref=ref
        )

    def release(
        self,
        model: str,
        name: str,
        *,
        id: str | None = None,
        timeout: float | None = 60,
        **who: Unpack[Signing],
    ) -> Answer:
        """Say that a held candidate is no leak, and give its new verdict."""
        return self.control(model, "release", name=name, id=id, timeout=timeout, **who).candidates[
            0
        ]

    def evaluate(
        self,
        model: str,
        features: Any = None,
        *,
        metric: Metric = "r2",
        plot: bool = False,
        id: str | None = None,
        timeout: float | None = 60,
        **who: Unpack[Signing],
    ) -> Evaluation:
        """Ask the model's holdout how well these features, or else the selected ones, predict.

        `plot` adds the held-out residuals, for 50 of the budget. Raises Refused if the budget is
        too small. Asking again with the same `id` spends nothing, and gives the same answer.
        """
        names = None if features is None else to_names(features)
        order = {"action": "evaluate", "features": names, "metric": metric, "plot": plot}
        evaluation = self._requests.order(model, order, id=id, timeout=timeout, **who).evaluation
        assert evaluation is not None
        return evaluation

    def control(
        self,
        model: str,
        action: Action,
        *,
        name: str | None = None,
        settings: Mapping[str, Any] | None = None,
        id: str | None = None,
        timeout: float | None = 60,
        **who: Unpack[Signing],
    ) -> Decision:
        """Send any control event and give its answer. Raises Refused if the service refuses it."""
        order = {"action": action, "name": name, "settings": settings or {}}
        return self._requests.order(model, order, id=id, timeout=timeout, **who)

    @overload
    def status(self) -> list[ModelView]: ...
    @overload
    def status(self, model: str) -> ModelView: ...
    def status(self, model: str | None = None) -> ModelView | list[ModelView]:
        """Describe one model, or all of them. It asks a worker's HTTP port."""
        settings = self._settings
        return api.fetch_models(settings) if model is None else api.fetch_model(settings, model)

    def fields(self, model: str) -> FieldListing:
        """List what the latest rows carry, without any value. It asks a worker's HTTP port."""
        return api.fetch_fields(self._settings, model)

    def why(self, model: str, name: str) -> list[LedgerEntry]:
        """Give all that the ledger has on a name, oldest first. It asks a worker's HTTP port."""
        return api.fetch_story(self._settings, model, name).entries[::-1]

    def ledger(self, model: str, **query: Unpack[api.LedgerFilter]) -> LedgerPage:
        """Search the verdicts and orders, newest first. For more, pass `next` as `before`."""
        return api.fetch_ledger(self._settings, model, **query)

    def dataset(self, model: str) -> pa.Table:
        """Give the window as training data, with no held-out row. It reads Redis."""
        return read_dataset(self._settings, model)

    def decisions(
        self, model: str | None = None, *, from_start: bool = False, timeout: float | None = None
    ) -> Events[Decision]:
        """Follow decisions from now on, until none has come for `timeout` seconds."""
        return self._connection.follow(self._topics.decisions, Decision, model, from_start, timeout)

    def retrains(
        self, model: str | None = None, *, from_start: bool = False, timeout: float | None = None
    ) -> Events[Retrain]:
        """Follow retrain events, as `decisions` does."""
        return self._connection.follow(self._topics.retrain, Retrain, model, from_start, timeout)

    def dead_letters(
        self, *, from_start: bool = False, timeout: float | None = None
    ) -> Events[DeadLetter]:
        """Follow dead letters, as `decisions` does."""
        return self._connection.follow(
            self._topics.dead_letters, DeadLetter, None, from_start, timeout
        )
