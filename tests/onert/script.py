"""Code written for onert, which the tests run with either import. As a program, it runs its jobs in the real one."""

import contextlib
import ctypes
import io
import json
import zlib
from pathlib import Path

import numpy as np

BATCH = 8


def data_of(model):
    with np.load(f"{model}.npz") as arrays:
        *inputs, expected = arrays.values()
    return inputs, [expected]


def compiled(train, model, optimizer, loss, reduction, operators):
    session = train.session(f"{model}.circle")
    update = getattr(train.optimizer, optimizer)(learning_rate=0.01)
    update.nums_trainable_ops = operators
    session.compile(update, getattr(train.losses, loss)(reduction), ["categorical_accuracy"], batch_size=BATCH)
    return session


def file_name(name, suffix):
    """onert's Python binding garbles a checkpoint's path if that is longer than 15 bytes."""
    return f"{zlib.crc32(name.encode()):08x}.{suffix}"


def _steps(session, loader):
    return [session.train_step(*batch)["loss"][0] for batch in loader]


def whole_run(train, model, *settings):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        session, loader = compiled(train, model, *settings), train.DataLoader(*data_of(model), BATCH)
        times = session.train(loader, epochs=3, validation_split=0.25)
    evaluated, output = session.eval_step(*next(iter(loader))), session.get_outputs_tensorinfo()[0]
    return {
        "printed": printed.getvalue(),
        "losses": evaluated["loss"] + _steps(session, loader),
        "exact": [
            sorted(times),
            sorted(evaluated),
            sorted(evaluated["metrics"]),
            output.dtype,
            output.rank,
            output.dims,
        ],
    }


def save(train, name, model, *settings):
    """Train, write a checkpoint and a model, and return the losses with which training carries on."""
    session, loader = compiled(train, model, *settings), train.DataLoader(*data_of(model), BATCH)
    _steps(session, loader)
    session.train_export_checkpoint(file_name(name, "ckpt"))
    session.train_export_circle(file_name(name, "circle"))
    return _steps(session, loader)


def resume(train, name, model, *settings):
    session = compiled(train, model, *settings)
    session.train_import_checkpoint(file_name(name, "ckpt"))
    return _steps(session, train.DataLoader(*data_of(model), BATCH))


def train_as_recorded(train, path, model):
    """Train a circle+ file with nothing but its own settings."""
    session, losses = train.session(path), []
    info = session.train_get_traininfo()
    session.train_set_traininfo(info)
    session.train_prepare()
    for (x,), (y,) in train.DataLoader(*data_of(model), info.batch_size):
        session.train_set_input(0, x)
        session.train_set_expected(0, y)
        session.train_set_output(0, np.zeros_like(y))
        session.session.train(update_weights=True)
        losses.append(session.train_get_loss(0))
    choices = (info.opt, info.loss_info.loss, info.loss_info.reduction_type, info.num_of_trainable_ops)
    settings = [round(info.learning_rate, 6), info.batch_size, *map(int, choices)]
    return {"settings": settings, "losses": losses}


def infer(train, path, model):
    import onert

    session = onert.infer.session(path)
    return [session.infer([x[None]])[0][0].tolist() for x in data_of(model)[0][0][:3]]


def write_circleplus(train, path, model, rate, batch, optimizer, loss, reduction, operators):
    """Train one step and export. onert's Python package lacks the call, so this goes through its C interface."""
    import onert

    library = ctypes.CDLL(str(Path(onert.__file__).parent / "native/libonert.so"))
    session, (inputs, expecteds) = ctypes.c_void_p(), data_of(model)
    info = np.array([np.float32(rate).view(np.int32), batch, loss, reduction, optimizer, operators], np.int32)
    assert library.nnfw_create_session(ctypes.byref(session)) == 0
    for name, *arguments in [
        ("load_model_from_file", f"{model}.circle".encode()),
        ("set_available_backends", b"train"),
        ("train_set_traininfo", info.ctypes),
        ("train_prepare",),
        ("train_set_input", 0, inputs[0].ctypes, None),
        ("train_set_expected", 0, expecteds[0].ctypes, None),
        ("train", True),
    ]:
        assert getattr(library, f"nnfw_{name}")(session, *arguments) == 0, name
    # This one function is exported under its C++ name.
    assert library["_Z28nnfw_train_export_circleplusP12nnfw_sessionPKc"](session, path.encode()) == 0
    assert library.nnfw_close_session(session) == 0


if __name__ == "__main__":
    from onert.experimental import train

    jobs = json.loads(Path("jobs.json").read_text())
    results = {key: globals()[function](train, *arguments) for key, (function, *arguments) in jobs.items()}
    Path("results.json").write_text(json.dumps(results))
