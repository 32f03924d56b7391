"""Classifiers as advbench sees them."""

from advbench.models.adapters import (
    from_flax,
    from_function,
    from_jax,
    from_onnx,
    from_sklearn,
    from_torch,
)
from advbench.models.model import Model

__all__ = [
    "Model",
    "from_flax",
    "from_function",
    "from_jax",
    "from_onnx",
    "from_sklearn",
    "from_torch",
]
