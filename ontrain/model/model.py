"""`load`, and the `Model` that it returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ontrain._options import integer, number
from ontrain._startup import without_collections
from ontrain.errors import OptionError
from ontrain.formats.conventions import Conventions
from ontrain.formats.opening import read_model
from ontrain.formats.packed.metadata import Metadata
from ontrain.graph import Port
from ontrain.model.layers import WeightedLayer, html_table, weighted_layers
from ontrain.model.network import Network
from ontrain.model.rewrite import Draft, Lineage, Rewrite, Values
from ontrain.model.source import Source
from ontrain.passes.outputs import scores_before_decisions

_HIGHEST_RANK = 1024
_PROMISED = (
    "inputs",
    "outputs",
    "labels",
    "signatures",
    "layers",
    "with_new_head",
    "reinitialized",
    "with_batch_norm",
    "with_dropout",
    "with_lora",
    "for_sequences",
)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model file, read and checked. It never changes: a `Trainer` keeps its own copy of the weights.

    `inputs` and `outputs` have a `name`, the `shape` of one sample, and the file's `dtype` and `quantization`.
    `labels` are the class names packed in the file, or None. Get a Model from `ontrain.load`.
    """

    lineage: Lineage

    def __post_init__(self) -> None:
        if not isinstance(self.lineage, Lineage):
            raise OptionError("a Model is not made directly: use ontrain.load, which takes a path or a model's bytes")

    @staticmethod
    def of(source: Source, outputs: Any = None, input_shapes: Any = None) -> "Model":
        return Model(Lineage.of(Network.of(source, outputs, input_shapes)))

    @property
    def source(self) -> Source:
        return self.network.source

    @property
    def network(self) -> Network:
        return self.lineage.network

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self.network.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.network.outputs

    @property
    def labels(self) -> tuple[str, ...] | None:
        return self.network.labels

    @property
    def signatures(self) -> tuple[str, ...]:
        """The names of the file's entry points, any of which `load` takes as its `signature`."""
        return tuple(self.source.signatures)

    @cached_property
    def conventions(self) -> Conventions:
        return replace(self.source.conventions, labels=self.labels)

    @cached_property
    def layers(self) -> tuple[WeightedLayer, ...]:
        """The operators that have weights, in the file's order. A tied weight is listed with its first layer."""
        return weighted_layers(self.network)

    def with_new_head(self, classes: int | Iterable[str], keep: Any = None) -> "Model":
        """A model for other classes, given as names or as a count. A `Trainer` then trains only its head, by default.

        A last dense layer or 1 x 1 convolution is replaced; a feature extractor gets one appended. `keep` starts
        new classes from old ones: True for those with the same name, a list of old classes, or `{new: old}`.
        """
        from ontrain.model.head.new_head import with_new_head

        return Model(self.lineage.on(with_new_head(self.lineage.base, classes, keep)))

    def reinitialized(self, seed: int = 0) -> "Model":
        """The same network with its layers' weights drawn anew. A fixed front end stays."""
        from ontrain.model.scratch.fresh_weights import Reinitialized

        return self.rewritten(Reinitialized(integer("seed", seed, at_least=0)))

    def with_batch_norm(self, group: int = 8, momentum: float = 0.99) -> "Model":
        """A model with batch norm after each hidden layer, for training from scratch. The export folds it away.

        Training takes statistics over each `group` of consecutive samples, however the batch is shared out.
        """
        from ontrain.model.scratch.batch_norm import WithBatchNorm

        group, momentum = integer("group", group, at_least=2), number("momentum", momentum, at_least=0, below=1)
        return self._gaining("BATCH_NORM", WithBatchNorm(group, momentum), "hidden layer that batch norm can fold into")

    def with_dropout(self, rate: float = 0.2) -> "Model":
        """A model that, in training, drops this share of what goes into its head and its later dense layers."""
        from ontrain.model.scratch.dropout import WithDropout

        rate = number("rate", rate, at_least=0, below=1)
        return self._gaining("DROPOUT", WithDropout(rate), "head or dense layer that follows another") if rate else self

    def with_lora(self, rank: int = 8, alpha: float = 16, targets: str | Sequence[str] | None = None) -> "Model":
        """A model with low-rank adapters, which a `Trainer` then trains alone, with any new head.

        `targets` are roles ("q", "k", "v", "o", "attention", "mlp", "all") or patterns of layers' names. By default
        they are the queries and values of a model with attention, and otherwise "all".
        """
        from ontrain.model.adapting.lora import WithLora

        named = [targets] if isinstance(targets, str) else targets
        if named is not None and not (
            isinstance(named, list | tuple) and named and all(isinstance(n, str) for n in named)
        ):
            raise OptionError(f"targets is a role or a pattern of names, or a list of them, not {targets!r}")
        rank, alpha = integer("rank", rank), number("alpha", alpha, above=0)
        if rank > _HIGHEST_RANK:
            raise OptionError(f"rank must be at most {_HIGHEST_RANK}, not {rank}")
        return self.rewritten(WithLora(rank, alpha, None if named is None else tuple(named)))

    def for_sequences(self, length: int) -> "Model":
        """A language model as it is trained: so many token ids in, and for each the logits of the next one out.

        For a streaming model, a sample becomes a clip of so many invocations, which starts from the file's first state.
        """
        from ontrain.model.adapting.sequences import DECODE, ForClips, ForSequences

        if self.source.graph.keeps_state:
            return self.rewritten(ForClips(integer("length", length)))
        if DECODE not in self.signatures:
            raise OptionError(f'for_sequences needs a streaming model, or a language model with a "{DECODE}" signature')
        decoder = self if self.source.signature == DECODE else self.with_signature(DECODE)
        return decoder.rewritten(ForSequences(integer("length", length)))

    def _gaining(self, kind: str, rewrite: Rewrite, place: str) -> "Model":
        model = self.rewritten(rewrite)
        if all(operator.kind != kind for operator in model.network.graph.operators):
            raise OptionError(f"the model has no {place}")
        return model

    def rewritten(self, rewrite: Rewrite) -> "Model":
        return Model(self.lineage.then(rewrite))

    def with_new_scores(self, biases: Mapping[int, Any], finish: Callable[[Any], None]) -> "Model":
        """The uncut model, with other results in these layers. `finish` takes the file's editor."""
        from ontrain.model.head.new_scores import with_new_scores

        source = with_new_scores(self.lineage.base, biases, finish)
        return Model(self.lineage.on(Network.of(source, None, self.network.input_shapes)))

    def described(self, describe: Callable[[Metadata], None]) -> "Model":
        """The same model, from a file whose TFLITE_METADATA has been edited."""
        old, editor = self.source, self.source.editor()
        describe(editor.metadata())
        new = replace(
            old.edited(editor.to_bytes(old.format)), new_head=old.new_head, head_keeps_rows=old.head_keeps_rows
        )
        return Model(self.lineage.on(Network.of(new, self.network.cut_at, self.network.input_shapes)))

    def with_ports(self, outputs: Any, input_shapes: Any) -> "Model":
        """The same file and rewrites, cut and sized anew. None stands for the file's own."""
        return Model(self.lineage.on(Network.of(self.lineage.base.source, outputs, input_shapes)))

    def with_signature(self, signature: Any, outputs: Any = None, input_shapes: Any = None) -> "Model":
        """The same rewrites, of another signature."""
        old = self.lineage.base.source
        source = old if signature == old.signature else Source.parse(old.data, old.path, old.bundle, signature)
        return Model(self.lineage.on(Network.of(source, outputs, input_shapes)))

    def before_decisions(self) -> "Model":
        """If its outputs only pick among scores, as ARG_MAX and TOPK_V2 do, the model that ends at those scores."""
        scores = scores_before_decisions(self.network.stored)
        return self if scores is None else self.with_ports(scores, self.network.input_shapes)

    def uncut(self) -> "Model":
        return self if self.network.cut_at is None else self.with_ports(None, self.network.input_shapes)

    def folded(self, weights: Values) -> tuple["Model", Draft]:
        """A model with no rewrite that, under the draft's values, computes what this one does under `weights`."""
        draft, base = self.lineage.fold(weights), self.lineage.base
        if draft.source is not base.source:
            base = Network.of(draft.source, base.cut_at, base.input_shapes)
        return Model(Lineage.of(base)), draft

    def reloaded(self, data: bytes) -> "Model":
        """The uncut model in a file that was written for this one."""
        return Model.of(self.source.edited(data), None, self.network.input_shapes)

    def summary(self) -> str:
        parameters, operators = sum(layer.parameters for layer in self.layers), len(self.network.stored.operators)
        counts = f"{operators:,} operators, {len(self.layers):,} layers, {parameters:,} parameters"
        return f"{'quantized ' if self.network.is_quantized else ''}{self.source.format}, {counts}"

    def __dir__(self) -> list[str]:
        """Completion offers what the manual promises. The other names are for the rest of the library."""
        return [name for name in super().__dir__() if name in _PROMISED or name.startswith("_")]

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(_describe, ports)) for ports in (self.inputs, self.outputs))
        return f"<ontrain.Model {inputs} -> {outputs}; {self.summary()}>"

    def _repr_html_(self) -> str:
        return html_table(self.network, self.layers, self.summary())


@without_collections()
def load(source: Any, outputs: Any = None, input_shapes: Any = None, signature: str | None = None) -> Model:
    """Read a .tflite or .circle file, a .litertlm or .task bundle, an nnpackage folder, or the bytes of a file.

    `outputs` names inner tensors to end at, instead of the file's outputs. `input_shapes` gives sizes to dynamic
    dimensions, or another resolution to a convolutional network that ends in a global pool, as `{input name: shape}`.
    `signature` chooses among `model.signatures`. Only a malformed file is refused, with a ModelError.
    """
    if not isinstance(source, Model):
        return Model.of(Source.parse(*read_model(source), signature), outputs, input_shapes)
    if signature is not None:
        return source.with_signature(signature, outputs, input_shapes)
    if outputs is None and input_shapes is None:
        return source
    return source.with_ports(
        source.network.cut_at if outputs is None else outputs,
        source.network.input_shapes if input_shapes is None else input_shapes,
    )


def _describe(port: Port) -> str:
    return f"{port.name!r} {port.dtype}{list(port.shape)}"
