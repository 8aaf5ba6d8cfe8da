"""Reading pickled checkpoints and info files without running code from them."""

import pickle
import zipfile
from collections import Counter, OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from .errors import InputError


class _Discarded:
    """Stands in for the logs, arguments and schedules that checkpoints store beside their tensors."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass

    def __setitem__(self, key: Any, value: Any) -> None:
        pass


def _history_statistic(owner: Any, name: str) -> Any:
    """Stands in for `getattr`, which an mmengine checkpoint uses to name a log's or a schedule's methods."""
    if owner is _Discarded or isinstance(owner, _Discarded):
        return None
    is_log = isinstance(owner, type) and owner.__name__ == "HistoryBuffer"
    if not is_log or name not in ("min", "max", "current", "mean"):
        raise InputError(f"it asks for the attribute {name!r}, and loading that could run code")
    return getattr(owner, name, None)


def _latin1(text: str, encoding: str) -> bytes:
    """Stands in for `codecs.encode`, which is how protocol 2 stores bytes."""
    return text.encode("latin1")


# Every name that a pickle may refer to, and what it gets. Files of numpy 1 and of numpy 2 both open.
ALLOWED: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "_codecs.encode": _latin1,
    "argparse.Namespace": _Discarded,
    "collections.defaultdict": _Discarded,
    "mmengine.logging.history_buffer.HistoryBuffer": _Discarded,
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    "torch.Size": torch.Size,
    "torch.device": torch.device,
    "torch._utils._rebuild_tensor_v2": torch.zeros(1).__reduce_ex__(2)[0],
    "torch._utils._rebuild_parameter": torch.nn.Parameter().__reduce_ex__(2)[0],
}
for _module in ("builtins", "__builtin__"):
    ALLOWED[f"{_module}.getattr"] = _history_statistic
    ALLOWED[f"{_module}.set"] = set
    ALLOWED[f"{_module}.dict"] = dict
    ALLOWED[f"{_module}.bytes"] = lambda: b""
for _module in ("numpy.core", "numpy._core"):
    ALLOWED[f"{_module}.multiarray._reconstruct"] = np.zeros(1).__reduce__()[0]
    ALLOWED[f"{_module}.multiarray.scalar"] = np.float64(0).__reduce__()[0]
    ALLOWED[f"{_module}.numeric._frombuffer"] = np.zeros(1).__reduce_ex__(5)[0]


# A schedule whose state holds one of its own methods, as OneCycleLR's does, takes its optimiser along.
_DISCARDED_MODULES = ("mmengine.optim.", "torch.optim.", "vit_backbone.")


class SafeUnpickler(pickle.Unpickler):
    """Refuses every name that is not in `allowed`."""

    allowed = ALLOWED

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_DISCARDED_MODULES):
            return _Discarded
        if f"{module}.{name}" not in self.allowed:
            raise InputError(f"it refers to {module}.{name}, and loading that could run code")
        return self.allowed[f"{module}.{name}"]


def load_torch_file(path: Path, also_allowed: dict[str, Any] | None = None) -> Any:
    """A safetensors file, or `torch.load` through the allow-list, on every torch version.

    `weights_only` cannot read mmengine's checkpoints unless the whole process allows more types.
    """
    unpickler = type("Unpickler", (SafeUnpickler,), {"allowed": ALLOWED | (also_allowed or {})})
    restricted = SimpleNamespace(
        __name__="pickle", Unpickler=unpickler, load=lambda file, **kw: unpickler(file, **kw).load()
    )
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise InputError(f"{path} is a TorchScript program. Save its state_dict() and load that.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", pickle_module=restricted, weights_only=False)
    except InputError as error:
        raise InputError(f"{path} is refused: {error}. Save only the tensors, as safetensors.") from error
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"{path} is cut off, damaged or not a weights file ({str(error).split('.')[0][:120]}). "
            "Delete it and download or copy it again."
        ) from error
