"""A fine-tuning's result as one web page, which needs no network."""

import base64
import io
from collections.abc import Iterable, Sequence

import numpy as np

from ontrain._files import PathLike, atomic_write
from ontrain._text import as_html, as_percent, printable
from ontrain.data.dataset import Dataset
from ontrain.data.geometry import channels_last, geometry_of
from ontrain.data.pictures import Pictures, as_image
from ontrain.tasks.fine_tuning.result import FineTuned, Outcome

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
table { border-collapse: collapse } th, td { padding: .2rem .8rem; border-bottom: 1px solid #ddd; text-align: left }
figure { display: inline-block; vertical-align: top; margin: 0 1rem 1rem 0; font-size: 14px }
img { width: 96px; height: 96px; display: block } svg text { font-size: 12px; fill: #555 }
"""
_WIDTH, _HEIGHT, _MARGIN = 340, 150, 52
_THUMBNAIL = 96


def write_report(path: PathLike, result: FineTuned, data: Dataset) -> None:
    """`data` is what the result was measured on."""
    sections = [f"<h1>{_text(result.output)}</h1><p>{_text(result.summary())}. Ranges are 95% intervals.</p>"]
    rows = [(each.name, each.score, "written" * (each.name == result.kept)) for each in result.stages]
    sections += ["<h2>Stages, on the validation data</h2>", _table(("Stage", "Its file", ""), rows)]
    sections += [_curve(stage) for stage in result.stages if stage.epochs]
    if result.classes:
        shares = ("recall", "precision", "f1")
        figures = [(row["name"], row["samples"], *(as_percent(row[key]) for key in shares)) for row in result.classes]
        sections += ["<h2>Classes</h2>", _table(("Class", "Samples", "Recall", "Precision", "F1"), figures)]
    if result.mistakes:
        cells = [
            (
                _Markup(_thumbnail(data, each["sample"])),
                *map(each.get, ("name", "actual", "predicted")),
                as_percent(each["confidence"]),
            )
            for each in result.mistakes
        ]
        sections += ["<h2>The worst mistakes</h2>", _table(("", "Sample", "Is", "Taken for", "Confidence"), cells)]
    sections += ["<h2>Feeding the model</h2>", _list(result.feeding), "<h2>Choices</h2>", _list(result.choices)]
    head = f'<meta charset="utf-8"><title>{_text(result.output)}</title><style>{_STYLE}</style>'
    with atomic_write(path) as file:
        file.write("\n".join(['<!doctype html><html lang="en">', head, *sections, "</html>\n"]).encode())


class _Markup(str):
    """Made here, and so not escaped."""


def _text(value: object) -> str:
    return value if isinstance(value, _Markup) else as_html(printable(value))


def _list(lines: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{_text(line)}</li>' for line in lines)}</ul>"


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{''.join(f'<th>{title}</th>' for title in titles)}</tr>{body}</table>"


def _curve(stage: Outcome) -> str:
    values, is_accuracy = np.array([score.value for score in stage.epochs]), stage.score.accuracy is not None
    low, high = (0.0, 1.0) if is_accuracy else (0.0, float(values.max()) or 1.0)
    xs = _MARGIN + np.arange(len(values)) * _WIDTH / max(len(values) - 1, 1)
    ys = 10 + (high - values) * _HEIGHT / (high - low)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    best, form = stage.best_epoch or 0, ".0%" if is_accuracy else ".3g"
    return (
        f'<figure><svg width="{_WIDTH + _MARGIN + 10}" height="{_HEIGHT + 32}" role="img">'
        f'<path d="M{_MARGIN} 10v{_HEIGHT}h{_WIDTH}" fill="none" stroke="#aaa"/>'
        f'<text y="14">{high:{form}}</text><text y="{_HEIGHT + 10}">{low:{form}}</text>'
        f'<text x="{_MARGIN + _WIDTH}" y="{_HEIGHT + 26}" text-anchor="end">epoch {len(values)}</text>'
        f'<polyline points="{points}" fill="none" stroke="#1f6fb2" stroke-width="2"/>'
        f'<circle cx="{xs[best]:.1f}" cy="{ys[best]:.1f}" r="4" fill="#1f6fb2"/></svg><figcaption>'
        f"{_text(stage.name)}: {'accuracy' if is_accuracy else 'RMS error'}, with a dot at the chosen epoch"
        "</figcaption></figure>"
    )


def _thumbnail(data: Dataset, row: int) -> str:
    """The picture as the model saw it."""
    if not isinstance(data.x, Pictures) or (geometry := geometry_of(data.x.shape[1:])) is None:
        return ""
    low, high = (np.asarray(end) for end in data.x.input_range)
    values = channels_last(np.asarray(data.x[row : row + 1]), geometry)[0]
    pixels = ((values - low) * 255 / (high - low)).round().clip(0, 255).astype(np.uint8)
    encoded = io.BytesIO()
    as_image(pixels).convert("RGB").resize((_THUMBNAIL, _THUMBNAIL)).save(encoded, "JPEG")
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}">'
