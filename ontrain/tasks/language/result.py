"""What `fine_tune` returns for a language model."""

from dataclasses import asdict
from typing import Any

from ontrain._files import PathLike
from ontrain._startup import frozen
from ontrain.tasks.fine_tuning import page


@frozen
class Adapted:
    """A fine-tuned language model's figures, on the answers of held-out examples, measured on the written file."""

    output: str
    perplexity: float
    source_perplexity: float
    accuracy: float  # how often the likeliest token is the right one
    held_out: int  # examples
    epochs: list[float]  # the perplexity after each
    samples: list[dict[str, str]]  # a "prompt", what was "wanted", and the greedy answers "before" and "after"
    choices: list[str]
    seconds: float

    def summary(self) -> str:
        return (
            f"perplexity {self.perplexity:.4g}, from {self.source_perplexity:.4g}, on {self.held_out:,} held-out "
            "examples, which also chose the epoch, so it leans low"
        )

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def write_report(self, path: PathLike) -> None:
        titles = ("Prompt", "Wanted", "Before", "After")
        rows = [[sample[title.lower()] for title in titles] for sample in self.samples]
        sections = {
            "Held-out perplexity": page.curve([self.source_perplexity, *self.epochs], "from the source on", first=0),
            "Greedy answers": page.table(titles, rows),
            "Choices": page.bullets(self.choices),
        }
        page.write(path, self.output, f"{self.summary()}.", sections)

    def __repr__(self) -> str:
        return f"<Adapted {self.output!r}: {self.summary()}>"
