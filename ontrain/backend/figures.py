"""Writing Matplotlib's figures."""

import io
import os
from pathlib import Path
from typing import Any

from ontrain._files import PathLike, atomic_write
from ontrain.errors import Error, OptionError


def save_figure(figure: Any, path: PathLike) -> None:
    """Write a Matplotlib figure in the format of the path's suffix."""
    image_format = Path(path).suffix[1:].lower() or "png"
    if image_format not in figure.canvas.get_supported_filetypes():
        raise OptionError(f"cannot draw a .{image_format} file; use .png, .svg or .pdf")
    picture = io.BytesIO()  # Matplotlib's writers can hide a failed write behind an error of their own
    try:
        figure.savefig(picture, format=image_format, dpi=120)
    except RuntimeError as problem:  # as when the format, or the user's style, needs a TeX that is not there
        raise Error(f"cannot draw {os.fspath(path)!r}: {problem}") from problem
    with atomic_write(path) as file:
        file.write(picture.getvalue())
