"""What the user of a whole table can do about a verdict: there is no window, and no proposing."""

from collections.abc import Callable

from stream_app.engine.verdicts import Advice


def _advice(spelled: Callable[[str], str]) -> Advice:
    return Advice(
        allow_leak=f"select again with {spelled('allow_leaks')}",
        all_missing="Rows with no target do not count.",
        constant="It needs rows over which it varies.",
        more_rows="add rows",
        more_time="Rows that span more time",
        as_category=f"name it in {spelled('categorical')}",
        groups=spelled("groups"),
        baseline_inputs=spelled("baseline_inputs"),
        min_gain=spelled("min_gain"),
        max_features=spelled("max_features"),
    )


WITH_ARGUMENTS = _advice(str)
WITH_FLAGS = _advice(lambda name: f"--{name.replace('_', '-')}")
