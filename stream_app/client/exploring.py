"""Explore a served model's window in this process, as `engine.explore.live` describes."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from stream_app.client.dataset import read_model
from stream_app.engine.config import SPENT
from stream_app.engine.errors import InputError
from stream_app.engine.explore.live import WindowSearch, price_of_search
from stream_app.settings import Settings
from stream_app.wire.events_out import Answer

if TYPE_CHECKING:
    from stream_app.client.client import Client


def explore_model(
    client: "Client",
    settings: Settings,
    model: str,
    source: str,
    search_options: tuple[Iterable[str], int, float | None, Callable[[str], None] | None],
    **how: Any,
) -> list[tuple[Answer, str | None]]:
    def price() -> float:
        view = client.status(model)
        if view.state != "running":
            raise InputError(f"the model is {view.state}, and tests nothing until it is resumed")
        return price_of_search({each.name: each.wealth for each in view.accounts}, source)

    paid = price()
    stored = read_model(settings, model)
    search = WindowSearch(stored.state.selector, stored.window, *search_options)
    client.transfer(model, source, SPENT, paid, **how)
    answers = []
    for name, expression in search.run(paid):
        price()  # A reset closes the account, and the shared one would pay in its place.
        answer = client.propose(model, name, expression=expression, source=source, **how)
        answers.append((answer, expression))
    return answers
