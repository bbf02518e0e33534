"""Record tables of learning curves from the built-in methods, for `search.py`."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from curves import LOSS_COLUMNS

from sweepyard import analysis, search
from sweepyard.search.state.objective_key import to_loss
from sweepyard.spaces.yaml_io import parse_yaml

TABLE_DIRECTORY = Path(__file__).with_name("recorded")
SETTINGS_BY_TABLE = parse_yaml((TABLE_DIRECTORY / "sweeps.yaml").read_text(), "sweeps.yaml")
RANDOM_SEARCH_SETTINGS = {
    "searcher": "random",
    "scheduler": "none",
    "reference": False,
    "validate_every": 1,
    "constraints": [],
}


def record_table(method: str, **settings: object) -> pd.DataFrame:
    """Run a random search of `method` without pruning, and return its curves in the format of `curves.py`."""
    with tempfile.TemporaryDirectory() as storage_root:
        trials = search.run(
            method, name="table", home=storage_root, resources={"cpu": 1}, **RANDOM_SEARCH_SETTINGS, **settings
        )
        curves = analysis.curves("table", home=storage_root).set_index(["trial", "epoch"])
    complete_index = pd.MultiIndex.from_product(
        [range(settings["trials"]), range(1, settings["epochs"] + 1)], names=["config_id", "epoch"]
    )
    losses = {
        column: to_loss(curves[metric].astype(float), direction)
        for column, (metric, direction) in zip(LOSS_COLUMNS, settings["objectives"].items(), strict=False)
    }
    params = trials.set_index("trial")[[f"config.{option}" for option in settings["space"]]]
    return pd.DataFrame(losses).reindex(complete_index).reset_index().join(params, on="config_id")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, nargs="?", default=TABLE_DIRECTORY, help="the output directory")
    parser.add_argument("--tables", nargs="+", choices=SETTINGS_BY_TABLE, default=list(SETTINGS_BY_TABLE))
    parser.add_argument("--concurrency", type=int)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.tables:
        table = record_table(**SETTINGS_BY_TABLE[name], concurrency=arguments.concurrency)
        table.to_parquet(arguments.out / f"{name}.parquet")


if __name__ == "__main__":
    main()
