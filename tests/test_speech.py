"""Speaker verification: files, trials, the verifier, SpeechBrain's layout and the commands."""

import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
from sklearn.metrics import roc_curve
from support import ROOT, make_librispeech, rows, spectrum, voice

import cert_lightning as cl
from cert_lightning.data import LibriSpeech, Trials
from cert_lightning.models.calibration import calibrate_scores

QUIET = cl.attacks.Certifiable(noise=cl.noise.Gaussian(0.001))


def clip(*arguments, **settings):
    return torch.from_numpy(voice(*arguments, **settings))


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [("a.wav", 44_100, 2, "PCM_24"), ("é b.FLAC", 8000, 1, "PCM_16"), ("c.wav", 48_000, 1, "FLOAT")],
)
def test_other_rates_channels_and_depths_are_converted(tmp_path, name, rate, channels, subtype):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    soundfile.write(tmp_path / name, np.tile(tone(rate)[:, None], channels), rate, subtype)
    read = cl.Audio().read(tmp_path / name)
    assert (read.shape, read.dtype) == ((16_000,), torch.float32)
    assert read[100:-100].numpy() == pytest.approx(tone(16_000)[100:-100], abs=2e-3)
    for position, part in [(0, read[:4000]), (1, read[-4000:])]:
        torch.testing.assert_close(cl.Audio(seconds=0.25).read(tmp_path / name, position)[100:-100], part[100:-100])


def test_a_long_clip_is_refused_before_it_is_decoded(tmp_path):
    soundfile.write(tmp_path / "long.flac", np.zeros(8000 * 200), 8000)
    with pytest.raises(cl.UsageError, match="lasts 200 s, past the limit of 120 s"):
        cl.Audio().read(tmp_path / "long.flac")


def test_a_float_file_far_beyond_full_scale_is_refused_and_not_clipped(tmp_path):
    soundfile.write(tmp_path / "a.wav", voice(0) * 32768, 16_000, "FLOAT")
    with pytest.raises(cl.UsageError, match="full scale"):
        cl.Audio().read(tmp_path / "a.wav")


def test_the_equal_error_rate_agrees_with_scikit_learn():
    same = torch.arange(2000) < 500
    cosines = 0.15 * torch.randn(2000, generator=torch.Generator().manual_seed(0)) + 0.3 * same
    accepted, kept, thresholds = roc_curve(same, cosines, drop_intermediate=False)
    best = np.abs(accepted - (1 - kept)).argmin()
    calibration = calibrate_scores(cosines, same)
    assert calibration.equal_error_rate == pytest.approx(accepted[best], abs=0.002)
    assert calibration.threshold == pytest.approx(thresholds[best], abs=0.002)


def test_pairs_are_seeded_and_no_speaker_is_in_two_splits(tiny_data):
    def trials(**settings):
        return LibriSpeech(root=tiny_data, pairs="both", **settings).test_examples

    assert trials() == trials() != trials(seed=1)
    assert [trial for trial in trials() if trial.label] == LibriSpeech(root=tiny_data).test_examples
    for trial in trials():
        assert trial.source != trial.enrolment
        assert trial.label == (trial.source.parent == trial.enrolment.parent)
    data = LibriSpeech(root=tiny_data, test_share=0.3, validation=0.2, limit=4)
    loaders = data.train_dataloader(), data.val_dataloader()
    splits = [{example.source.parent for example in loader.dataset.examples} for loader in loaders]
    splits.append({path.parent for trial in data.test_examples for path in (trial.source, trial.enrolment)})
    assert sum(map(len, splits)) == len(set.union(*splits))
    attacked = {trial.source for trial in data.chosen()}
    assert not any(attacked & {trial.source, trial.enrolment} for trial in data.held_out())


def test_a_missing_subset_is_downloaded_and_a_broken_download_leaves_none(tmp_path, monkeypatch):
    def download(root, subset, download):
        assert not (root / "LibriSpeech" / subset).exists()  # torchaudio would take it for the whole
        (root / f"{subset}.tar.gz").touch()
        make_librispeech(root / "LibriSpeech" / subset, speakers=3)

    def broken(root, subset, download):
        (root / "LibriSpeech" / subset).mkdir(parents=True)
        raise OSError("no network")

    monkeypatch.setattr("torchaudio.datasets.LIBRISPEECH", broken)
    with pytest.raises(cl.UsageError, match=r"download failed.*no network"):
        LibriSpeech(root=tmp_path).chosen()
    monkeypatch.setattr("torchaudio.datasets.LIBRISPEECH", download)
    assert len(LibriSpeech(root=tmp_path).chosen()) == 9
    assert not list(tmp_path.rglob("*.tar.gz"))


@pytest.mark.parametrize(
    "text",
    [
        "1 b.wav a.wav\r\n0 c.wav a.wav\r\n",
        "\ufeffLabel;Path;Enrolment\r\nSame;a.wav;b.wav\r\ndifferent;a.wav;c.wav\r\n;;",
    ],
)
def test_a_trial_list_is_read_in_either_form(tmp_path, text):
    for name in "abc":
        (tmp_path / f"{name}.wav").touch()
    (tmp_path / "trials.csv").write_text(text)
    found = [
        (trial.id, trial.source.name, trial.enrolment.name, trial.label) for trial in Trials(root=tmp_path).chosen()
    ]
    assert found == [("a.wav as b.wav", "a.wav", "b.wav", 1), ("a.wav as c.wav", "a.wav", "c.wav", 0)]


def test_each_input_is_judged_against_its_own_enrolment_and_nothing_is_padded():
    seen = []

    def encoder(clips):
        seen.extend(len(row) for row in clips)
        return spectrum(clips)[:, None]  # SpeechBrain's shape

    clips, enrolments = [clip(0), clip(3, seconds=0.7), clip(5)], [clip(0, 1), clip(3, 1, seconds=0.3), clip(0, 1)]
    records = cl.evaluate(
        cl.Verifier(encoder, threshold=0.9), clips, [1, 1, 1], enrolments=enrolments, attack=QUIET, budget=300
    )
    assert [record.status for record in records] == ["success", "success", "already_wrong"]
    assert set(seen) == {8000, 11_200, 4800}
    assert len(seen) == sum(record.queries + record.overhead for record in records)
    for record, enrolment in zip(records[:2], enrolments, strict=False):
        assert torch.cosine_similarity(spectrum(record.adversarial[None]), spectrum(enrolment[None])) <= 0.9
        assert record.snr == pytest.approx(10 * np.log10(float(record.clean.square().sum()) / record.distance**2))
        verifiers = [cl.Verifier(encoder, own, threshold) for own, threshold in [(None, 0.9), (enrolment, 0.2)]]
        verdicts = [cl.verify(record.certificate, verifier, samples=300, seed=0) for verifier in verifiers]
        assert [verdict.verdict for verdict in verdicts] == ["confirmed", "refuted"]
        assert [verdict.same_target for verdict in verdicts] == [None, False]


@pytest.mark.parametrize("name", ["NES", "SignHunter", "SimBA", "HopSkipJump", "Boundary", "RayS", "SignOpt", "CGBA"])
def test_standard_attacks_and_random_defenses_work_on_speech(name):
    settings = {
        "NES": {"epsilon": 0.5, "step": 0.1},
        "SignHunter": {"epsilon": 0.2},
        "SimBA": {"epsilon": 30, "step": 1},
    }
    attack = getattr(cl.attacks, name)(**settings.get(name, {}))
    defenses = [cl.defenses.RandPre(0.001), cl.defenses.RandPost(0.01)]
    verifier = cl.Verifier(spectrum, clip(0, 1, seconds=0.25), 0.97)
    (record,) = cl.evaluate(verifier, [clip(0, seconds=0.25)], [1], attack=attack, defenses=defenses, budget=400)
    assert record.trace, record.message


@pytest.mark.parametrize("name", ["Square", "Bandit", "Parsimonious", "GeoDA", "QEBA", "SurFree"])
def test_attacks_that_need_images_refuse_speech(name):
    with pytest.raises(cl.UsageError, match=f"{name} works on images only"):
        cl.evaluate(cl.Verifier(spectrum, clip(0), 0.5), [clip(0, 1)], attack=getattr(cl.attacks, name)())


def test_a_bad_clip_is_that_inputs_error_alone(cli, tmp_path):
    clips = {
        "silent": np.zeros(8000),
        "empty": np.zeros(0),
        "short": voice(0)[:300],
        "good": voice(0),
        "me": voice(0, 1),
    }
    for name, values in clips.items():
        soundfile.write(tmp_path / f"{name}.wav", values, 16_000)
    (tmp_path / "text.wav").write_text("not audio")
    pairs = [("good", "silent"), ("good", "me"), *((name, "me") for name in ("silent", "empty", "short", "text"))]
    (tmp_path / "trials.csv").write_text("".join(f"1 {enrolment}.wav {path}.wav\n" for path, enrolment in pairs))
    command = ["attack", "--model.target", "support:spectrum", "--data", "Trials", "--data.root", tmp_path]
    assert "give model.threshold" in cli(*command, "--run_dir", tmp_path / "run", status=2)
    cli(*command, "--model.threshold", 0.9, "--model.budget", 200, "--run_dir", tmp_path / "run", status=3)
    causes = ["the enrolment clip is silent", "", "the clip is silent", "is empty", "too short", "cannot read text.wav"]
    for row, cause in zip(rows(tmp_path / "run"), causes, strict=True):
        assert cause in row["message"]
        assert row["status"] == ("error" if cause else "success")


def test_an_impostor_is_accepted_and_the_wav_files_carry_the_guarantee(cli, tiny_data, tmp_path):
    data = ["--data", "LibriSpeech", "--data.root", tiny_data, "--data.pairs", "different", "--data.limit", 1]
    run, attack = tmp_path / "run", ["--model.attack.p", 0.7, "--model.attack.noise.sigma", 0.002]
    printed = cli("attack", "--model.target", "support:spectrum", *attack, *data, "--run_dir", run)
    assert "held-out pairs" in printed
    (record,) = cl.read_records(run)
    assert (record.status, record.label, record.adversarial_label) == ("success", 0, 1)
    (path,) = (run / "certificates").iterdir()
    assert not cli("verify", path, "--target", "support:spectrum", "-n", 300).startswith("refuted")
    assert "NOT the model" in cli("verify", path, "--target", "support:spectrum", "--threshold", 0.99999, status=1)

    cli("sample", path, "-n", 40, "--out", tmp_path / "out")
    files = sorted((tmp_path / "out").iterdir())
    assert soundfile.info(files[0]).subtype == "PCM_16"
    samples = torch.stack([cl.Audio().read(file) for file in files])
    assert torch.equal(samples, record.certificate.sample(40))
    threshold = json.loads((run / "run.json").read_text())["calibration"]["threshold"]
    assert cl.Verifier(spectrum, record.certificate.enrolment, threshold)(samples).argmax(1).sum() >= 24
    assert (run / "report.html").read_text().count("<audio") == 3


@pytest.mark.parametrize("kind", ["ecapa", "xvector"])
def test_a_speechbrain_folder_gives_its_embeddings_and_its_yaml_is_not_run(tmp_path, kind):
    cl.load("librispeech-ecapa-small")  # imports SpeechBrain the safe way
    from speechbrain.lobes.features import Fbank
    from speechbrain.lobes.models import ECAPA_TDNN, Xvector
    from speechbrain.processing.features import InputNormalization

    published = {
        "ecapa": lambda: ECAPA_TDNN.ECAPA_TDNN(
            80, channels=[1024] * 4 + [3072], attention_channels=128, lin_neurons=192
        ),
        "xvector": lambda: Xvector.Xvector(in_channels=24),
    }[kind]().eval()
    torch.save(published.state_dict(), tmp_path / "embedding_model.ckpt")
    (tmp_path / "hyperparams.yaml").write_text(f"a: !apply:os.mkdir [{tmp_path / 'ran'}]")
    clips, lengths = torch.stack([clip(0), clip(4)]), torch.ones(2)
    features = InputNormalization(norm_type="sentence", std_norm=False)(
        Fbank(n_mels=80 if kind == "ecapa" else 24)(clips), lengths
    )
    torch.testing.assert_close(cl.load(tmp_path)(clips), published(features, lengths)[:, 0], atol=1e-3, rtol=1e-3)
    assert not (tmp_path / "ran").exists()


def test_speechbrain_leaves_tf32_off_and_no_module_that_raises_when_inspected():
    check = "import torch, cert_lightning as cl; cl.load('librispeech-xvector-small')"
    check += "; import sys; [hasattr(module, 'x') for module in list(sys.modules.values())]"
    check += "; print(torch.get_float32_matmul_precision())"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "highest"


@pytest.mark.parametrize("name", ["librispeech-ecapa-small", "librispeech-xvector-small"])
def test_a_shipped_encoder_knows_unheard_speakers_and_its_rows_are_independent(real_data, name):
    encoder, data = cl.load(name), LibriSpeech(root=real_data, subset="test-clean", test_share=0.25)
    clips = [data.domain.read(trial.source) for trial in data.chosen()]
    calibration = cl.calibrate(encoder, clips, [trial.source.parent.parent for trial in data.chosen()])
    assert calibration.equal_error_rate < 0.2
    assert encoder.calibration.threshold == pytest.approx(calibration.threshold, abs=0.15)
    batch = torch.stack([clips[0][:32_000], clips[20][:32_000] / 50])
    torch.testing.assert_close(encoder(batch)[1:], encoder(batch[1:]), atol=1e-3, rtol=1e-3)


def test_the_third_party_encoder_is_attacked_as_a_model_of_ones_own(cli, real_data, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    target = ["--model.target", "examples.voice_encoder:VoiceEncoder", "--model.threshold", 0.6, "--model.budget", 200]
    data = ["--data.limit", 1, "--data.seconds", 1.6, "--run_dir", tmp_path]
    cli("attack", "--config", "configs/attack/librispeech-small.yaml", *target, *data)
    verdict = cli("verify", next(tmp_path.glob("certificates/*")), "--config", tmp_path / "config.yaml", "-n", 200)
    assert verdict.startswith("confirmed")
    assert "This is the model" in verdict
