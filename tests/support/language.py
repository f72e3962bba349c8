"""A small language model as the converter writes one, with its tokenizer and its bundles."""

import io
import struct
import zipfile
import zlib

import flatbuffers
import numpy as np
import tokenizers

from ontrain.formats.builder import ModelBuilder
from tests.support import litert, subgraphs
from tests.support.operators import ints

WORDS = ["<s>", "</s>", "<user>", "<model>", "?", "[", "]", *"abcdefghijklmnopq"]
VOCABULARY, WIDTH, CACHE = len(WORDS), 32, 20
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ '<model>' if m.role == 'assistant' else '<user>' }} {{ m.content }} "
    "{{ eos_token }} {% endfor %}{% if add_generation_prompt %}<model> {% endif %}"
)
_SHAPES = {"table": (VOCABULARY, WIDTH), "qkv": (3 * WIDTH, WIDTH), "out": (WIDTH, WIDTH), "mlp": (WIDTH, WIDTH)}
_RANDOM = np.random.default_rng(0)
WEIGHTS = {name: _RANDOM.normal(0, 0.5 if name == "table" else 0.15, shape) for name, shape in _SHAPES.items()}
WEIGHTS["gain"] = _RANDOM.uniform(0.8, 1.2, WIDTH)
_SPEEDS = 0.5 ** np.arange(WIDTH)[None]


def reference(ids, weights=WEIGHTS):
    """The logits after each token, in float64."""
    x, w = weights["table"][ids], weights
    q, k, v = np.split((x + np.sin(np.arange(len(ids))[:, None] * _SPEEDS)) @ w["qkv"].T, 3, axis=1)
    odds = np.exp(q @ k.T) * np.tri(len(ids))
    x = x + (odds / odds.sum(1, keepdims=True)) @ v @ w["out"].T
    x = x + (hidden := x @ w["mlp"].T) / (1 + np.exp(-hidden))
    return (x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * w["gain"]) @ w["table"].T


def _norm():
    b = ModelBuilder()
    x, gain = b.input((1, WIDTH)), b.input((WIDTH,))
    mean = b.op("MEAN", [b.op("MUL", [x, x], (1, WIDTH)), ints(1)], (1, 1), keep_dims=True)
    factor = b.op("RSQRT", [b.op("ADD", [mean, np.array(1e-6)], (1, 1))], (1, 1))
    return b.build(b.op("MUL", [b.op("MUL", [x, factor], (1, WIDTH)), gain], (1, WIDTH)))


def _signature(count, coded, adapter_rank=0):
    """For one token it is decode. For more it is prefill, which ends at the cache."""
    b, row = ModelBuilder(), (count, WIDTH)

    def kernel(name):
        scales = np.abs(WEIGHTS[name]).max(1) / 127
        codes = np.rint(WEIGHTS[name] / scales[:, None]).astype(np.int8)
        return b.constant(codes, name, (scales, 0, 0)) if coded else b.constant(WEIGHTS[name], name)

    def dense(x, weight, width=WIDTH):
        return b.op("FULLY_CONNECTED", [x, weight, None], (count, width))

    tokens, positions = b.input((1, count), "tokens", "int32"), b.input((count,), "input_pos", "int32")
    table, places = kernel("table"), b.op("RESHAPE", [positions, ints(count, 1)], (count, 1), dtype="int32")
    x = b.op("EMBEDDING_LOOKUP", [b.op("RESHAPE", [tokens, ints(count)], (count,), dtype="int32"), table], row)
    waves = b.op("SIN", [b.op("MUL", [b.op("CAST", [places], (count, 1)), _SPEEDS], row)], row)
    placed = b.op("ADD", [x, waves], row)
    q, *cached = b.op("SPLIT", [np.array(1, np.int32), dense(placed, kernel("qkv"), 3 * WIDTH)], row, 3, num_splits=3)
    if adapter_rank:
        for side, shape in (("a", (WIDTH, adapter_rank)), ("b", (adapter_rank, WIDTH))):
            factor = b.input(shape, f"lora_atten_q_{side}_prime_weight_0")
            placed = b.op("BATCH_MATMUL", [placed, factor], (count, shape[1]))
        q = b.op("ADD", [q, placed], row)
    first = b.op("SLICE", [positions, ints(0), ints(1)], (1,), dtype="int32")
    start = b.op("CONCATENATION", [ints(0), first, ints(0)], (3,), dtype="int32")
    caches = []
    for name, new in zip(("kv_cache_k_0", "kv_cache_v_0"), cached, strict=True):
        operands = [b.input((1, CACHE, WIDTH), name), b.op("RESHAPE", [new, ints(1, *row)], (1, *row)), start]
        caches.append(b.op("DYNAMIC_UPDATE_SLICE", operands, (1, CACHE, WIDTH), name=f"{name}'"))
    if count > 1:
        return b.build(caches)
    scores = b.op("BATCH_MATMUL", [q, caches[0]], (1, 1, CACHE), adjoint_rhs=True)
    mask = b.op("GATHER", [np.where(np.tri(CACHE), 0, np.finfo(np.float32).min), positions], (1, CACHE))
    odds = b.op("SOFTMAX", [b.op("ADD", [scores, mask], (1, 1, CACHE))], (1, 1, CACHE))
    x = b.op("ADD", [x, dense(b.op("BATCH_MATMUL", [odds, caches[1]], (1, 1, WIDTH)), kernel("out"))], row)
    hidden = dense(x, kernel("mlp"))
    x = b.op("ADD", [x, b.op("MUL", [hidden, b.op("LOGISTIC", [hidden], row)], row)], row)
    logits = dense(subgraphs.composite(b, "odml.rms_norm", [x, WEIGHTS["gain"]], row, 2), table, VOCABULARY)
    return b.build([b.op("RESHAPE", [logits, ints(1, 1, VOCABULARY)], (1, 1, VOCABULARY), name="logits"), *caches])


def model_file(coded=False, adapter_rank=0):
    parts, signatures = [_signature(4, coded), _signature(1, coded), _norm()], {"prefill_4": 0, "decode": 1}
    if adapter_rank:
        parts, signatures = [*parts, _signature(1, coded, adapter_rank), _norm()], signatures | {"decode_lora": 3}
    return subgraphs.joined(parts, signatures)


def decoded(data, ids, prefills=False, signature="decode", **given):
    """LiteRT's logits after each token. Those that `prefills` takes, the first four, have none."""
    runtime = litert.interpreter(data, reference=True)
    run, rows = runtime.get_signature_runner(signature), []
    state = {name: np.zeros(each["shape"], each["dtype"]) for name, each in run.get_input_details().items()} | given
    if prefills:
        state |= runtime.get_signature_runner("prefill_4")(
            **state | {"tokens": ints(ids[:4]), "input_pos": ints(0, 1, 2, 3)}
        )
    for position in range(4 * prefills, len(ids)):
        state["tokens"][...], state["input_pos"][...] = ids[position], position
        state |= run(**state)
        rows.append(state.pop("logits").ravel())
    return np.array(rows)


def ids_of(text):
    return [WORDS.index(word) for word in text.split()]


def tokenizer_json():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(WORDS[:4])
    return tokenizer.to_str().encode()


def field(number, value):
    """Of a protocol buffer, with under 16 KiB of bytes or text."""
    value = value.encode() if isinstance(value, str) else value
    return bytes([number << 3 | 2, len(value) & 127 | 128, len(value) >> 7]) + value


SETTINGS = field(1, field(2, "<s>")) + field(2, field(1, field(1, b"\1"))) + field(7, TEMPLATE)


def litertlm(model, settings=SETTINGS):
    packed = struct.pack("<Q", len(tokenizer := tokenizer_json())) + zlib.compress(tokenizer)
    b, body, sections = flatbuffers.Builder(), b"", []
    for kind, data in ((5, settings), (3, model), (6, packed), (1, b"something else")):
        body += bytes(-len(body) % 2**14)
        b.StartObject(4)
        b.PrependUint64Slot(1, 2**14 + len(body), 0)
        b.PrependUint64Slot(2, 2**14 + len(body := body + data), 0)
        b.PrependUint8Slot(3, kind, 0)
        sections.append(b.EndObject())
    b.StartVector(4, len(sections), 4)
    for section in reversed(sections):
        b.PrependUOffsetTRelative(section)
    inner = b.EndVector()
    for slots in (1, 2):  # the list of sections, and the root
        b.StartObject(slots)
        b.PrependUOffsetTRelativeSlot(slots - 1, inner, 0)
        inner = b.EndObject()
    b.Finish(inner)
    header = struct.pack("<8sIIIIQ", b"LITERTLM", 1, 7, 0, 0, 32 + len(b.Output())) + b.Output()
    return bytes(header).ljust(2**14, b"\0") + body


def task(model, tokenizer=b"pieces", settings=b""):
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        for name, data in (("TF_LITE_PREFILL_DECODE", model), ("TOKENIZER_MODEL", tokenizer), ("METADATA", settings)):
            archive.writestr(name, data)
    return whole.getvalue()
