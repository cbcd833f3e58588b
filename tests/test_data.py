"""Reading images and labels as people save them."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import make_photos, png, random_pixels
from torchvision import transforms

import cert_lightning as cl
from cert_lightning.core.files import safe_name
from cert_lightning.data import CIFAR10, CIFAR100, ImageFolder, ImageNet, SamplePhotos
from cert_lightning.data.batches import random_shift
from cert_lightning.data.tables import read_table


def labels_of(data):
    return {example.id: example.label for example in data.chosen()}


@pytest.mark.parametrize("size", [(90, 70), (70, 91), (33, 200)])
def test_resizing_and_cropping_agree_with_torchvision(size):
    image = Image.fromarray(random_pixels(0, *size))
    resize = transforms.Resize(int(32 / 0.95), transforms.InterpolationMode.BICUBIC)
    expected = transforms.Compose([resize, transforms.CenterCrop(32), transforms.ToTensor()])(image)
    assert torch.equal(cl.Images(32, 0.95, "bicubic").read(image), expected)


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK", "I;16", "rotated"])
def test_ordinary_files_give_the_same_pixels(mode, tmp_path):
    grey = random_pixels(0, 6, 9)[..., 0]
    path, image, exif = tmp_path / "photo.tiff", Image.fromarray(grey), Image.Exif()
    if mode == "I;16":
        image = Image.fromarray(grey.astype(np.uint16) * 257)
    elif mode == "rotated":
        path, image, exif[0x0112] = tmp_path / "photo.png", image.rotate(90, expand=True), 6
    else:
        image = image.convert(mode)
    image.save(path, exif=exif)
    assert torch.equal(cl.Images().read(path), torch.from_numpy(grey).expand(3, -1, -1) / 255)


RAMP = np.linspace(0, 1, 256).reshape(16, 16)
INK = np.dstack([np.zeros((16, 16, 3)), 255 - 255 * RAMP]).round().astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("float.tif", RAMP.astype(np.float32)),
        ("deep.png", (RAMP * 65535).round().astype(np.uint16)),
        ("deep.pgm", b"P5 16 16 65535 " + (RAMP * 65535).round().astype(">u2").tobytes()),
        ("ten-bits.pgm", b"P5 16 16 1020 " + (RAMP * 1020).round().astype(">u2").tobytes()),
        ("deep.ppm", b"P6 16 16 65535 " + (RAMP * 65535).round().astype(">u2").repeat(3).tobytes()),
        ("ink.png", INK),
        ("ink.tga", INK[..., 2:]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_deep_and_transparent_files_are_read_as_a_viewer_shows_them(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content) if isinstance(content, bytes) else Image.fromarray(content).save(path)
    (example,) = ImageFolder(root=tmp_path).chosen()
    assert np.allclose(cl.Images().read(example.source), RAMP, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("signed.tif", (RAMP * 30000).astype(np.int32), "no agreed white"),
        ("float.tif", (RAMP * 255).astype(np.float32), r"span \[0, 255\]"),
        ("nan.tif", np.full((2, 2), np.nan, np.float32), "nan"),
        ("dark.png", (RAMP * 255).astype(np.uint16), "all but black"),
        ("white-ink.png", 255 - INK, "blank on white"),
    ],
)
def test_a_file_that_would_come_out_blank_is_refused_by_name(tmp_path, name, values, cause):
    Image.fromarray(values).save(tmp_path / name)
    with pytest.raises(cl.UsageError, match=f"{name}: .*{cause}"):
        cl.Images().read(tmp_path / name)


def test_a_huge_or_broken_image_is_refused(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    with pytest.raises(cl.UsageError, match="past the limit"):
        cl.Images(32).read(tmp_path / "huge.png")
    with pytest.raises(cl.UsageError, match="cannot read the image"):
        cl.Images().read(png(random_pixels(0))[:200])


def test_the_seeded_sample_grows_with_the_limit(tiny_data):
    few, more, other = (
        labels_of(CIFAR10(tiny_data, limit=limit, seed=seed)) for limit, seed in [(4, 0), (8, 0), (4, 1)]
    )
    assert few.keys() < more.keys()
    assert few != other
    assert labels_of(CIFAR100(tiny_data, ids=[11, 2])) == {"11": 11, "2": 2}


@pytest.mark.parametrize(("ids", "message"), [([99], "no input has the id '99'"), ([1, 1], "2 times"), ([], "empty")])
def test_bad_ids_are_named(tiny_data, ids, message):
    with pytest.raises(cl.UsageError, match=message):
        CIFAR10(tiny_data, ids=ids).chosen()


def test_validation_images_come_from_the_training_split_and_are_not_trained_on(tiny_data):
    data = CIFAR10(tiny_data, validation=0.25)
    train, held_out, test = (
        {image.numpy().tobytes() for image in loader.dataset.pixels}
        for loader in (data.train_dataloader(), data.val_dataloader(), data.test_dataloader())
    )
    assert (len(train), len(held_out), len(train | held_out | test)) == (9, 3, 24)


def test_torchvisions_cifar_files_load(tmp_path):
    class Unchecked(CIFAR10):
        class archive(CIFAR10.archive):  # noqa: N801
            train_list = test_list = (("test_batch", None),)
            meta = CIFAR10.archive.meta | {"md5": None}

    pixels = np.stack([random_pixels(seed).transpose(2, 0, 1) for seed in range(2)])
    folder = tmp_path / "cifar-10-batches-py"
    folder.mkdir()
    (folder / "test_batch").write_bytes(pickle.dumps({"data": pixels.reshape(2, -1), "labels": [7, 3]}))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))
    second = Unchecked(tmp_path).chosen()[1]
    assert second.label == 3
    assert torch.equal(cl.Images().read(second.source), torch.from_numpy(pixels[1]) / 255)


def test_imagenet_labels_are_right_when_classes_are_missing(tiny_data, real_data):
    assert set(labels_of(ImageNet(tiny_data)).values()) == {1, 281, 999}
    published = dict(read_table(real_data / "imagenet" / "labels.csv", ["path", "label"]))
    assert sorted(labels_of(ImageNet(real_data)).values()) == sorted(map(int, published.values()))


def test_the_sample_photos_need_no_download():
    assert [cl.Images(16).read(example.source).shape for example in SamplePhotos().chosen()] == [(3, 16, 16)] * 4


def test_class_folders_need_an_order_unless_they_are_numbers(tmp_path):
    make_photos(tmp_path / "named", ["dog/é b.PNG", "cat/a.png", "cat/.hidden.png", ".trash/c.png"])
    (tmp_path / "named" / "cat" / "notes.txt").touch()
    assert labels_of(ImageFolder(root=tmp_path / "named", classes=["dog", "bird", "cat"])) == {
        "cat/a.png": 2,
        "dog/é b.PNG": 0,
    }
    assert set(labels_of(ImageFolder(root=tmp_path / "named", unlabelled=True)).values()) == {None}
    with pytest.raises(cl.UsageError, match=r"label 'cat'\? List all class names"):
        ImageFolder(root=tmp_path / "named").chosen()
    assert labels_of(ImageFolder(root=make_photos(tmp_path / "numbered", ["10/a.png", "2/b.png"]))) == {
        "10/a.png": 10,
        "2/b.png": 2,
    }


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nsub/a.png,3\n",
        "\ufeffPath;Label\r\nsub\\a.png;3\r\n;\r\n",
        'My labels\n\nnote\tlabel\tpath\n"x"\t3.0\t sub/a.png\n',
    ],
)
def test_a_label_file_as_spreadsheets_save_it(tmp_path, text):
    make_photos(tmp_path, ["sub/a.png", "unlisted.png"])
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert labels_of(ImageFolder(root=tmp_path)) == {"sub/a.png": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,3\n", "header row"),
        ("path,label\nb.png,3\n", "lists b.png, which is not in"),
        ("path,label\na.png,3\na.png,4\n", "two labels"),
        ('path,label,note\na.png,3,\na.png,3,"odd\nb.png,4,\n', "quote that does not end its cell, in line 3"),
        ('path,label,note\na.png,3,"odd\nb.png,4,"even"\n', "in line 2"),
        ("path,label,Label\na.png,3,4\n", "two columns named label"),
        ("path,label\na.png\n", "without a path or a label"),
    ],
)
def test_a_bad_label_file_is_named(tmp_path, text, message):
    (make_photos(tmp_path, ["a.png"]) / "labels.csv").write_text(text)
    with pytest.raises(cl.UsageError, match=message):
        ImageFolder(root=tmp_path).chosen()


def test_random_shifts_cover_every_offset_and_keep_the_channels_together():
    torch.manual_seed(0)
    images = torch.zeros(500, 2, 5, 5)
    images[:, :, 2, 2] = 1
    shifted = random_shift(images, 2)
    assert (shifted.sum((2, 3)) == 1).all()
    assert torch.equal(shifted[:, 0], shifted[:, 1])
    assert shifted.sum(0).all()


@given(st.text(), st.text())
def test_any_id_gets_a_file_name_of_its_own(first, second):
    name = safe_name(first)
    assert not set(name) & set("/\\<>:")
    assert not name.startswith(".")
    assert (name == safe_name(second)) == (first == second)


def parts(data):
    train, validation = data.training_split
    return [{example.id for example in part} for part in (train, validation, data.chosen())]


def test_a_folder_is_split_by_class_and_new_files_hardly_change_that(tmp_path):
    make_photos(tmp_path, [f"{label}/{index}.png" for label, count in enumerate([50, 10]) for index in range(count)], 1)
    first, reseeded = (parts(ImageFolder(tmp_path, validation=0.1, split="held-out", seed=seed)) for seed in (0, 1))
    assert first == reseeded
    assert [[sum(name[0] == label for name in part) for label in "01"] for part in first] == [[36, 7], [4, 1], [10, 2]]
    assert len(set().union(*first)) == 60
    make_photos(tmp_path, ["0/a.png"], 1)
    assert len(parts(ImageFolder(tmp_path, split="held-out"))[2] - first[2]) <= 1


@pytest.mark.parametrize(
    ("folders", "expected"),
    [("train val test", "train val test"), ("Train valid", "Train Train valid"), ("train test", "train train test")],
)
def test_a_folders_own_splits_are_kept(tmp_path, folders, expected):
    make_photos(
        tmp_path, [f"{top}/{label}/{name}.png" for top in folders.split() for label in "01" for name in "ab"], 1
    )
    assert [{name.split("/")[0] for name in part} for part in parts(ImageFolder(tmp_path))] == [
        {top} for top in expected.split()
    ]


def test_a_label_file_may_give_the_splits_and_train_may_be_a_class(tmp_path):
    make_photos(tmp_path, ["train/a.png", "bus/b.png", "bus/c.png"], 1)
    assert ImageFolder(tmp_path).own_classes() == ["bus", "train"]
    (tmp_path / "labels.csv").write_text("path,label,split\ntrain/a.png,0,test\nbus/b.png,1,Val\n./bus/c.png,1,train")
    assert parts(ImageFolder(tmp_path)) == [{"bus/c.png"}, {"bus/b.png"}, {"train/a.png"}]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.png", "b.HEIC", "c.heic", "d.eps"], r"3 left out.*\(2 .heic, 1 .eps\), such as b.HEIC"),
        (["train/a.png", "test/b.png", "old/c.png"], "1 left out, since they are in no split's folder"),
        (["a.png", "b.png", "labels.csv"], "1 left out, since labels.csv does not list them"),
    ],
)
def test_files_that_are_left_out_are_counted(tmp_path, names, message):
    for table in make_photos(tmp_path, names, 1).glob("*.csv"):
        table.write_text("path,label\na.png,0")
    with pytest.warns(UserWarning, match=message):
        assert len(ImageFolder(tmp_path).chosen()) == 1


def test_a_linked_folder_is_read_and_a_link_back_up_is_not(tmp_path):
    root = make_photos(tmp_path / "photos", ["0/a.png"], 1)
    (root / "1").symlink_to(make_photos(tmp_path / "elsewhere", ["b.png"], 1))
    (root / "0" / "all").symlink_to(root)
    assert labels_of(ImageFolder(root)) == {"0/a.png": 0, "1/b.png": 1}


def test_labels_are_never_matched_to_the_wrong_output(tmp_path):
    with pytest.raises(cl.UsageError, match="lists 'cat' 2 times"):
        ImageFolder(tmp_path, classes=["cat", "dog", "cat"])
    data = ImageFolder(make_photos(tmp_path, ["0/a.png", "1/b.png"], 1))
    data.name_classes(["1", "2", "3"])
    with pytest.raises(cl.UsageError, match="the label '0'"):
        data.chosen()


@pytest.mark.parametrize("labels", [("cat", "Cat"), ("cat", "cat."), ("1", "01")])
def test_two_spellings_of_a_label_do_not_become_two_classes(tmp_path, labels):
    (make_photos(tmp_path, ["a.png", "b.png"], 1) / "labels.csv").write_text(
        "path,label\na.png,{}\nb.png,{}".format(*labels)
    )
    with pytest.raises(cl.UsageError, match="one class"):
        ImageFolder(tmp_path).own_classes()
    assert ImageFolder(tmp_path, classes=list(labels)).own_classes() == list(labels)
