"""The parts of a web page that needs no network. Text is escaped unless it is `Markup`."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ontrain._files import PathLike, atomic_write
from ontrain._text import as_html, printable

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
table { border-collapse: collapse } th, td { padding: .2rem .8rem; border-bottom: 1px solid #ddd; text-align: left }
figure { display: inline-block; vertical-align: top; margin: 0 1rem 1rem 0; font-size: 14px }
img { display: block } svg text { font-size: 12px; fill: #555 }
"""
COLOURS = (
    (31, 119, 180),
    (255, 127, 14),
    (44, 160, 44),
    (214, 39, 40),
    (148, 103, 189),
    (23, 190, 207),
    (188, 189, 34),
)
_WIDTH, _HEIGHT, _MARGIN = 340, 150, 52


class Markup(str):
    """Made here, and so not escaped."""


def _text(value: object) -> str:
    return value if isinstance(value, Markup) else as_html(printable(value))


def write(path: PathLike, title: str, summary: str, sections: Mapping[str, str]) -> None:
    """`sections` has markup by heading. Empty ones are left out."""
    head = f'<meta charset="utf-8"><title>{_text(title)}</title><style>{_STYLE}</style>'
    body = [f"<h2>{heading}</h2>\n{markup}" for heading, markup in sections.items() if markup]
    lines = ['<!doctype html><html lang="en">', head, f"<h1>{_text(title)}</h1><p>{_text(summary)}</p>", *body]
    with atomic_write(path) as file:
        file.write("\n".join([*lines, "</html>\n"]).encode())


def bullets(lines: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{_text(line)}</li>' for line in lines)}</ul>"


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return body and f"<table><tr>{''.join(f'<th>{title}</th>' for title in titles)}</tr>{body}</table>"


def picture(image: Any) -> Markup:
    """Of a Pillow image."""
    image.convert("RGB").save(encoded := io.BytesIO(), "JPEG", quality=85)
    return Markup(f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}">')


def curve(
    figures: Sequence[float], caption: str, dot: int | None = None, are_shares: bool = False, first: int = 1
) -> str:
    """A figure for each epoch, from the `first`. The dot is by default at the least."""
    values = np.array(figures)
    high, form = (1.0, ".0%") if are_shares else (float(values.max()) or 1.0, ".3g")
    xs = _MARGIN + np.arange(len(values)) * _WIDTH / max(len(values) - 1, 1)
    ys, dot = 10 + (high - values) * _HEIGHT / high, int(values.argmin()) if dot is None else dot
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    return (
        f'<figure><svg width="{_WIDTH + _MARGIN + 10}" height="{_HEIGHT + 32}" role="img">'
        f'<path d="M{_MARGIN} 10v{_HEIGHT}h{_WIDTH}" fill="none" stroke="#aaa"/>'
        f'<text y="14">{high:{form}}</text><text y="{_HEIGHT + 10}">{0:{form}}</text>'
        f'<text x="{_MARGIN + _WIDTH}" y="{_HEIGHT + 26}" text-anchor="end">epoch {first + len(values) - 1}</text>'
        f'<polyline points="{points}" fill="none" stroke="#1f6fb2" stroke-width="2"/>'
        f'<circle cx="{xs[dot]:.1f}" cy="{ys[dot]:.1f}" r="4" fill="#1f6fb2"/></svg>'
        f"<figcaption>{_text(caption)}, with a dot at the chosen epoch</figcaption></figure>"
    )
