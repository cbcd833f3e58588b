"""Models from elsewhere, with their own preprocessing and class names."""

import json
import sys
from types import SimpleNamespace

import httpx
import onnx
import pytest
import pytorch_lightning as pl
import timm
import torch
import torchvision
import transformers
from onnx import helper, numpy_helper
from PIL import Image
from support import SHAPE, make_photos, own_photos, rows
from torch import nn

import cert_lightning as cl
from cert_lightning.data import CIFAR10, SamplePhotos
from cert_lightning.domains.media import jpeg
from cert_lightning.models import Network, loading
from cert_lightning.targets import ONNX, Checkpoint, Exported, Tag, TensorFormat

WEIGHTS = 0.3 * torch.randn(192, 10, generator=torch.Generator().manual_seed(0))
IMAGES = (torch.rand(3, *SHAPE, generator=torch.Generator().manual_seed(1)) * 255).round() / 255
PHOTOS = [example.source for example in SamplePhotos().test_examples]
TIMM_NAMES = [
    "resnet18.a1_in1k",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "inception_v3.tv_in1k",
    "tf_efficientnet_b0.in1k",
    "mobilevit_s.cvnets_in1k",
    "convnext_tiny.fb_in22k_ft_in1k_384",
    "dm_nfnet_f0.dm_in1k",
    "tf_efficientnetv2_m.in1k",
    "eva02_base_patch14_448.mim_in22k_ft_in1k",
    "vit_base_patch16_clip_384.openai_ft_in1k",
    *(name for name in timm.list_pretrained() if timm.get_pretrained_cfg(name).crop_mode == "border"),
    *[name for name in timm.list_pretrained() if (timm.get_pretrained_cfg(name).crop_pct or 0) > 1][:2],
][:16]


def linear(batch):
    return (batch.flatten(1) - 0.5) @ WEIGHTS


def outcomes(model, **options):
    records = cl.evaluate(model, IMAGES, **{"budget": 80} | options)
    return [(record.status, record.prediction, record.queries, pytest.approx(record.distance)) for record in records]


def same_input(model, expected_for, tolerance=1e-5):
    for path in PHOTOS:
        ours = model.normalise(model.domain.read(path)[None])[0]
        torch.testing.assert_close(ours, expected_for(Image.open(path).convert("RGB")), rtol=0, atol=tolerance)


def stand_in_for_timm(monkeypatch, name, **changes):
    config = timm.get_pretrained_cfg(name).to_dict() | changes
    body = nn.Flatten()
    body.pretrained_cfg, body.num_classes = config, config["num_classes"]
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: body)
    return timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=config))


@pytest.mark.parametrize("name", TIMM_NAMES)
def test_a_timm_model_gets_timms_own_input(monkeypatch, name):
    transform = stand_in_for_timm(monkeypatch, name)
    same_input(cl.load(f"timm/{name}"), transform)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_so_does_one_that_is_not_square(monkeypatch, mode):
    transform = stand_in_for_timm(monkeypatch, TIMM_NAMES[0], input_size=(3, 96, 160), crop_mode=mode)
    same_input(cl.load(f"timm/{TIMM_NAMES[0]}"), transform)


@pytest.mark.parametrize(("classes", "message"), [(0, "no classifier head"), (21_841, "labels are for 1000 classes")])
def test_a_model_of_other_classes_is_not_run_on_imagenets_labels(
    cli, tiny_data, tmp_path, monkeypatch, classes, message
):
    network = Network(cl.Architecture("timm/test_resnet", classes=classes, size=64))
    monkeypatch.setattr(loading, "_pretrained_timm", lambda name: network)
    flags = ["--config", "configs/attack/imagenet.yaml", "--data.root", tiny_data, "--run_dir", tmp_path]
    assert message in cli("attack", *flags, status=2)


def test_a_torchvision_model_has_its_weights_preprocessing_and_names(monkeypatch):
    weights, state = (
        torchvision.models.MobileNet_V3_Large_Weights.DEFAULT,
        torchvision.models.mobilenet_v3_large().state_dict(),
    )
    monkeypatch.setattr(type(weights), "get_state_dict", lambda *_, **__: state)
    model = cl.load("torchvision/mobilenet_v3_large")
    same_input(model, weights.transforms())
    assert model.class_names[281] == "tabby"
    with pytest.raises(cl.UsageError, match="has the weights IMAGENET1K_V1"):
        cl.load("torchvision/resnet18.v9")


def save_transformers(folder, processor, kind=transformers.ResNetForImageClassification):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label={0: "cat", 1: "dog"})
    kind(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    "processor",
    [
        transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875),
        transformers.ViTImageProcessor(size={"height": 24, "width": 40}),
        transformers.MobileViTImageProcessor(size={"shortest_edge": 40}, crop_size=32),
    ],
    ids=["cropped", "squashed", "blue first"],
)
def test_a_transformers_folder_gets_its_processors_input(tmp_path, processor):
    model = cl.load(save_transformers(tmp_path, processor))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)  # it may choose another backend
    same_input(model, lambda photo: processor(photo, return_tensors="pt")["pixel_values"][0])


def test_a_transformers_model_is_attacked_by_its_class_names_and_runs_no_code(cli, tmp_path):
    folder = save_transformers(tmp_path / "model", transformers.ViTImageProcessor(size={"height": 16, "width": 16}))
    make_photos(tmp_path / "photos", ["cat/0.png", "dog/1.png"])
    cli(*own_photos(tmp_path, 0, folder), "--model.budget", 30)
    assert [row["label"] for row in rows(tmp_path / "run")] == ["0", "1"]
    assert json.loads((tmp_path / "run" / "run.json").read_text())["classes"] == ["cat", "dog"]

    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(cl.UsageError, match="custom code"):
        cl.load(folder)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(cl.UsageError, match="not a trained classifier"):
        cl.load(save_transformers(tmp_path / "bare", transformers.ViTImageProcessor(), transformers.ResNetModel))


def test_microsofts_resnet_gets_its_own_input_and_knows_a_cat():
    try:
        model = cl.load("microsoft/resnet-50")
    except cl.UsageError as error:
        pytest.skip(f"needs the Hugging Face hub: {error}")
    processor = transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50")
    same_input(model, lambda photo: processor(photo, return_tensors="pt")["pixel_values"][0])
    assert "cat" in model.class_names[model(model.domain.read(PHOTOS[0])[None]).argmax()]


def test_a_missing_extra_a_refusing_hub_and_a_mistyped_path_are_named(monkeypatch):
    def refuse(name):
        response = httpx.Response(403, request=httpx.Request("GET", "http://127.0.0.1/"))
        raise OSError("check your connection") from httpx.HTTPStatusError(
            "", request=response.request, response=response
        )

    monkeypatch.setattr(loading, "_pretrained_timm", refuse)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setitem(sys.modules, "transformers", None)
    causes = {"timm/resnet18": "the hub answered 403", "m.onnx": "onnx extra", "owner/model": "transformers extra"}
    for name, cause in (causes | {"tests/absent": "is not a file", "absent/model.pt": "is not a file"}).items():
        with pytest.raises(cl.UsageError, match=cause):
            cl.load(name)


def save_onnx(path, batch, layout, dtype):
    """`linear`, as a file that takes its inputs in this form."""
    weights = WEIGHTS.view(*SHAPE, 10).permute(1, 2, 0, 3).reshape(192, 10) if layout == "nhwc" else WEIGHTS
    constants = {"weights": weights / (255 if dtype == "UINT8" else 1), "bias": -0.5 * WEIGHTS.sum(0)}
    nodes = [
        helper.make_node("Cast", ["image"], ["values"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Flatten", ["values"], ["flat"]),
        helper.make_node("Gemm", ["flat", "weights", "bias"], ["scores"]),
    ]
    shape = [batch, 8, 8, 3] if layout == "nhwc" else [batch, *SHAPE]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("image", getattr(onnx.TensorProto, dtype), shape)],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [batch, 10])],
        [numpy_helper.from_array(values.numpy(), name) for name, values in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


@pytest.mark.parametrize("batch", ["n", 1, 4])
@pytest.mark.parametrize(("layout", "dtype"), [("nchw", "FLOAT"), ("nhwc", "FLOAT"), ("nhwc", "UINT8")])
def test_an_onnx_file_states_how_it_is_fed(tmp_path, batch, layout, dtype):
    model = cl.load(save_onnx(tmp_path / "m.onnx", batch, layout, dtype))
    assert model.domain == cl.Images(8, channels=3)
    assert outcomes(model) == outcomes(linear)


def test_an_onnx_file_takes_settings_for_what_it_does_not_say(tmp_path):
    tensor = TensorFormat(mean=(0.1, 0.2, 0.3), std=(0.5,), bgr=True)
    expected = linear(((IMAGES - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 0.5).flip(1))
    torch.testing.assert_close(ONNX(save_onnx(tmp_path / "m.onnx", 2, "nhwc", "FLOAT"), tensor)(IMAGES), expected)
    (tmp_path / "m.onnx").write_text("<html>")
    with pytest.raises(cl.UsageError, match="not an ONNX model"):
        cl.load(tmp_path / "m.onnx")


@pytest.mark.filterwarnings("ignore")
def test_the_onnx_export_of_a_shipped_checkpoint_gives_its_labels(cli, real_data, tmp_path):
    network, path = cl.load("cifar10-resnet20"), tmp_path / "m.onnx"
    torch.onnx.export(
        network, (torch.rand(2, 3, 32, 32),), path, input_names=["x"], dynamic_axes={"x": {0: "n"}}, dynamo=False
    )
    images, _ = next(iter(CIFAR10(real_data, limit=128).test_dataloader()))
    assert cl.load(path)(images).argmax(1).equal(network(images).argmax(1))
    flags = ["--model.target", path, "--data.limit", 1, "--model.budget", 100, "--run_dir", tmp_path / "run"]
    cli("attack", "--config", "configs/attack/cifar10.yaml", *flags)
    assert "This is the model" in cli("verify", next(tmp_path.glob("run/certificates/*")), "--target", path, "-n", 300)


class Lit(pl.LightningModule):
    def __init__(self, classes):
        super().__init__()
        self.model = nn.Sequential(nn.Flatten(), nn.Linear(192, classes))

    def forward(self, images):
        return self.model(images)


def lit_like_linear():
    module = Lit(10)
    module.model[1].load_state_dict({"weight": WEIGHTS.T, "bias": torch.zeros(10)})
    return module


@pytest.mark.parametrize("dynamic", [True, False])
def test_an_exported_program_loads_only_when_it_is_named_as_one(tmp_path, dynamic):
    shapes = ({0: torch.export.Dim.AUTO},) if dynamic else None
    torch.export.save(
        torch.export.export(lit_like_linear().model, (IMAGES,), dynamic_shapes=shapes), tmp_path / "m.pt2"
    )
    assert outcomes(Exported(tmp_path / "m.pt2", mean=(0.5,))) == outcomes(linear)
    with pytest.raises(cl.UsageError, match="can run any code"):
        cl.load(tmp_path / "m.pt2")


def test_a_class_with_arguments_takes_its_checkpoint(cli, tmp_path):
    torch.save({"state_dict": lit_like_linear().state_dict(), "epoch": 3}, path := tmp_path / "last.ckpt")
    assert outcomes(Checkpoint("test_loading:Lit", path, {"classes": 10}, mean=(0.5,))) == outcomes(linear)
    assert "use cl.targets.Checkpoint" in cli(*own_photos(tmp_path, 1, "test_loading:Lit"), status=2)
    with pytest.raises(cl.UsageError, match="wrong shape"):
        Checkpoint("test_loading:Lit", path, {"classes": 3})


@pytest.mark.parametrize("prefix", ["", "_orig_mod.", "module._orig_mod.", "model.", "net._orig_mod."])
@pytest.mark.parametrize("key", [None, "state_dict", "model_state_dict", "net"])
def test_weights_load_from_the_usual_wrappers(tmp_path, key, prefix):
    network = cl.load("cifar10-noise-detector").body
    state = {prefix + name: value for name, value in network.state_dict().items()}
    torch.save({key: state, "epoch": 1} if key else state, tmp_path / "w.pt")
    assert cl.load(tmp_path / "w.pt", cl.Architecture("resnet8", 2)).body.linear.weight.equal(network.linear.weight)


@pytest.mark.parametrize(
    ("content", "cause"), [("<!DOCTYPE html>", "web page"), ("version https://git-lfs", "LFS"), ("x", "")]
)
def test_a_file_that_is_not_weights_gets_no_advice_to_load_it_unsafely(tmp_path, content, cause):
    (tmp_path / "w.pt").write_text(content)
    with pytest.raises(cl.UsageError, match=f"not a weights file.*{cause}") as refusal:
        cl.load(tmp_path / "w.pt", "resnet20")
    assert "weights_only" not in str(refusal.value)


def test_greyscale_and_oblong_inputs_run_from_the_command_line(cli, tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setitem(
        sys.modules, "user", SimpleNamespace(model=nn.Sequential(nn.Conv2d(1, 4, (4, 12)), nn.Flatten()))
    )
    command = [*own_photos(tmp_path, 1, "user:model"), "--data.size", "[4, 12]"]
    assert "data.channels=1" in cli(*command, status=2)
    cli(*command, "--data.channels", 1)
    assert cl.read_records(tmp_path / "run")[0].adversarial.shape == (1, 4, 12)


def test_a_full_size_photo_goes_to_a_pipeline_that_resizes_it_itself():
    def pipeline(batch):
        return linear(nn.functional.adaptive_avg_pool2d(batch[..., ::126, ::126], 8).repeat(1, 3, 1, 1))

    (record,) = cl.evaluate(
        pipeline,
        [Image.new("RGB", (4032, 3024), "grey")],
        attack=cl.attacks.SignHunter(0.1),
        budget=4,
        domain=cl.Images(channels=1),
    )
    assert record.adversarial.shape == (1, 3024, 4032)


def test_the_jpeg_defense_gives_what_pillow_reads_back(tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg(IMAGES[0].numpy(), 40))
    assert Image.open(tmp_path / "a.jpg").format == "JPEG"
    assert cl.defenses.JPEG(40).before(IMAGES, None)[0].equal(cl.Images().read(tmp_path / "a.jpg"))
    assert not cl.defenses.JPEG(40).before(IMAGES, None).equal(IMAGES)


@pytest.mark.parametrize(
    "target",
    [
        Tag(lambda batch: linear(batch)[:, 3].sigmoid(), threshold=0.7),
        Tag(linear, 3, threshold=0.7, logits=True),
        Tag(cl.targets.Function(lambda batch: linear(batch).sigmoid(), classes=list("abcdefghij")), "d", 0.7),
    ],
    ids=["sigmoid", "logits", "name"],
)
def test_a_sigmoid_or_one_tag_is_flipped_at_its_threshold(target):
    for record in cl.evaluate(target, IMAGES, budget=200):
        before, after = linear(torch.stack([record.clean, record.adversarial]))[:, 3].sigmoid() > 0.7
        assert before != after
        assert (record.prediction, record.certificate.target["tag"]) == (before, target.tag)


@pytest.mark.parametrize("attack", [cl.attacks.Certifiable(), cl.attacks.Square(0.2)], ids=["labels", "scores"])
def test_the_true_label_is_pushed_out_of_the_top_k(attack, tmp_path):
    labels = linear(IMAGES).topk(4).indices[[0, 1, 2], [0, 2, 3]]  # the first, the third and the fourth
    records = cl.evaluate(linear, IMAGES, labels, attack=attack, top_k=3, budget=300, run_dir=tmp_path)
    assert [record.status for record in records] == ["success", "success", "already_wrong"]
    for record in records[:2]:
        assert record.label not in linear(record.adversarial[None]).topk(3).indices
        if certificate := record.certificate:
            rate = (linear(certificate.sample(1000)).topk(3).indices != record.label).all(1).float().mean()
            checked = cl.verify(certificate, linear, seed=0)
            assert certificate.goal.top_k == 3
            assert checked.successes / 1000 == pytest.approx(float(rate), abs=0.07)
    two_shown = cl.targets.Function(lambda batch: linear(batch).topk(2), classes=list("abcdefghij"))
    assert not any(record.fooled for record in cl.evaluate(two_shown, IMAGES, attack=attack, top_k=3, budget=100))
    with pytest.raises(cl.UsageError, match="top_k needs the scores"):
        cl.evaluate(lambda batch: linear(batch).argmax(1), IMAGES, top_k=3)
