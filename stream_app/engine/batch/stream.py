"""One pass of alpha-investing in the columns' order, as a `Selector` makes it."""

import numpy as np

from stream_app.engine.batch.search import Search
from stream_app.engine.config import SHARED_ACCOUNT
from stream_app.engine.investing.trial import Trial
from stream_app.engine.investing.wealth import Account
from stream_app.engine.verdicts import Code, Verdicts, copy_verdicts


def stream(search: Search) -> None:
    """Test each column once, and then each product of accepted columns."""
    accounts = {SHARED_ACCOUNT: Account(search.wealth)}
    done = 0
    while done < len(search.pool):
        block = next(search.pool.blocks(np.arange(done, len(search.pool))))
        search.report(f"Tested {done:,} of {len(search.pool):,} candidates")
        candidates = search.pool.take(block)
        trial = Trial(
            settings=search.settings,
            basis=search.basis,
            candidates=candidates,
            verdicts=Verdicts(candidates.names),
            accounts=accounts,
            payer=SHARED_ACCOUNT,
            selected={feature.name: feature for feature in search.selected.values()},
            held={suspect.feature.name for suspect in search.suspects},
        )
        trial.run(0, len(block))
        copy_verdicts(trial.verdicts, search.verdicts, block)
        for at, feature in trial.kept.items():
            held = trial.verdicts.codes[at] == Code.SUSPECTED_LEAK
            (search.hold if held else search.admit)(done + at, feature)
        search.basis, accounts = trial.basis, trial.accounts
        search.wealth = accounts[SHARED_ACCOUNT].wealth
        done += len(block)
