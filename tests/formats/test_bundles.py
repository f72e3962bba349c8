import contextlib
import zipfile

import numpy as np
import pytest

import ontrain
from ontrain.formats.bundles import MODEL
from tests.support import language

IDS = np.arange(12).reshape(2, 6)
BUNDLES = {".litertlm": language.litertlm, ".task": language.task}


@pytest.mark.parametrize("suffix", BUNDLES)
def test_a_bundle_is_written_back_whole_around_a_model_that_has_grown(suffix, tmp_path):
    (path := tmp_path / f"model{suffix}").write_bytes(BUNDLES[suffix](language.model_file(coded=True)))
    source = ontrain.load(path)
    trainer = ontrain.Trainer(source.for_sequences(6).with_lora(64, targets="all"), learning_rate=0.001)
    trainer.fit(IDS, IDS, epochs=3, verbose=False)
    trainer.export(path)
    trainer.export(tmp_path / "bare.tflite")
    old, new = (each.source.bundle.parts for each in (source, ontrain.load(path)))
    bare, whole = (tmp_path / "bare.tflite").read_bytes(), path.read_bytes()
    assert len(bare) > len(source.source.data) + 2**14
    assert [(each.name, bytes(each.data)) for each in new] == [
        (each.name, bare if each.kind == MODEL else bytes(each.data)) for each in old
    ]
    assert whole.index(bare) % (2**14 if suffix == ".litertlm" else 16) == 0
    assert suffix == ".litertlm" or zipfile.ZipFile(path).testzip() is None
    with pytest.raises(ontrain.OptionError, match="came in a"):
        trainer.export(tmp_path / f"other{next(each for each in BUNDLES if each != suffix)}")


@pytest.mark.parametrize("suffix", BUNDLES)
def test_a_damaged_bundle_loads_or_is_a_model_error(suffix):
    whole, rng = BUNDLES[suffix](language.model_file()), np.random.default_rng(0)
    for end in (9, 31, 60, 2**14 + 5, len(whole) - 30):
        with pytest.raises(ontrain.ModelError):
            ontrain.load(whole[:end])
    for place in (*range(240), *range(-240, 0)):
        damaged = bytearray(whole)
        damaged[place] ^= int(rng.integers(1, 256))
        with contextlib.suppress(ontrain.ModelError):
            assert ontrain.load(bytes(damaged)).source.bundle.suffix == suffix
