"""The tools. Their signatures and docstrings are what an assistant reads."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import Field

from stream_app.assistant import results
from stream_app.assistant.spending import Idea, Spender
from stream_app.client import Client, LedgerPage, ModelView
from stream_app.engine.errors import InputError, quoted
from stream_app.wire.ledger import ENTRY_STATUSES
from stream_app.wire.limits import NAME_LENGTH

_T = TypeVar("_T")

LIST_PAGE, LEDGER_PAGE = 50, 20

_Model = Annotated[str, Field(min_length=1, max_length=NAME_LENGTH, description="A model's name.")]
_Name = Annotated[
    str,
    Field(
        min_length=1,
        max_length=NAME_LENGTH,
        description="The feature's name. With no expression, that of a field.",
    ),
]
_Formula = Annotated[str | None, Field(description="Leave it out to test the field as it is.")]
_Levels = Annotated[bool, Field(description="Test a field's numbers as a category's levels.")]
_Attempt = Annotated[
    int,
    Field(ge=1, le=1_000_000, description="Raise it only to pay for testing the same idea again."),
]
_Search = Annotated[str, Field(max_length=NAME_LENGTH, description="A part of the text to find.")]
_Offset = Annotated[int, Field(ge=0, description="The last page's `next`.")]
_Before = Annotated[int | None, Field(ge=1, description="The last page's `next`.")]
_Statuses = Annotated[
    str, Field(max_length=NAME_LENGTH, description=f"Any of {','.join(ENTRY_STATUSES)}")
]


class AssistantTools:
    def __init__(
        self, client: Client, source: str, models: Collection[str], timeout: float
    ) -> None:
        """With no `models`, all are open to it."""
        self._client, self._source, self._models = client, source, frozenset(models)
        self._spender = Spender(client, source, timeout)

    def list_models(self, search: _Search = "", offset: _Offset = 0) -> results.ModelsPage:
        """List the models that you can work on, each with your account's wealth and next bid."""
        views = [v for v in self._client.status() if self._is_open(v.model)]
        shown, place = _page([each for each in views if _has(each.model, search)], offset)
        models = [results.ModelBrief.of(each, self._source) for each in shown]
        return results.ModelsPage(models=models, **place)

    def list_fields(
        self, model: _Model, search: _Search = "", offset: _Offset = 0
    ) -> results.FieldsPage:
        """List the fields that a model's latest rows carry, which expressions can read."""
        listing = self._client.fields(self._view(model).model)
        shown, place = _page([each for each in listing.fields if _has(each.name, search)], offset)
        fields = list(map(results.FieldBrief.of, shown))
        return results.FieldsPage(fields=fields, rows=listing.rows, **place)

    def list_features(self, model: _Model, offset: _Offset = 0) -> results.FeaturesPage:
        """List a model's selected features. A candidate must add to them, and may read them."""
        shown, place = _page(self._view(model).selected, offset)
        return results.FeaturesPage(features=list(map(results.FeatureBrief.of, shown)), **place)

    def why(self, model: _Model, name: _Name, before: _Before = None) -> results.NameStory:
        """Say where a name stands, and what has happened to it: each verdict, with its reason."""
        now = results.standing(self._view(model), name)
        page = self._client.ledger(model, name=name, before=before, limit=LEDGER_PAGE)
        return results.NameStory(now=now, **_entries(page))

    def search_ledger(
        self,
        model: _Model,
        search: _Search = "",
        status: _Statuses = "",
        mine: Annotated[bool, Field(description="Only your own source's entries.")] = False,
        before: _Before = None,
    ) -> results.EntriesPage:
        """Search past verdicts by name or expression, so as not to pay for what was tried."""
        page = self._client.ledger(
            self._view(model).model,
            search=search,
            status=status,
            source=self._source if mine else None,
            before=before,
            limit=LEDGER_PAGE,
        )
        return results.EntriesPage(**_entries(page))

    def check(
        self,
        model: _Model,
        name: _Name,
        expression: _Formula = None,
        categorical: _Levels = False,
        attempt: _Attempt = 1,
    ) -> results.Submission:
        idea = Idea(name, expression, categorical, check=True, attempt=attempt)
        return self._spender.submit(self._view(model), idea)

    def propose(
        self,
        model: _Model,
        name: _Name,
        expression: _Formula = None,
        categorical: _Levels = False,
        attempt: _Attempt = 1,
    ) -> results.Submission:
        idea = Idea(name, expression, categorical, check=False, attempt=attempt)
        return self._spender.submit(self._view(model), idea)

    def _is_open(self, model: str) -> bool:
        return not self._models or model in self._models

    def _view(self, model: str) -> ModelView:
        """Every tool starts here, since an event for an unknown model would create it."""
        unknown = InputError(f"there is no model {quoted(model)} for you; see list_models")
        if not self._is_open(model):
            raise unknown
        try:
            return self._client.status(model)
        except InputError:  # Its suggestion might name a model that is not open.
            raise unknown from None


def _has(name: str, search: str) -> bool:
    return search.casefold() in name.casefold()


def _page(items: Sequence[_T], offset: int) -> tuple[Sequence[_T], dict[str, Any]]:
    end = offset + LIST_PAGE
    return items[offset:end], {"total": len(items), "next": end if end < len(items) else None}


def _entries(page: LedgerPage) -> dict[str, Any]:
    entries = list(map(results.PastEntry.of, page.entries))
    return {"entries": entries, "next": page.next, "forgotten": page.forgotten}
