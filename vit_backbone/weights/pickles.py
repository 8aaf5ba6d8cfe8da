"""Reading torch's pickled checkpoints without running code from them."""

import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ..errors import InputError


def numpy_globals() -> dict[tuple[str, str], Any]:
    """What a pickle of numpy arrays and scalars refers to, under numpy 1's and numpy 2's names."""
    allowed: dict[tuple[str, str], Any] = {("numpy", "ndarray"): np.ndarray, ("numpy", "dtype"): np.dtype}
    for package in ("numpy.core", "numpy._core"):
        allowed[f"{package}.multiarray", "_reconstruct"] = np.zeros(1).__reduce__()[0]
        allowed[f"{package}.multiarray", "scalar"] = np.float64(0).__reduce__()[0]
        allowed[f"{package}.numeric", "_frombuffer"] = np.zeros(1).__reduce_ex__(5)[0]
    return allowed


class _Discarded:
    """Stands in for the training logs and arguments that checkpoints store beside their tensors."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


_TORCH = {
    ("collections", "OrderedDict"),
    ("collections", "Counter"),
    ("_codecs", "encode"),
    ("torch", "Size"),
    ("torch", "device"),
    ("torch._utils", "_rebuild_tensor_v2"),
    ("torch._utils", "_rebuild_parameter"),
}
_DISCARDED = {
    ("argparse", "Namespace"),
    ("builtins", "getattr"),
    ("__builtin__", "getattr"),
    ("mmengine.logging.history_buffer", "HistoryBuffer"),
    *numpy_globals(),
}


class _TensorsOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _TORCH:
            return super().find_class(module, name)
        if (module, name) in _DISCARDED:
            return _Discarded
        raise InputError(f"it refers to {module}.{name}, and loading that could run code")


def load_torch_file(path: Path) -> Any:
    """`torch.load` through an allow-list that is narrower than `weights_only`, on every torch version.

    `weights_only` cannot read mmengine's checkpoints unless the whole process allows more types.
    """
    restricted = SimpleNamespace(
        __name__="pickle", Unpickler=_TensorsOnly, load=lambda file, **kw: _TensorsOnly(file, **kw).load()
    )
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise InputError(f"{path} is a TorchScript program. Save its state_dict() and load that.")
    try:
        return torch.load(path, map_location="cpu", pickle_module=restricted, weights_only=False)
    except InputError as error:
        raise InputError(f"{path} is refused: {error}. Save only the tensors, as safetensors.") from error
