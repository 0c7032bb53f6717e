"""The orders about one feature or one account. Each gives the fields of its decision."""

from typing import Any

from stream_app.engine.config import SPENT
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.selector import Selector
from stream_app.runtime.model.budget import CellBudget
from stream_app.runtime.model.disclosure import to_answer, to_answers
from stream_app.wire.journal import Order
from stream_app.wire.state import ModelState


def decide_again(
    order: Order, selector: Selector, state: ModelState, budget: CellBudget
) -> dict[str, Any]:
    """Release or adopt."""
    name = order.name or ""
    if order.action == "adopt" and state.paused:
        raise InputError("The model is paused. Resume it, and then adopt.")
    budget.check_fit(selector, [name])
    if order.action == "release":
        verdicts, note = selector.release(name), "It was tested again, as no leak."
    else:
        verdicts = selector.adopt(name, expression=order.expression)
        note = (
            "The selected features or the settings had changed, so it was tested again."
            if verdicts.bid[0]
            else "It was not tested again."
        )
    return {"note": note, "answers": to_answers(verdicts, selector.settings, state.service)}


def retire(order: Order, selector: Selector) -> dict[str, Any]:
    changes = selector.retire(order.name or "")
    selector.upkeep.take_changes()  # This decision tells them.
    names = ", ".join(quoted(each.name) for each in changes)
    note = f"Retired: {names}. Payouts that are now withheld: {selector.withheld:,}."
    return {"note": note, "answers": [to_answer(each, selector.wealth) for each in changes]}


def transfer(order: Order, selector: Selector) -> dict[str, Any]:
    giver, taker = order.giver or "", order.taker or ""
    is_new = taker not in selector.accounts
    selector.transfer(giver, taker, order.amount, share=order.share)
    if taker == SPENT:
        left = f"{quoted(giver)} has {selector.accounts[giver].wealth:.3g}"
        return {"note": f"Wealth was spent on tests outside the model: {left}."}
    now = (f"{quoted(name)} has {selector.accounts[name].wealth:.3g}" for name in (giver, taker))
    opened = f"The source {quoted(taker)} got an account. " * is_new
    return {"note": f"{opened}Wealth was moved: {', and '.join(now)}."}


def reset(selector: Selector) -> dict[str, Any]:
    before = selector.wealth
    selector.reset()
    note = (
        f"Wealth was reset from {before:.3g} to {selector.wealth:.3g}. "
        "The bound on false discoveries starts anew, and covers later tests only."
    )
    return {"note": note}
