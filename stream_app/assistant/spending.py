"""An assistant's tests: when one may be sent, and how it is paid for only once.

Invariants:

- Every event has the source that the server was started with, and never `replace` or `allow_leak`.
- Nothing is sent unless the model, as read just before, has an account for that source.
- An event's id follows from its content, so the same call is the same event, even after a restart.
"""

import hashlib
import re
from contextlib import suppress
from dataclasses import astuple, dataclass

import msgspec

from stream_app.assistant import guide
from stream_app.assistant.results import OwnAccount, Ruling, Submission, standing
from stream_app.client import Answer, Client, ClientError, FieldView, LedgerEntry, ModelView
from stream_app.engine.algorithms import ALGORITHMS, NEWEST_ALGORITHM
from stream_app.engine.config import REVISIT_ACCOUNT, SHARED_ACCOUNT
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.expression import parse_expression
from stream_app.engine.operations import DERIVED
from stream_app.wire import limits
from stream_app.wire.ledger import LARGEST_LIMIT
from stream_app.wire.model_settings import suggestion

MOST_WAITING = 20
"""The model's room for pending events is shared by all who propose."""

_PLAIN_WORD = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Idea:
    name: str
    expression: str | None
    categorical: bool
    check: bool
    attempt: int


class Spender:
    def __init__(self, client: Client, source: str, timeout: float) -> None:
        limits.check_names([source], "the source")
        if source in (SHARED_ACCOUNT, REVISIT_ACCOUNT):
            raise InputError(f"the account {source!r} is not an assistant's own; name another")
        self._client, self._source, self._timeout = client, source, timeout
        self._id_prefix = f"mcp-{_digest(source)[:8]}-"
        self._fields: dict[str, dict[str, FieldView]] = {}

    def submit(self, view: ModelView, idea: Idea) -> Submission:
        """Raise InputError or ClientError only if this call has sent nothing."""
        model, event_id = view.model, self._id_prefix + _digest(astuple(idea))
        if earlier := self._answered(model, idea, event_id):
            return self._report(model, idea, earlier, repeat=True)
        self._require_fields(view, idea)
        # The ledger and the fields may have taken a while, and the account must be there now.
        self._require_room(self._client.status(model), idea)
        try:
            answer = self._client.propose(
                model,
                idea.name,
                expression=idea.expression,
                source=self._source,
                categorical=idea.categorical,
                check=idea.check,
                id=event_id,
                timeout=self._timeout,
                wait_pending=False,
            )
        except ClientError as error:
            if not error.may_be_applied:
                raise
            return self._report(model, idea, None, repeat=False)
        return self._report(model, idea, answer, repeat=False)

    def _answered(self, model: str, idea: Idea, event_id: str) -> LedgerEntry | None:
        """Find the event's latest answer. The service would repeat it too, but not say so."""
        page = self._client.ledger(model, name=idea.name, source=self._source, limit=LARGEST_LIMIT)
        action = "check" if idea.check else "propose"
        return next((e for e in page.entries if (e.event_id, e.action) == (event_id, action)), None)

    def _report(
        self, model: str, idea: Idea, answer: Answer | LedgerEntry | None, *, repeat: bool
    ) -> Submission:
        view = None
        with suppress(ClientError, InputError):  # The verdict is paid for, and must not be lost.
            view = self._client.status(model)
        return Submission(
            name=idea.name,
            verdict=Ruling.of(answer) if answer else None,
            repeat=repeat,
            now=standing(view, idea.name) if view else None,
            account=OwnAccount.of(view, self._source) if view else None,
            advice=guide.advice(answer.status if answer else None, repeat=repeat),
        )

    def _require_room(self, view: ModelView, idea: Idea) -> None:
        """Refuse what would be paid for by others, or would take their place."""
        model, settings = _argument(view.model, "MODEL"), view.settings
        if view.state != "running":
            raise InputError(f"the model is {view.state}, and tests nothing until it is resumed")
        if OwnAccount.of(view, self._source) is None:
            givers = [each for each in view.accounts if each.name != REVISIT_ACCOUNT]
            giver = max(givers, key=lambda each: (each.name == SHARED_ACCOUNT, each.wealth)).name
            accounts = f"{_argument(giver, 'FROM')} {_argument(self._source, 'TO')}"
            raise InputError(
                f"the source {quoted(self._source)} has no account in this model, or a reset has "
                "closed it, and it may not spend another's. Ask an operator to run: "
                f"stream-app transfer {model} {accounts} --share 0.2"
            )
        switches = ALGORITHMS.get(settings.get("algorithm", 1))
        if switches and not switches.owns_names:
            raise InputError(
                "this model's algorithm does not keep one source from another's names. Ask an "
                f"operator to run: stream-app configure {model} algorithm={NEWEST_ALGORITHM}"
            )
        full = len(view.passed) >= settings["max_features"]
        if idea.check and full and idea.name not in view.passed:
            raise InputError(
                f"{len(view.passed):,} passed checks wait, and one more would push out the oldest. "
                "Ask an operator to adopt or retire some"
            )
        # The view lists only the first pending events, so any beyond them may be this source's.
        others = (each for each in view.pending if not each.id.startswith(self._id_prefix))
        if view.pending_candidates - sum(each.count for each in others) >= MOST_WAITING:
            raise InputError(
                f"{MOST_WAITING} or more candidates wait for rows. Try again when they have been "
                "tested, or have expired"
            )

    def _require_fields(self, view: ModelView, idea: Idea) -> None:
        """Refuse what could only wait, such as a mistyped field. Only a fresh listing refuses."""
        if view.model in self._fields:
            with suppress(InputError):
                return _check_fields(view, idea, self._fields[view.model])
        listed = {each.name: each for each in self._client.fields(view.model).fields}
        self._fields[view.model] = listed
        return _check_fields(view, idea, listed)


def _check_fields(view: ModelView, idea: Idea, fields: dict[str, FieldView]) -> None:
    def find(name: str) -> FieldView | None:
        stem, _, index = name.rpartition(".")
        whole = fields.get(stem) if index.isdecimal() else None
        return fields.get(name) or (whole if whole and int(index) < (whole.width or 0) else None)

    if idea.name.startswith(DERIVED):
        raise InputError(f"names that begin with {DERIVED} are the model's own")
    if idea.expression is not None and find(idea.name):
        raise InputError(
            f"rows carry a field {quoted(idea.name)}, which an expression of that name would hide "
            "from everyone. Choose another name"
        )
    parsed = None if idea.expression is None else parse_expression(idea.expression)
    read, direct = (parsed.fields, parsed.direct_fields) if parsed else ((idea.name,),) * 2
    selected = [each.name for each in view.selected]
    settings = view.settings
    needed = min(settings.get("min_rows", 0), view.kept_rows or settings.get("window", 0))
    for name in [name for name in read if name not in selected]:
        if (field := find(name)) is None:
            hint = suggestion(name, [*fields, *selected]) or "; list_fields gives the names"
            raise InputError(f"none of the latest rows carries {quoted(name)}{hint}")
        if (rows := round(field.coverage * view.rows)) < needed and name in direct:
            raise InputError(
                f"about {rows:,} rows carry {quoted(name)}, and a test needs {needed:,}. Try "
                "again when more have come"
            )


def _argument(name: str, placeholder: str) -> str:
    """Someone may paste the command into any shell, so only a plain word goes into it."""
    return name if _PLAIN_WORD.fullmatch(name) else placeholder


def _digest(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:32]
