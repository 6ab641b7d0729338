import argparse
from importlib import import_module
from pathlib import Path

import torch
from subjects import hardware

from speed.bench import Bench

TABLES = (
    *("pgd", "resources", "static", "pooled", "training", "adapting"),
    *("referee", "shortcuts", "defenses", "commands"),
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="countermove beside its peers")
    parser.add_argument("weights", type=Path, help="holds the two outside models")
    parser.add_argument("--cache", type=Path, required=True, help="keeps the models trained here")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument(
        "--cases", nargs="+", default=[""], help="only rows with one of these words"
    )
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="a share of the long rows' inputs")
    options = vars(parser.parse_args())

    tables, bench = options.pop("only"), Bench(**options)
    print(hardware(bench.device))
    for name in tables:
        table = import_module(f"speed.{name}")
        print(f"\n{table.__doc__}\n")
        table.measure(bench)
