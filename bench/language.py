"""A language model with LoRA beside PEFT, and a text encoder beside PyTorch. Each runs in a process of its own.

    python -m bench.language lora MODEL.litertlm HUB_NAME TEXT [--steps 200] [--budget SIZE] [--peer PYTHON]
    python -m bench.language long MODEL.litertlm
    python -m bench.language encoder MODEL.tflite HUB_NAME [--peer PYTHON]

`lora` is rank 8 on q and v, 128 tokens, batch 1, Adam at 0.0005. Both sides take the same windows of TEXT, and are
judged on its last 16. `long` is 1,024 tokens under the least budget. `encoder` trains every layer at batch 16.
The peer's Python needs torch, transformers and peft.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

TOKENS, HELD_OUT, RATE, BATCH = 128, 16, 5e-4, 16


def measured(step, batches, judge=lambda: None):
    before, seconds = judge(), []
    for batch in batches:
        began = time.perf_counter()
        step(*batch)
        seconds.append(time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return {"step_ms": round(1e3 * statistics.median(seconds[1:])), "peak_mib": peak, "loss": [before, judge()]}


def our_lora(args, x, y, length=TOKENS):
    import ontrain

    model = ontrain.load(args.model).for_sequences(length).with_lora(8, 16, ["q", "v"])
    options = {"loss": "sparse_categorical_crossentropy", "batch_size": 1, "learning_rate": RATE, "metrics": []}
    options["memory_budget"] = args.budget
    if args.job == "long":
        del options["memory_budget"]
        try:
            ontrain.plan_memory(model, **options, memory_budget=1)
        except ontrain.MemoryBudgetError as refusal:
            options["memory_budget"] = refusal.smallest_bytes
        return measured(ontrain.Trainer(model, **options).train_step, [(x, y)] * 2) | {
            "budget": options["memory_budget"]
        }
    trainer = ontrain.Trainer(model, **options)
    batches = zip(x[: args.steps, None], y[: args.steps, None], strict=True)
    return measured(trainer.train_step, batches, lambda: trainer.evaluate(x[-HELD_OUT:], y[-HELD_OUT:])["loss"])


def our_encoder(args, x, y):
    import ontrain

    trainer = ontrain.Trainer(args.model, loss="mse", batch_size=BATCH, learning_rate=RATE / 10, trainable="all")
    inputs = [np.ones_like(x) if "mask" in port.name else x for port in trainer.model.inputs]
    return measured(trainer.train_step, [(inputs, np.zeros((BATCH, *trainer.model.outputs[0].shape)))] * 6)


def torch_step(model, loss_of, rate):
    import torch

    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], rate, eps=1e-7)

    def step(*batch):
        optimizer.zero_grad()
        loss_of(*batch).backward()
        optimizer.step()

    return step


def peer_lora(args, x, y):
    import peft
    import torch
    import transformers

    base = transformers.AutoModelForCausalLM.from_pretrained(args.name, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"])).eval()
    pairs = list(zip(torch.tensor(x).long(), torch.tensor(y).long(), strict=True))

    def loss_of(ids, following):
        return torch.nn.functional.cross_entropy(model(ids[None], use_cache=False).logits[0], following)

    @torch.no_grad()
    def judge():
        return statistics.mean(loss_of(*pair).item() for pair in pairs[-HELD_OUT:])

    return measured(torch_step(model, loss_of, RATE), pairs[: args.steps], judge)


def peer_encoder(args, x, y):
    import torch
    import transformers

    model, ids = transformers.AutoModel.from_pretrained(args.name).eval(), torch.tensor(x).long()

    def loss_of():
        states = model(ids, attention_mask=torch.ones_like(ids))[0]
        return torch.nn.functional.normalize(states.mean(1)).square().mean()

    return measured(torch_step(model, loss_of, RATE / 10), [()] * 6)


def batches_for(args):
    if args.job != "lora":
        x = np.random.default_rng(0).integers(1000, size=(1, 1024) if args.job == "long" else (BATCH, TOKENS))
        return x, np.roll(x, -1)
    import ontrain

    data = ontrain.read_text(args.text, ontrain.load(args.model).for_sequences(TOKENS))
    if len(data) <= args.steps + HELD_OUT:
        raise SystemExit(f"{args.text} has only {len(data)} windows")
    return data.x[:-1], data.y[:-1]  # the last is short


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=("lora", "long", "encoder"))
    parser.add_argument("model")
    parser.add_argument("name", nargs="?")
    parser.add_argument("text", nargs="?")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--budget")
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        (side, path), is_encoder = args.worker, args.job == "encoder"
        x, y = np.load(path)
        if side == "peer":
            return print(json.dumps((peer_encoder if is_encoder else peer_lora)(args, x, y)))
        return print(json.dumps(our_encoder(args, x, y) if is_encoder else our_lora(args, x, y, x.shape[1])))
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "batches.npy"), batches_for(args))
        for side, python in {"ontrain": sys.executable, **({"peer": args.peer} if args.name else {})}.items():
            command = [python, "-m", "bench.language", *sys.argv[1:], "--worker", side, path]
            print(
                side, subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip(), flush=True
            )


if __name__ == "__main__":
    main()
