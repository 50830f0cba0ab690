"""HDF5, NetCDF, NumPy and images, and what holds for every format."""

import math
import pickle
import shutil
import subprocess
from fractions import Fraction

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from simweb_formats import arrays, errors
from simweb_formats.comparers import meter
from simweb_formats.tolerances import Allowance
from tests.formats.writers import FORMATS, hdf5, netcdf, npy, npz

U = np.arange(1.0, 25.0).reshape(6, 4)
BINARY = [name for name in FORMATS if not name.endswith((".csv", ".dat", ".txt", ".json"))]


def changed(values, index, value):
    copy = values.copy()
    copy[index] = value
    return copy


@pytest.mark.parametrize("name", FORMATS)
def test_fields_agree_within_the_tolerance_and_not_beyond_it(compare, name):
    old, new = FORMATS[name](U), FORMATS[name](U * (1 + 2e-8))
    assert compare(name, old, new, rtol=1e-7).status == "within_tolerance"
    found = compare(name, old, new, rtol=1e-8)
    assert (found.status, found.basis) == ("different", "compared")
    assert sum(field.moved for field in found.fields) == U.size


SPECIAL = [0.0, 1.0, math.nan, math.inf, -math.inf, 1.7e308, -1.7e308, 5e-324]
VALUES = st.one_of(st.sampled_from(SPECIAL), st.floats(-1e30, 1e30))


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    where=st.tuples(st.integers(0, 5), st.integers(0, 3)),
    old=VALUES,
    new=VALUES,
    elsewhere=VALUES,
    rtol=st.sampled_from([0, 1e-9, 0.1]),
    atol=st.sampled_from([0, 1e-3]),
)
def test_a_value_beyond_the_tolerance_is_never_missed(
    compare, monkeypatch, name, where, old, new, elsewhere, rtol, atol
):
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 7)
    monkeypatch.setattr(meter, "_PIECE", 3)
    base = changed(U, (2, 1), elsewhere)
    sides = [FORMATS[name](changed(base, where, value)) for value in (old, new)]
    if math.isfinite(old) and math.isfinite(new):
        is_beyond = abs(Fraction(new) - Fraction(old)) > Fraction(atol) + Fraction(rtol) * abs(Fraction(old))
    else:
        is_beyond = repr(old) != repr(new)
    found = compare(name, *sides, rtol=rtol, atol=atol)
    assert found.basis == "compared"
    assert (found.status == "different") == is_beyond
    assert sum(field.moved for field in found.fields) == is_beyond


def test_a_field_says_how_far_it_moved_and_where(compare):
    new = changed(changed(U, (0, 0), 1.5), (5, 2), 25)
    found = compare("f.h5", hdf5({"g/u": U, "t": [1, 2]}), hdf5({"g/u": new, "t": [1, 2]}))
    u, t = found.fields
    assert found.detail == "g/u moved, by up to 2 at [5, 2]"
    assert (u.moved, u.count, u.absolute, u.relative) == (2, 24, 2, 0.5)
    assert (u.index, u.values, u.relative_place) == ([5, 2], ["23", "25"], "[0, 0]")
    assert u.l2 == pytest.approx(np.linalg.norm(new - U) / np.linalg.norm(U))
    assert t.status == "identical"


def test_the_place_is_of_a_value_beyond_the_tolerance(compare):
    found = compare("f.npy", npy([1e6, 1.0]), npy([1e6 + 10, 2.0]), rtol=1e-3)
    assert found.detail.startswith("array moved, by up to 1 at [1];")
    assert found.fields[0].absolute == 10


def test_changes_of_shape_type_and_names_are_named(compare):
    old = hdf5({"a": U, "b": U, "gone": U, "word": [1]})
    new = hdf5({"a": U.T, "b": U.astype("f4"), "come": U, "word": [b"1"]})
    assert compare("f.h5", old, new).detail.split("; ") == [
        "a: shape 6 × 4 → 4 × 6",
        "word: type int64 → text",
        "b: type float64 → float32",
        "come added",
        "gone removed",
    ]


def test_large_integers_and_complex_numbers_keep_their_differences(compare):
    assert compare("f.npy", npy([2**62]), npy([2**62 + 1])).fields[0].absolute == 1
    assert compare("f.npy", npy(np.uint8([1])), npy(np.uint8([0]))).fields[0].absolute == 1
    assert compare("f.npy", npy([1 + 1j]), npy([1 - 1j])).fields[0].absolute == 2


def test_each_field_has_its_own_tolerance(compare):
    old, new = hdf5({"u": U, "time": [1.0], "p": U}), hdf5({"u": U * 1.01, "time": [9.0], "p": U})
    found = compare("f.h5", old, new, rules=[("*", None), ("[up]", Allowance(0.1))])
    assert (found.status, found.ignored) == ("within_tolerance", ["time"])
    assert "time ignored" in found.detail


def test_compression_and_a_formats_own_times_are_no_difference(compare):
    packed = hdf5({"u": U.astype(">f8")}, compression="gzip", shuffle=True, track_times=True)
    stamped = [netcdf({"u": U}, attributes={"history": day}, zlib=day == "Mon") for day in ("Mon", "Tue")]
    for name, old, new in [
        ("f.h5", hdf5({"u": U}), packed),
        ("f.nc", *stamped),
        ("f.nc", netcdf({"u": U}), netcdf({"u": U}, "NETCDF3_CLASSIC")),
        ("f.npz", npz({"u": U}), npz({"u": U}, np.savez_compressed)),
    ]:
        found = compare(name, old, new)
        assert (found.status, found.detail) == ("within_tolerance", "the same values, written differently")


def test_attributes_records_and_texts_are_compared(compare):
    def file(mass, label, ragged, unit):
        def write(path):
            with h5py.File(path, "w") as file:
                file["atoms"] = np.array([(1, [0, mass])], [("id", "i4"), ("mass", "f8", 2)])
                file["label"] = label
                file.create_dataset("rows", (1,), h5py.vlen_dtype(float))[0] = ragged
                file["atoms"].attrs["unit"] = unit
                file["itself"] = file["/"]
                file.attrs["target"] = file["label"].ref

        return write

    found = compare("f.h5", file(1, "a", [1, 2], "kg"), file(2, "b", [1, 3], "g"))
    assert {field.name for field in found.fields if field.moved} == {
        "atoms.mass",
        "label",
        "rows",
        "atoms:unit",
    }
    assert all(field.checked for field in found.fields)


def test_netcdf_is_unpacked_and_its_gaps_are_no_numbers(compare):
    def file(values, scale):
        def write(path):
            with netCDF4.Dataset(path, "w") as file:
                file.createDimension("lat", 3)
                variable = file.createVariable("t", "i2", ("lat",), fill_value=-999)
                variable.scale_factor = scale
                variable[:] = np.ma.masked_equal(values, 0)

        return write

    assert compare("f.nc", file([1, 0, 3], 0.5), file([1, 0, 3], 0.25)).status == "within_tolerance"
    found = compare("f.nc", file([3, 0, 4], 0.5), file([3, 0, 5], 0.5))
    assert (found.detail, found.fields[0].l2) == ("t moved, by up to 1 at lat 2", 0.2)
    assert compare("f.nc", file([1, 0, 3], 1.0), file([1, 2, 3], 1.0), rtol=9).status == "different"


@pytest.mark.filterwarnings("ignore:WARNING")
def test_a_variable_that_the_netcdf_library_would_skip_is_compared(compare):
    old, new = (hdf5({"u": U, "raw": np.array([np.void(content)])}) for content in (b"ab", b"ac"))
    assert compare("f.nc", old, new).detail.startswith("raw moved")


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("kept", [0, 6, 0.5, -30])
def test_a_cut_file_gets_a_message(compare, name, kept):
    def cut(path):
        FORMATS[name](U)(path)
        content = path.read_bytes().rstrip(b"\0")  # NetCDF pads a small file
        path.write_bytes(content[: int(kept * len(content)) if kept == 0.5 else kept])

    found = compare(name, FORMATS[name](U), cut, rtol=1e9)
    assert (found.status, found.basis) == ("different", "unreadable")
    assert "the other run's file can't be read" in found.detail and "only by hash" in found.detail


def test_a_damaged_chunk_is_named_and_the_other_fields_are_still_compared(compare):
    sound = hdf5({"u": U, "v": U}, compression="gzip")

    def damaged(path):
        sound(path)
        with h5py.File(path) as file:
            start = file["u"].id.get_chunk_info(0).byte_offset
        with path.open("r+b") as file:
            file.seek(start + 4)
            file.write(b"\xff" * 8)

    found = compare("f.h5", sound, damaged)
    assert (found.status, found.basis) == ("different", "unreadable")
    assert "u can't be checked: it is cut or damaged" in found.detail
    assert [field.status for field in found.fields if field.checked] == ["identical"]


@pytest.mark.parametrize("name", ["f.h5", "f.nc"])
@pytest.mark.parametrize("way", ["link", "storage", "view"])
def test_data_in_another_file_is_never_opened(compare, tmp_path, name, way):
    def file(value):
        other = tmp_path / f"other{value}"

        def write(path):
            with h5py.File(path, "w") as file:
                if way == "storage":
                    other.write_bytes(np.full(3, value, "f8").tobytes())
                    file.create_dataset("u", (3,), "f8", external=[(str(other), 0, 24)])
                    return
                hdf5({"u": np.full(3, value, "f8")})(other)
                if way == "link":
                    file["u"] = h5py.ExternalLink(str(other), "u")
                    file["alias"] = h5py.SoftLink("/u")
                else:
                    layout = h5py.VirtualLayout((3,), "f8")
                    layout[:] = h5py.VirtualSource(str(other), "u", (3,))
                    file.create_virtual_dataset("u", layout)

        return write

    found = compare(name, file(41), file(42))
    assert found.basis == "unreadable" and "another file, which is never opened" in found.detail
    assert not any(field.absolute for field in found.fields)


def test_a_pickle_is_never_loaded(compare, monkeypatch):
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled"))
    found = compare("f.npy", npy(np.array([{"a": 1}])), npy(np.array([{"a": 2}])))
    assert found.basis == "hash" and "pickled" in found.detail


def test_an_unknown_format_says_that_only_its_hash_was_compared(compare):
    found = compare("state.bin", b"\0\1", b"\0\2", rtol=1)
    assert (found.basis, found.detail) == ("hash", "compared only by hash, as its format is unknown")


def test_images_are_compared_by_their_pixels(compare):
    pixels = np.zeros((4, 5, 3), np.uint8)
    stamp = PngImagePlugin.PngInfo()
    stamp.add_text("Creation Time", "now")
    plain = Image.fromarray(pixels).save
    as_palette = Image.fromarray(pixels).convert("P")
    assert (
        compare("a.png", plain, lambda path: as_palette.save(path, pnginfo=stamp)).status
        == "within_tolerance"
    )
    spotted = Image.fromarray(changed(pixels, (3, 1, 2), 9)).save
    assert compare("a.png", plain, spotted).detail == "pixels moved, by up to 9 at x 1, y 3, blue"
    assert compare("a.png", plain, spotted, atol=9).status == "within_tolerance"


def test_arrays_are_found_by_name_and_read_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 5)
    hdf5({"fields/u": U}, chunks=(4, 2))(tmp_path / "f")
    with arrays.open_arrays(tmp_path / "f") as found:
        assert np.concatenate(list(arrays.find(found, "u").values())).tolist() == U.ravel().tolist()
        with pytest.raises(arrays.Unreadable, match='no array "v", but has fields/u'):
            arrays.find(found, "v")


PAIRS = {
    "near": (U, U * (1 + 1e-7)),
    "far": (U, U * (1 + 1e-4)),
    "one value": (U, changed(U, (5, 3), 24.1)),
    "sign": (U, -U),
    "a new NaN": (U, changed(U, (1, 1), np.nan)),
    "NaN in both": (changed(U, (1, 1), np.nan), changed(U, (1, 1), np.nan)),
    "a new infinity": (U, changed(U, (1, 1), np.inf)),
    "from zero": (changed(U, (0, 0), 0), U),
    "narrower": (U, U.astype("f4")),
}


@pytest.mark.skipif(not shutil.which("h5diff"), reason="needs h5diff")
@pytest.mark.parametrize("case", PAIRS)
@pytest.mark.parametrize("name", ["f.h5", "chunked.h5", "f4.nc"])
@pytest.mark.parametrize(("flag", "tolerance"), [("-p", "rtol"), ("-d", "atol")])
def test_statuses_agree_with_h5diff(compare, case, name, flag, tolerance):
    found = compare(name, *map(FORMATS[name], PAIRS[case]), **{tolerance: 1e-5})
    theirs = subprocess.run(["h5diff", "-q", flag, "1e-5", *compare.paths]).returncode
    assert {"within_tolerance": 0, "different": 1}[found.status] == theirs


def test_a_missing_library_is_not_blamed_on_the_file():
    said = errors.reason(ModuleNotFoundError("No module named 'h5py'"))
    assert said == "simweb's installation lacks a reader for it (No module named 'h5py')"
