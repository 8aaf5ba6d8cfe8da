"""The rows of a JSON list, one at a time. A nuScenes table would take 10 GB if it were parsed whole."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from ...errors import InputError

_CHUNK = 1 << 23  # characters; also the limit on one row
_BETWEEN = re.compile(r"[\s,]*")


def iter_rows(path: Path) -> Iterator[dict]:
    decode = json.JSONDecoder().raw_decode
    try:
        with path.open(encoding="utf-8-sig") as file:
            text, at = file.read(_CHUNK).lstrip(), 1
            if not text.startswith("["):
                raise ValueError("it does not start with [")
            while True:
                if len(text) - at < _CHUNK // 2 and (more := file.read(_CHUNK)):
                    text, at = text[at:] + more, 0
                at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
                if text.startswith("]", at):
                    return
                row, at = decode(text, at)
                yield row
    except OSError as error:
        raise InputError(f"cannot read the table {path.name}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(f"{path.name} is cut off or not a JSON list ({cause}). Extract it again.") from error
