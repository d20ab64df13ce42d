"""Batched Newton for Poisson regression in PyTorch."""

from typing import Any

import jax
import numpy as np

from ..workload import Answer, Call


def poisson(X: Any, Y: Any) -> Call:
    """The results end where the inputs are: on the host or on the device."""
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(f"PyTorch {torch.__version__} does not see the GPU that JAX uses")
    shared, p = X.ndim < Y.ndim + 1, X.shape[-1]

    def fit(x: torch.Tensor, y: torch.Tensor) -> Answer:
        coef = y.new_zeros((*y.shape[:-1], p))
        coef[..., 0] = y.mean(-1).log()
        # With a shared X, one product gives every information matrix.
        pairs = (x[:, :, None] * x[:, None, :]).flatten(1) if shared else None
        for _ in range(50):
            if shared:
                mean = (coef @ x.T).exp_()
                score, information = (y - mean) @ x, (mean @ pairs).view(-1, p, p)
            else:
                mean = (x @ coef[..., None]).exp_()
                score, information = (x.mT @ (y[..., None] - mean))[..., 0], (x * mean).mT @ x
            move = torch.linalg.solve(information, score[..., None])[..., 0]
            coef += move
            if (score * move).sum(-1).max() < 1e-12:
                break
        return Answer(coef, torch.linalg.inv(information).diagonal(dim1=-2, dim2=-1).sqrt())

    if isinstance(X, np.ndarray):
        return lambda: Answer(
            *(a.cpu().numpy() for a in fit(*(torch.from_numpy(a).to(device) for a in (X, Y)))[:2])
        )

    inputs = torch.from_dlpack(X), torch.from_dlpack(Y)

    def on_device() -> Answer:
        result = fit(*inputs)
        if device == "cuda":
            torch.cuda.synchronize()
        return result

    return on_device
