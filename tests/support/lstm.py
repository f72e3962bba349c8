"""Building an LSTM with any of its parts, and a plain float64 one to compare it with."""

import numpy as np

_GATES = ("input", "forget", "cell", "output")
_ACTIVATIONS = {"TANH": np.tanh, "RELU": lambda x: np.maximum(x, 0), "NONE": lambda x: x}


def lstm_weights(net, features, units, *, cifg=False, peepholes=False, norms=False, outputs=None, diagonal=False):
    """By their role, as a trainer names them. `outputs` asks for a projection."""
    weights = {}
    for gate in _GATES[cifg:]:
        weights[f"{gate}_kernel"] = net.weight(units, features)
        weights[f"{gate}_recurrent_kernel"] = net.weight(units, *[outputs or units] * (not diagonal), scale=0.3)
        weights[f"{gate}_bias"] = net.weight(units)
        if peepholes and gate != "cell":
            weights[f"{gate}_peephole"] = net.weight(units)
        if norms:
            weights[f"{gate}_norm"] = 1 + net.weight(units, scale=0.2)
    if outputs:
        weights |= {"projection_kernel": net.weight(outputs, units), "projection_bias": net.weight(outputs, scale=0.1)}
    return weights


def lstm_inputs(net, x, weights, sequences):
    def by_gate(role, gates=_GATES):
        return [weights.get(f"{gate}_{role}") for gate in gates]

    units = len(weights["output_bias"])
    outputs = len(weights.get("projection_kernel", weights["output_bias"]))
    return [
        x,
        *by_gate("kernel"),
        *by_gate("recurrent_kernel"),
        *by_gate("peephole", ("input", "forget", "output")),
        *by_gate("bias"),
        weights.get("projection_kernel"),
        weights.get("projection_bias"),
        net.variable((sequences, outputs)),
        net.variable((sequences, units)),
        *by_gate("norm"),
    ]


def plain_lstm(x, weights, activation="TANH", cell_clip=np.inf, proj_clip=np.inf):
    """Over x[sequences, steps, features]."""
    activate, y = _ACTIVATIONS[activation], []
    state = np.zeros((len(x), len(weights["output_bias"])))
    output = np.zeros((len(x), weights["output_recurrent_kernel"].shape[1]))

    def total(gate, step):
        z = x[:, step] @ weights[f"{gate}_kernel"].T + output @ weights[f"{gate}_recurrent_kernel"].T
        z = z + state * weights.get(f"{gate}_peephole", 0)
        if f"{gate}_norm" in weights:
            z = (z - z.mean(1, keepdims=True)) / np.sqrt(z.var(1, keepdims=True) + 1e-8) * weights[f"{gate}_norm"]
        return z + weights[f"{gate}_bias"]

    def opening(gate, step):
        return 1 / (1 + np.exp(-total(gate, step)))

    for step in range(x.shape[1]):
        kept = opening("forget", step)
        taken = opening("input", step) if "input_kernel" in weights else 1 - kept
        state = np.clip(kept * state + taken * activate(total("cell", step)), -cell_clip, cell_clip)
        output = opening("output", step) * activate(state)
        if "projection_kernel" in weights:
            projected = output @ weights["projection_kernel"].T + weights.get("projection_bias", 0)
            output = np.clip(projected, -proj_clip, proj_clip)
        y.append(output)
    return np.stack(y, axis=1)
