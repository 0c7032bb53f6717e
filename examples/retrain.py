"""Retrain a scikit-learn model once for each retrain trigger, across restarts of this program.

    python examples/retrain.py MODEL history.csv --target y --out models/

The file holds your training rows, and is read anew for each trigger. Trigger n gives
`models/n.joblib`, which appears whole or not at all. That file is the only record of progress, so a
trigger that comes again is passed over, and one that a crash cut short is done again.

It needs pandas and scikit-learn, and the STREAM_APP_* variables that point at the service.
"""

import argparse
import os
from pathlib import Path

import joblib
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from stream_app.client import Client, Retrain
from stream_app.engine.columns import to_column
from stream_app.engine.expression import parse_expression


def train(trigger: Retrain, rows: pd.DataFrame, target: str) -> Pipeline:
    for name, text in trigger.expressions.items():
        expression = parse_expression(text)
        rows[name] = expression.evaluate({f: to_column(rows[f], f) for f in expression.fields})
    numeric = [name for name in trigger.features if name not in trigger.categorical]
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numeric),
        (OneHotEncoder(handle_unknown="ignore"), trigger.categorical),
    )
    labelled = rows.dropna(subset=target)
    return make_pipeline(prepare, RidgeCV()).fit(labelled[trigger.features], labelled[target])


def save(value: object, path: Path) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        joblib.dump(value, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("rows", type=Path, help="a CSV file of training rows")
    parser.add_argument("--target", required=True)
    parser.add_argument("--out", type=Path, required=True, help="a folder for this model alone")
    parser.add_argument("--timeout", type=float, help="stop after so many seconds with no trigger")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with Client() as client:
        for trigger in client.retrains(args.model, from_start=True, timeout=args.timeout):
            path = args.out / f"{trigger.sequence}.joblib"
            # With no features left there is nothing to fit, and the last model stays in use.
            if trigger.features and not path.exists():
                pipeline = train(trigger, pd.read_csv(args.rows), args.target)
                save({"version": trigger.version, "pipeline": pipeline}, path)
                print(f"Trained {path.name} on {trigger.features}. {trigger.reason}", flush=True)


if __name__ == "__main__":
    main()
