"""countermove beside its peers, side by side. `benchmarks/speed/run` installs them and measures."""
