"""What a study of many tiny cells costs, beyond calling `cm.evaluate` in a loop."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from project import done, start

import countermove as cm


def timed(work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1000)
    cells = parser.parse_args().cells
    budgets, seeds = [level / 255 for level in range(1, 11)], list(range(cells // 10))

    x, y = (values[:8] for values in cm.data.digits())
    with TemporaryDirectory() as scratch:
        root, out = Path(scratch), Path(scratch, "out")
        np.savez(root / "test.npz", x=x.numpy(), y=y.numpy())
        (root / "nets.py").write_text("from countermove.models import small_digit_net as net\n")
        (root / "still.py").write_text("def attack(view):\n    return view.x\n")
        (file := root / "study.toml").write_text(
            'model = "nets.py:net"\ntest = "test.npz"\nattacks = "still.py:attack"\n'
            f"eps = {budgets}\nseed = {seeds}\n"
        )
        model = cm.models.small_digit_net().eval()

        def loop():
            for eps in budgets:
                for seed in seeds:
                    game = {"test": (x, y), "eps": eps, "seed": seed, "progress": False}
                    cm.evaluate(model, attacks=lambda view: view.x, **game)

        bare = timed(loop)
        first, again = (timed(lambda: start(file, out).wait()) for _ in range(2))
        assert done(out) == cells
    print(f"{cells} cells: {first:.1f} s as a study, {bare:.1f} s in a loop that saves nothing.")
    print(
        f"Overhead: {1000 * (first - bare) / cells:.1f} ms a cell. All found done: {again:.1f} s."
    )
