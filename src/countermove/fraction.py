"""Numbers as people type them."""


def read_fraction(text: str) -> float:
    """0.3, 8/255 or 40%. Raises `ValueError` or `ZeroDivisionError` on anything else."""
    top, slash, bottom = text.strip().partition("/")
    if not slash and top.endswith("%"):
        return float(top[:-1]) / 100
    return float(top) / float(bottom if slash else 1)
