"""ontrain compile"""

import argparse
from pathlib import Path
from typing import Any

import ontrain
from ontrain.cli import trainer_options
from ontrain.cli.arguments import add_model, add_target, check_destinations
from ontrain.cli.terminal import Terminal

SUMMARY = "write a model's training step as a C library, for a device with no Python"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL --output DIR [--name NAME] [--target NAME] [--cpu NAME] [the trainer's options]"
    add_model(parser)
    add = parser.add_argument_group("what is written").add_argument
    add("--output", required=True, metavar="DIR", help="the folder for the library, its header and an example")
    add("--name", default="trainer", metavar="NAME", help="of the library and its functions (default: trainer)")
    add_target(parser)
    trainer_options.add_training(parser, finds_rate=False)


def run(args: argparse.Namespace, terminal: Terminal) -> dict[str, Any]:
    from ontrain._files import atomic_write
    from ontrain.backend.strategy import mebibytes
    from ontrain.kernels.target import named_target
    from ontrain.native import interface, library
    from ontrain.training.settings import resolve

    target, model, folder = (
        named_target(args.target, args.cpu),
        trainer_options.load_without_data(args),
        Path(args.output),
    )
    settings = resolve(model, **trainer_options.trainer_arguments(args, model))
    names = library.file_names(args.name, settings)
    folder.mkdir(parents=True, exist_ok=True)
    check_destinations([str(folder / name) for name in names[:-1]], keep=[args.model])
    is_users_file = args.new_head is None and Path(args.model).is_file()
    made = library.build(settings, args.name, target, is_users_file)
    if made.model_file and (path := folder / made.model_file).exists() and path.read_bytes() != made.files[path.name]:
        raise ontrain.Error(f"{path} is another model, which writing this library's own would destroy: move it away")
    files = dict(made.files)
    if (path := folder / names[2]).exists() and not interface.is_unedited(path.read_bytes()):
        terminal.say(f"{path} has been edited, so it is left as it is.")
        del files[path.name]
    for name, data in files.items():
        with atomic_write(folder / name) as file:
            file.write(data)

    for line in made.summary:
        terminal.say(line)
    if not made.can_export:
        terminal.say(f"{args.name}_export cannot write this model: save the state, and export that from Python.")
    size = mebibytes(len(made.files[names[0]]))
    terminal.say(f"Wrote {', '.join(files)} in {folder}, for {target.platform} ({target.instructions.name}).")
    terminal.say(f"The library has {size}, and takes {mebibytes(made.arena_bytes)} and {made.threads} thread(s).")
    return {
        "files": [str(folder / name) for name in files],
        "model": str(folder / made.model_file) if made.model_file else args.model,
        "target": target.platform,
        "threads": made.threads,
        "can_export": made.can_export,
    }
