"""VTK and OpenFOAM."""

import struct

import numpy as np
import pytest
from fieldcompare._cli import main as fieldcompare

from tests.formats.writers import FORMATS, mesh, square

POINTS, TRIANGLES = square()
U = 1 + POINTS[:, 0] + 3 * POINTS[:, 1]
SPIKED = np.where(np.arange(len(U)) == 7, 9.0, U)
WRITERS = [
    ("m.vtu", {}),
    ("m.vtu", {"binary": False}),
    ("m.vtu", {"compression": "lzma", "header_type": "UInt64"}),
    ("m.vtk", {}),
    ("m.vtk", {"binary": False}),
    ("m.vtk", {"file_format": "vtk42"}),
    ("m.vtk", {"file_format": "vtk42", "binary": False}),
]


@pytest.mark.parametrize(("name", "options"), WRITERS)
def test_a_renumbered_mesh_is_the_same_mesh(compare, name, options):
    old = mesh(POINTS, TRIANGLES, U)
    found = compare(name, old, mesh(POINTS, TRIANGLES, U, seed=1, **options), rtol=1e-9)
    assert found.status == "within_tolerance" and "renumbered" in found.detail
    found = compare(name, old, mesh(POINTS, TRIANGLES, SPIKED, seed=1, **options), rtol=1e-9)
    assert found.detail.startswith("u moved, by up to 7.2 at point 7 (0.2, 0.2, 0)")


def test_points_that_coincide_are_told_apart_by_their_cells(compare):
    points = POINTS[TRIANGLES.ravel()]
    triangles = np.arange(len(points)).reshape(-1, 3)
    u = np.arange(len(points), dtype=float)
    found = compare("m.vtu", mesh(points, triangles, u), mesh(points, triangles, u, seed=2))
    assert found.status == "within_tolerance"


def test_no_tolerance_hides_a_change_of_connectivity(compare):
    rewired = np.vstack([TRIANGLES[:-1], [[27, 35, 34]]])
    found = compare("m.vtu", mesh(POINTS, TRIANGLES, U), mesh(POINTS, rewired, U), rtol=0.5)
    assert found.status == "different" and "cells/connectivity" in found.detail


CASES = {
    "near": {"u": U * (1 + 1e-8)},
    "far": {"u": U * 1.001},
    "renumbered": {"u": U, "seed": 3},
    "renumbered and far": {"u": SPIKED, "seed": 3},
    "cells' values": {"u": U, "p": np.ones(len(TRIANGLES))},
    "stretched": {"u": U, "points": POINTS * 1.1},
    "a cell fewer": {"u": U, "triangles": TRIANGLES[1:]},
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", ["m.vtu", "m.vtk"])
def test_statuses_agree_with_fieldcompare(compare, name, case):
    new = mesh(**{"points": POINTS, "triangles": TRIANGLES} | CASES[case])
    found = compare(name, mesh(POINTS, TRIANGLES, U), new, rtol=1e-6)
    theirs = fieldcompare(["file", *compare.paths, "-rtol", "1e-6", "--verbosity", "0"])
    assert (found.status == "different") == bool(theirs)


@pytest.mark.parametrize("factor", [1 + 1e-8, 1.001])
def test_a_tables_status_agrees_with_fieldcompare(compare, factor):
    old, new = ("x,y,z\n" + FORMATS["f.csv"](values) for values in (POINTS, POINTS * factor))
    found = compare("t.csv", old, new, rtol=1e-6)
    theirs = fieldcompare(["file", *compare.paths, "-rtol", "1e-6", "--verbosity", "0"])
    assert (found.status == "different") == bool(theirs)


def image_data(last):
    head = """<VTKFile type="ImageData" byte_order="LittleEndian">
    <ImageData WholeExtent="0 2 0 1 0 0" Origin="0 0 0" Spacing="1 1 1"><Piece Extent="0 2 0 1 0 0">
    <PointData><DataArray type="Float64" Name="T" format="appended" offset="0"/></PointData>
    </Piece></ImageData><AppendedData encoding="raw">_"""
    return head.encode() + struct.pack("<I6d", 48, 1, 2, 3, 4, 5, last) + b"\n</AppendedData></VTKFile>"


def test_a_structured_grid_is_the_same_in_both_formats(compare):
    legacy = (
        "# vtk DataFile Version 3.0\nT\nASCII\nDATASET STRUCTURED_POINTS\nDIMENSIONS 3 2 1\nORIGIN 0 0 0\n"
        "SPACING 1 1 1\nPOINT_DATA 6\nSCALARS T double\nLOOKUP_TABLE default\n1 2 3\n4 5 6\n"
    )
    assert compare("g.vti", legacy, image_data(6)).status == "within_tolerance"
    assert compare("g.vti", image_data(6), image_data(8)).detail == "T moved, by up to 2 at z 0, y 1, x 2"


@pytest.mark.parametrize("moved", ["TIME", "rgb", "area"])
def test_every_section_of_polygonal_data_counts(compare, moved):
    text = (
        "# vtk DataFile Version 2.0\nwall\nASCII\nDATASET POLYDATA\n"
        "FIELD FieldData 1\nTIME 1 1 float\n{TIME}\n"
        "POINTS 3 float\n0 0 0 3 0 0 0 3 0\nPOLYGONS 1 4\n3 0 1 2\n"
        "CELL_DATA 1\nCOLOR_SCALARS rgb 3\n0 0 {rgb}\nFIELD attributes 1\narea 1 1 float\n{area}\n"
    )
    values = {"TIME": 1, "rgb": 1, "area": 1}
    found = compare("w.vtk", text.format(**values), text.format(**values | {moved: 0.5}))
    assert found.detail.startswith(f"{moved} moved, by up to 0.5")


def foam(values, wall="1", binary=False):
    listed = struct.pack("<6d", *values) if binary else "({} {} {})\n({} {} {})\n".format(*values).encode()
    return (
        b"/* OpenFOAM */\nFoamFile\n{ version 2.0; format %b; class volVectorField; object U; }\n// * * //\n"
        b"dimensions [0 1 -1 0 0 0 0];\ninternalField nonuniform List<vector>\n2\n(%b)\n;\n"
        b"boundaryField { lid { type fixedValue; value uniform (%b 0 0); } sides { type empty; } }\n"
    ) % (b"binary" if binary else b"ascii", listed, wall.encode())


def test_openfoams_fields_name_the_cell_and_the_patch(compare):
    old = foam([1, 2, 0, 3, 4, 0])
    assert compare("U", old, foam([1, 2, 0, 3, 4, 0], binary=True)).status == "within_tolerance"
    assert compare("U", old, foam([1, 2, 0, 3, 5, 0])).detail == "U moved, by up to 1 at cell 1, component y"
    assert compare("U", old, foam([1, 2, 0, 3, 4, 0], wall="2")).detail.startswith("U/lid/value moved")
    assert compare("U", old, old[:-40]).basis == "unreadable"


def test_openfoams_other_files_are_compared_as_text(compare):
    text = "FoamFile\n{{ class dictionary; }}\nnu {};\n"
    assert compare("props", text.format(1), text.format(2)).detail == "nu moved, by up to 1 at line 3"
