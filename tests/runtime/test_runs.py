"""Nothing depends on how intake cut single rows into runs, and that takes few steps."""

from tests.runtime.rig import Rig


def test_a_candidate_is_tested_at_the_row_that_gives_it_enough(data):
    def rows_tested(algorithm):
        rig = Rig(min_rows=100, algorithm=algorithm)
        rig.propose(name="a")
        rows = ({"model": "m", "y": data.y[i], "features": {"a": data.a[i]}} for i in range(107))
        rig.send(rig.topics.observations, *rows)
        return rig.decisions[-1]["candidates"][0]["rows"]

    assert (rows_tested(2), rows_tested(1)) == (100, 107)
