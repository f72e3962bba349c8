"""The largest model that is read. Each limit is far above real models; docs/files.md lists them."""

from ontrain.errors import ModelError

FLATBUFFER_BYTES = 2**31 - 1  # all that a flatbuffer can address
FILE_BYTES = 2**36  # with the buffers that follow it
OPERATORS = 50_000
TABLES = 300_000  # tensors, operators, buffers and the like, in all subgraphs
OPERANDS = 1_000_000  # of all operators together
OPTION_VALUES = 4096  # in one vector of an operator's options
REUSE = 32  # how many times its own size a file may stand for, by naming the same bytes again and again
REUSE_ALLOWANCE = 2**26  # bytes on top of that, for small files
RANK = 8
TENSOR_ELEMENTS = 2**31 - 1
PACKED_FILE_BYTES = 2**28  # of the label files and vocabularies appended to a model, unpacked


def check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ModelError(f"{what} is {count:,}, and the limit is {limit:,}")
