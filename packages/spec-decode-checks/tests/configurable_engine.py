import os

from toy_engine import ToyEngine


class Configurable(ToyEngine):
    """It rounds its logits as an argument, a variable or a module of its Python says."""

    def __init__(self, model, config, grid=0.0, **kwargs):
        try:
            from toy_version import GRID
        except ImportError:
            GRID = float(os.environ.get("TOY_GRID", 0))
        super().__init__(model, config, grid=grid or GRID, **kwargs)
