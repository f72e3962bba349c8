"""A file's graph as the reader gives it, before any pass."""

from ontrain.formats import schema
from ontrain.formats.reader import graph_of


def read_graph(data):
    return graph_of(schema.unpack(data), schema.format_of(data))
