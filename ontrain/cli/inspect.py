"""ontrain inspect"""

from __future__ import annotations

import argparse
import dataclasses
from collections import Counter
from typing import TYPE_CHECKING, Any

import ontrain
from ontrain.cli import trainer_options
from ontrain.cli.arguments import add_model, check_destinations
from ontrain.cli.terminal import Terminal

if TYPE_CHECKING:
    from ontrain.graph import Port

SUMMARY = "show a model file's inputs, outputs and layers, or the memory that training it takes"
_LABELS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [--operators] [--memory] [--plot FILE] [options]"
    add_model(parser)
    add = parser.add_argument_group("what to show").add_argument
    add("--operators", action="store_true", help="every operator, with the tensor names that --outputs takes")
    add("--memory", action="store_true", help="the memory plan for the options below, without allocating it")
    add("--plot", metavar="FILE", help="draw the memory plan into a .png, .svg or .pdf file")
    trainer_options.add_training(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> dict[str, Any]:
    check_destinations([args.plot], keep=[args.model])
    if not (args.memory or args.plot) and (ignored := trainer_options.given_options(args)):
        raise ontrain.OptionError(f"{ignored[0]} has an effect only with --memory or --plot")
    model = trainer_options.load_without_data(args)
    result = _facts(model)
    terminal.say(f"{args.model}: {model.summary()}")
    if not (args.memory or args.plot):
        _show(result, args.operators, terminal)
        return result
    plan = ontrain.plan_memory(model, **trainer_options.trainer_arguments(args, model))
    terminal.report(f"\n{plan}")
    if args.plot:
        plan.plot(args.plot)
        terminal.note(f"wrote {args.plot}")
    return result | {"memory": plan.to_dict()}


def _facts(model: ontrain.Model) -> dict[str, Any]:
    graph, recorded = model.network.stored, model.source.training_defaults
    operators = sorted(graph.operators, key=lambda operator: operator.index)
    return {
        "format": model.source.format,
        "signatures": model.signatures,
        "signature": model.source.signature,
        "quantized": model.network.is_quantized,
        "parameters": sum(layer.parameters for layer in model.layers),
        "inputs": list(map(_port, model.inputs)),
        "outputs": list(map(_port, model.outputs)),
        "layers": [dataclasses.asdict(layer) | {"parameters": layer.parameters} for layer in model.layers],
        "operators": [
            {
                "index": operator.index,
                "kind": operator.kind,
                "outputs": [graph.tensors[n].name for n in operator.outputs],
            }
            for operator in operators
        ],
        "labels": model.labels,
        "input_range": model.conventions.input_range,
        "damaged_metadata": model.source.metadata_damage,
        "training_metadata": recorded and dataclasses.asdict(recorded),
        "unsupported": _obstacles(model),
    }


def _port(port: Port) -> dict[str, Any]:
    codes = port.quantization
    quantization = codes and {"scale": float(codes.scale[0]), "zero_point": int(codes.zero_point[0])}
    return dataclasses.asdict(port) | {"quantization": quantization}


def _obstacles(model: ontrain.Model) -> list[str]:
    from ontrain.passes.obstacles import grouped
    from ontrain.passes.prepare import causes

    try:
        model.network.check_static()
        return grouped(causes(model.network.graph))
    except ontrain.ModelError as problem:
        return [str(problem)]


def _show(facts: dict[str, Any], all_operators: bool, terminal: Terminal) -> None:
    ports = [
        (side, " = ".join([port["name"], *port["aliases"]]), _shape(port["shape"]), port["dtype"], _codes(port))
        for side in ("input", "output")
        for port in facts[side + "s"]
    ]
    terminal.table(("", "Name", "Sample", "Type", "Quantization"), ports, "lllll")
    layers = [
        (
            layer["index"],
            layer["kind"] + " (fixed)" * layer["fixed"],
            _shape(layer["output_shape"]),
            f"{layer['parameters']:,}",
            ", ".join(f"{name} {_shape(shape)}" for name, shape in layer["weights"].items()),
        )
        for layer in facts["layers"]
    ]
    terminal.table(("", "Layer", "Output", "Parameters", "Weights"), layers, "rllrl")
    if all_operators:
        rows = [(each["index"], each["kind"], ", ".join(each["outputs"])) for each in facts["operators"]]
        terminal.table(("", "Operator", "Output tensors"), rows, "rll")
    kinds = Counter(operator["kind"] for operator in facts["operators"])
    terminal.say("")
    terminal.say("operators: " + ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()))
    if len(facts["signatures"]) > 1:
        terminal.say(f"signatures: {', '.join(facts['signatures'])}; this is {facts['signature']}")
    if labels := facts["labels"]:
        more = ", ..." if len(labels) > _LABELS_SHOWN else ""
        terminal.say(f"labels ({len(labels)}): {', '.join(map(repr, labels[:_LABELS_SHOWN]))}{more}")
    if facts["input_range"]:
        from ontrain.data.pixel_range import describe_range

        terminal.say(f"input range in the metadata: {describe_range(facts['input_range'])}")
    if damage := facts["damaged_metadata"]:
        terminal.say(f"labels and normalization cannot be read: {damage}")
    if recorded := facts["training_metadata"]:
        settings = (
            f"{name} {value:g}" if type(value) is float else f"{name} {value}"
            for name, value in recorded.items()
            if value
        )
        terminal.say("circle+ training metadata: " + ", ".join(settings))
    terminal.say("not supported for training:" if facts["unsupported"] else "every operator is supported for training")
    for obstacle in facts["unsupported"]:
        terminal.say(f"  {obstacle}")


def _shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _codes(port: dict[str, Any]) -> str:
    codes = port["quantization"]
    return f"scale {codes['scale']:.6g}, zero point {codes['zero_point']}" if codes else ""
