"""The image data sets. Chairs and Multi-PIE are tested on generated files in their publishers' layout."""

import re
import shutil
import tarfile
import zipfile
from io import BytesIO

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import depbench
from depbench import InputError
from depbench.downstream.data.catalog import data_folder
from depbench.downstream.data.collections import COLLECTIONS, decode, load_collection, read_images
from depbench.downstream.data.digits import ANGLES, load_mnist, mnist_rot, restroke, rotate
from depbench.downstream.data.own_images import load_own
from depbench.suites.registry import plan
from depbench.suites.selection import Request


def write(path, shade, size=(12, 10), mode="L"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, shade).save(path)


def parts(data):
    return data.train, data.validation, data.test


def shades(images):
    return set(images.pixels[:, 0, 0, 0].tolist())


@pytest.fixture
def empty_data(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPBENCH_DATA", str(tmp_path))
    return tmp_path


@pytest.fixture
def collections():
    if missing := [name for name in ("yaleb", "coil20") if not COLLECTIONS[name].source()]:
        pytest.skip(f"needs a copy of {missing[0]}: see `depbench data {missing[0]}`")


@given(st.floats(-180, 180), st.integers(5, 30), st.integers(5, 30))
def test_rotation_is_scipys_nearest_neighbour(angle, height, width):
    angle += 0.0123  # Off the round angles, where a source lies exactly between two pixels.
    image = np.random.default_rng(0).integers(256, size=(height, width), dtype=np.uint8)
    cos, sin, pivot = np.cos(np.radians(angle)), np.sin(np.radians(angle)), np.array([height, width]) / 2 + 0.5
    matrix = np.array([[cos, sin], [-sin, cos]])
    expected = ndimage.affine_transform(image, matrix, pivot - matrix @ pivot, order=0, mode="nearest")
    turned = rotate(torch.from_numpy(image).expand(2, 3, -1, -1), (0.0, angle), torch.tensor([1, 0]))
    assert (turned[0].numpy() == expected).all() and (turned[1].numpy() == image).all()


def test_a_positive_angle_turns_anticlockwise():
    right = torch.zeros(1, 1, 28, 28, dtype=torch.uint8)
    right[..., 14, 24] = 1
    assert rotate(right, (90.0,), torch.tensor([0]))[0, 0].nonzero().tolist() == [[5, 14]]


@pytest.mark.parametrize("kernel", [-2, 2, 3, 4])
def test_stroke_width_is_scipys_filter(r, kernel):
    image = r.integers(256, size=(9, 11), dtype=np.uint8)
    expected = (ndimage.maximum_filter if kernel > 0 else ndimage.minimum_filter)(image, abs(kernel), mode="nearest")
    assert (restroke(torch.from_numpy(image)[None, None], kernel)[0, 0].numpy() == expected).all()


def test_mnist_is_the_published_one_and_its_parts_do_not_overlap(real_data):
    known, test = load_mnist()
    assert known.y[:5].tolist() == [5, 0, 4, 1, 9] and test.y[:5].tolist() == [7, 2, 1, 0, 4]
    assert float(known.pixels.sum()) / known.pixels.numel() / 255 == pytest.approx(0.1307, abs=1e-4)
    data = mnist_rot(0)
    assert [len(part) for part in parts(data)] == [50_000, 10_000, 10_000]
    upright = data.validation.pixels[data.validation.s == ANGLES.index(0)]
    assert not {image.tobytes() for image in upright.numpy()} & {image.tobytes() for image in data.train.pixels.numpy()}
    assert torch.equal(data.test.pixels, rotate(test.pixels, ANGLES, data.test.s))
    assert data.shifted["angle_55"].s is None and len(data.shifted) == 6


@pytest.mark.parametrize(("name", "images", "classes", "levels"), [("yaleb", 2414, 38, 5), ("coil20", 1440, 20, 4)])
def test_the_stand_ins_load_whole(collections, name, images, classes, levels):
    data = load_collection(name)
    assert sum(map(len, parts(data))) == images and (data.classes, len(data.levels)) == (classes, levels)
    assert all(len(part.s.unique()) == levels and len(part.y.unique()) == classes for part in parts(data))


@pytest.mark.parametrize("name", ["yaleb", "coil20"])
def test_full_size_images_reduce_to_the_small_copy(collections, name):
    collection, folder = COLLECTIONS[name], data_folder() / name
    if not (sample := next(folder.glob("*fullsize_sample.zip"), None)):
        pytest.skip("needs a reduced copy beside a full-size sample")
    (large, names), (small, all_names) = (
        read_images(source, re.compile(collection.pattern), collection.size) for source in (sample, collection.source())
    )
    assert np.abs(large.astype(int) - small[[all_names.index(found) for found in names]]).max() <= 1


def chairs(folder):
    """An image's shade is its yaw's number."""
    for chair in ("1a2b", "9f8e"):
        for number in range(62):
            name = f"image_{number:03}_p0{20 + number // 31 * 10}_t{number % 31 * 360 // 31:03}_r096.png"
            write(folder / "rendered_chairs" / chair / "renders" / name, (number % 31,) * 3, mode="RGB")
    (folder / "rendered_chairs" / "all_chair_names.mat").write_bytes(b"not an image")


def test_chairs_holds_out_alternate_yaws_and_reads_the_same_from_a_tar(empty_data):
    chairs(empty_data / "chairs")
    data = load_collection("chairs")
    assert shades(data.train) == set(range(0, 31, 2)) and shades(data.test) == set(range(1, 31, 4))
    assert shades(data.validation) == set(range(3, 31, 4)) and data.train.pixels.shape[1:] == (1, 64, 64)
    assert shades(data.train.take(data.train.s == data.levels.index("front"))) == {0, 2, 28, 30}
    signature = COLLECTIONS["chairs"].signature()
    with tarfile.open(empty_data / "chairs" / "rendered_chairs.tar", "w") as tar:
        tar.add(empty_data / "chairs" / "rendered_chairs", "rendered_chairs")
    shutil.rmtree(empty_data / "chairs" / "rendered_chairs")
    assert (load_collection("chairs").checksum, COLLECTIONS["chairs"].signature()) == (data.checksum, signature)


def keys(**request):
    return {cell.key for cell in plan(Request("dsf", **request)).cells}


def test_chairs_runs_only_when_it_is_named(empty_data):
    chairs(empty_data / "chairs")
    assert {cell.task for cell in plan(Request("dsf", "cpu")).cells} == {"mnist-rot", "yaleb", "coil20"}
    assert {cell.task for cell in plan(Request("dsf", "cpu", tasks=["chairs"])).cells} == {"chairs"}


def test_an_edit_that_keeps_a_files_size_makes_new_records(empty_data):
    write(image := empty_data / "yaleb" / "yaleB01_P00A+000E+00.pgm", 7)
    before, size = keys(tasks=["yaleb"]), image.stat().st_size
    write(image, 8)
    assert image.stat().st_size == size and not before & keys(tasks=["yaleb"])


def test_yale_b_holds_out_light_directions_and_skips_stray_files(empty_data):
    directions = [(azimuth, elevation) for azimuth in (-110, -35, 0, 35, 110) for elevation in (-20, 0, 20, 45)]
    for person in ("yaleB01", "yaleB02"):
        folder = empty_data / "yaleb" / "CroppedYale" / person
        for shade, (azimuth, elevation) in enumerate(directions):
            write(folder / f"{person}_P00A{azimuth:+04}E{elevation:+03}.pgm", shade)
        for stray in ("_P00_Ambient.pgm", "_P00A+050E-40.pgm.bad", "_P00.info"):
            (folder / f"{person}{stray}").write_text("stray")
    seen = [shades(part) for part in parts(load_collection("yaleb"))]
    assert sum(map(len, seen)) == len(set.union(*seen)) == 20


def test_multi_pie_keeps_five_poses_and_four_lights(empty_data):
    for subject in ("001", "002"):
        for camera in ("13_0", "14_0", "05_1", "05_0", "04_1", "24_0"):
            for flash in (0, 1, 7, 13, 19):
                name = f"{subject}_01_01_{camera.replace('_', '')}_{flash:02}.png"
                write(empty_data / "multipie" / "data/session01/multiview" / subject / "01" / camera / name, flash)
    light, pose = load_collection("multipie-light"), load_collection("multipie-pose")
    assert sum(map(len, parts(light))) == 40 and (len(light.levels), len(pose.levels)) == (4, 5)
    assert shades(light.train.take(light.train.s == light.levels.index("frontal"))) == {7}
    assert torch.equal(light.test.pixels, pose.test.pixels)


def test_missing_yale_b_names_its_folder_and_no_dead_address(empty_data):
    with pytest.raises(InputError, match=r"CroppedYale\.zip") as caught:
        load_collection("yaleb")
    assert f"put it in {empty_data / 'yaleb'}" in str(caught.value) and "http" not in str(caught.value)


def test_a_missing_damaged_or_doubled_collection_is_named(empty_data):
    with pytest.raises(InputError, match=r"coil20 is missing.*coil-20-proc\.zip.*obj1__0\.png"):
        load_collection("coil20")
    for copy in ("a", "b"):
        write(empty_data / "coil20" / copy / "obj1__0.png", 0)
    with pytest.raises(InputError, match="one image twice"):
        load_collection("coil20")
    with zipfile.ZipFile(path := empty_data / "coil20" / "coil.zip", "w") as archive:
        archive.writestr("obj1__0.png", b"x" * 100)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"coil\.zip, which may be truncated"):
        load_collection("coil20")


@pytest.mark.parametrize(
    ("mode", "shade", "expected"), [("I;16", 32896, 128), ("RGBA", (9, 9, 9, 0), 255), ("1", 1, 255), ("L", 7, 7)]
)
def test_every_kind_of_pixel_keeps_its_brightness(mode, shade, expected):
    Image.new(mode, (5, 7), shade).save(file := BytesIO(), "PNG")
    assert (decode(file.getvalue(), "it", (3, 2), colour=True) == np.full((3, 3, 2), expected)).all()


@pytest.fixture
def own(tmp_path):
    rows = [(f"café {number}.png", ["NA", "007"][number % 2], ["=dim", "$lit$"][number // 30]) for number in range(60)]
    for number, row in enumerate(rows):
        write(tmp_path / row[0], number, (9 + number, 20))
    (tmp_path / "labels.csv").write_text("".join(f"{','.join(row)}\n" for row in [("file", "y", "s"), *rows]), "utf-8")
    return tmp_path


def test_own_images_keep_their_labels_as_text(own):
    data = load_own(own, own / "labels.csv")
    assert [len(part) for part in parts(data)] == [36, 12, 12] and data.levels == ["$lit$", "=dim"]
    for part in parts(data):
        number = part.pixels[:, 0, 0, 0].long()
        assert part.pixels.shape[1:] == (1, 32, 32)
        assert torch.equal(part.y, 1 - number % 2) and torch.equal(part.s, 1 - number // 30)
    write(own / "café 0.png", (255, 0, 0), mode="RGB")
    assert load_own(own, own / "labels.csv").train.pixels.shape[1] == 3


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: ("My labels\n\n" + text.replace("file,y,s", " File , Y , S ") + ",,\n").encode("utf-8-sig"),
        lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]).encode(),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_data(own, resave):
    (own / "other.csv").write_bytes(resave((own / "labels.csv").read_text("utf-8")))
    assert load_own(own, own / "other.csv").checksum == load_own(own, own / "labels.csv").checksum


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("file,y,s", "path,y,s", "needs a header with the columns file, y and s"),
        ("café 3.png", "gone.png", "line 5: there is no file 'gone.png'"),
        ("café 3.png", "./café 4.png", "lists .*café 4.png twice"),
        ("café 3.png", "labels.csv", "labels.csv is not a PNG"),
        ("3.png,007", "3.png,", "line 5: y is empty"),
        ("3.png,007", "3.png,0,07", "line 5: 4 cells under 3"),
        ("=dim", "$lit$", "only one value of s"),
        ("file,y,s", "file,y,s,split", "line 2: split is empty"),
    ],
)
def test_a_faulty_table_is_named_with_its_line(own, old, new, message):
    (own / "labels.csv").write_text((own / "labels.csv").read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(InputError, match=message):
        load_own(own, own / "labels.csv")


def test_records_of_own_images_follow_their_content_and_not_their_place(own, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    depbench.run("dsf", "smoke", images=own, estimators=["none"], out=out, jobs=1, quiet=True)
    cells = depbench.load(out)
    assert cells["status"].tolist() == ["ok"]
    assert not [path for path in out.rglob("*") if path.is_file() and str(own).encode() in path.read_bytes()]
    moved = shutil.copytree(own, tmp_path_factory.mktemp("elsewhere") / own.name)
    assert keys(images=moved) == keys(images=own)
    (moved / "labels.csv").write_text((own / "labels.csv").read_text("utf-8").replace("=dim", "=dark"), "utf-8")
    renamed = keys(images=moved)
    write(moved / "café 0.png", 200)
    assert not renamed & keys(images=own) and not renamed & keys(images=moved)


def test_a_split_column_is_followed(own):
    header, *lines = (own / "labels.csv").read_text("utf-8").splitlines()
    split = [f"{line},{['Train', 'val', 'test'][number % 3]}" for number, line in enumerate(lines)]
    (own / "labels.csv").write_text("\n".join([f"{header},split", *split]), "utf-8")
    found = [shades(part) for part in parts(load_own(own, own / "labels.csv"))]
    assert found == [set(range(start, 60, 3)) for start in range(3)]
