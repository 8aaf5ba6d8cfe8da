"""Turn a ResNet config into a ViT one."""

import copy
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...errors import InputError
from ...files import PathLike, atomic_path, shipped_configs
from ...models.vit import DEFAULT_WEIGHTS, ViT
from ..configs import difference, load_config, locate_config, source
from ..internals import is_pure_python
from .inputs import swap_normalisation
from .model import drop_resnet_weights, swap_backbones
from .recipe import swap_recipe

_HEADER = "# Written by `vit-backbone swap`."
_IMPORT = "vit_backbone.openmmlab"


def swap(
    config: str, output: PathLike, weights: str = DEFAULT_WEIGHTS, *, options: Sequence[str] = ()
) -> list[str]:
    """Write a config that inherits `config`, and return what it changes and why.

    `options` are KEY=VALUE changes to make before the swap.
    """
    original, target = locate_config(config).resolve(), Path(output).resolve()
    if target == original or target.suffix != ".py":
        raise InputError(f"-o must be a new .py file; it inherits {config}, so it cannot replace it.")
    if target.is_file() and not target.read_text(errors="replace").startswith(_HEADER):
        raise InputError(f"{output} exists, and swap did not write it. Choose another name.")
    cfg = load_config(config, imports=False)
    if is_pure_python(str(original)):
        raise InputError(
            f"{config} is a pure-Python config (it uses import or read_base), which a short text config "
            "cannot inherit. Swap its text-style twin, or replace the backbone entry by hand."
        )
    old = cfg.to_dict()
    new = copy.deepcopy(load_config(config, list(options), imports=False).to_dict() if options else old)
    if Path(weights).expanduser().exists():
        weights = str(Path(weights).expanduser().resolve())
    spec = ViT.from_pretrained(weights).spec
    try:
        notes = swap_backbones(new, weights, spec.depth)
        notes += drop_resnet_weights(new) + swap_normalisation(new, spec) + swap_recipe(new)
    except InputError as error:
        raise InputError(f"Cannot swap {config}: {error}") from error
    notes += _swap_runtime(new)

    lines = [_HEADER, f"_base_ = {_base(config, original, target)}", ""]
    lines += [f"{key} = {source(value, used=len(key) + 3)}" for key, value in difference(old, new).items()]
    with atomic_path(target) as scratch:
        scratch.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return notes


def _base(config: str, original: Path, target: Path) -> str:
    if config.startswith("mmdet::"):
        readable = re.fullmatch(r"mmdet::\w*/.*", config)  # mmengine refuses folders such as gn+ws
        return source(config) if readable else f'__import__("vit_backbone").config_path({source(config)})'
    shipped = shipped_configs().resolve()
    if original.is_relative_to(shipped) and not target.is_relative_to(shipped):
        return f'__import__("vit_backbone").config_path({source(original.relative_to(shipped).as_posix())})'
    return source(Path(os.path.relpath(original, target.parent)).as_posix())


def _swap_runtime(cfg: dict) -> list[str]:
    notes = []
    imports = (cfg.get("custom_imports") or {}).get("imports") or []
    imports = [imports] if isinstance(imports, str) else list(imports)
    if _IMPORT not in imports:
        cfg["custom_imports"] = {**(cfg.get("custom_imports") or {}), "imports": [_IMPORT, *imports]}
        notes.append(f"custom_imports: added {_IMPORT}, which registers ViTBackbone.")
    if cfg.get("work_dir"):
        cfg["work_dir"] = cfg["work_dir"].rstrip("/\\") + "_vit"
        notes.append(f"work_dir: {cfg['work_dir']}, so that the ResNet run is not overwritten.")
    return notes
