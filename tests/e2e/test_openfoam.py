"""The lid-driven cavity, with Debian's OpenFOAM."""

import re
import shutil

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("icoFoam"), reason="needs OpenFOAM")]

WORKFLOW = """
params: {nu: 0.01, tolerance: 1e-8}
tasks:
  - id: cavity
    env: {WM_PROJECT_DIR: /usr/share/openfoam}
    shell: |
      sed -i "s/NU/$SIMWEB_PARAM_nu/; s/TOLERANCE/$SIMWEB_PARAM_tolerance/g" constant/* system/*
      blockMesh && icoFoam && cp -r 0.5 $SIMWEB_OUT
"""
WALLS = "lid {{ {} }} walls {{ {} }} sides {{ type empty; }}"
CASE = {
    "0/U": "dimensions [0 1 -1 0 0 0 0]; internalField uniform (0 0 0); boundaryField { "
    + WALLS.format("type fixedValue; value uniform (1 0 0);", "type noSlip;")
    + " }",
    "0/p": "dimensions [0 2 -2 0 0 0 0]; internalField uniform 0; boundaryField { "
    + WALLS.format("type zeroGradient;", "type zeroGradient;")
    + " }",
    "constant/transportProperties": "nu NU;",
    "system/blockMeshDict": """scale 0.1;
        vertices ((0 0 0) (1 0 0) (1 1 0) (0 1 0) (0 0 0.1) (1 0 0.1) (1 1 0.1) (0 1 0.1));
        blocks (hex (0 1 2 3 4 5 6 7) (20 20 1) simpleGrading (1 1 1));
        boundary (lid { type wall; faces ((3 7 6 2)); }
            walls { type wall; faces ((0 4 7 3) (2 6 5 1) (1 5 4 0)); }
            sides { type empty; faces ((0 3 2 1) (4 5 6 7)); });""",
    "system/controlDict": """startFrom startTime; startTime 0; stopAt endTime; endTime 0.5; deltaT 0.005;
        writeControl timeStep; writeInterval 100; writePrecision 10;""",
    "system/fvSchemes": """ddtSchemes { default Euler; } gradSchemes { default Gauss linear; }
        divSchemes { default Gauss linear; } laplacianSchemes { default Gauss linear orthogonal; }
        interpolationSchemes { default linear; } snGradSchemes { default orthogonal; }""",
    "system/fvSolution": """solvers {
            "p.*" { solver PCG; preconditioner DIC; tolerance TOLERANCE; relTol 0; }
            U { solver smoothSolver; smoother symGaussSeidel; tolerance TOLERANCE; relTol 0; } }
        PISO { nCorrectors 2; pRefCell 0; pRefValue 0; }""",
}
CLASSES = {"0/U": "volVectorField", "0/p": "volScalarField"}


def case_files():
    header = "FoamFile {{ version 2.0; format ascii; class {}; object {}; }}\n"
    return {
        path: header.format(CLASSES.get(path, "dictionary"), path.rpartition("/")[2]) + text + "\n"
        for path, text in CASE.items()
    }


def test_a_solvers_tolerance_changes_nothing_and_a_viscosity_names_the_field_and_place(stack):
    files = case_files()
    submitted = [
        stack.submit(WORKFLOW, files, params=one) for one in ({}, {"tolerance": "1e-11"}, {"nu": "0.02"})
    ]
    base, tighter, thicker = (stack.wait(run)["id"] for run in submitted)
    assert stack.run(base)["state"] == "succeeded", stack.unit_log(base, "cavity")

    def check(other, *tolerances):
        return stack.cli("compare", base, other, "--check", "--units", *tolerances)

    # The pressure is held at 0 in one cell, where only an absolute tolerance can apply.
    relative = check(tighter, "--rtol", "1e-3")
    advice = re.search(r"only values near zero moved .* an atol of (\S+) would", relative.stdout)
    assert relative.returncode == 1 and advice, relative.stdout
    assert float(advice[1]) <= 1e-7
    within = ("--rtol", "1e-3", "--atol", advice[1])
    assert check(tighter, *within).returncode == 0
    moved = check(thicker, *within)
    assert moved.returncode == 1 and "In them, only values near zero" not in moved.stdout
    assert re.search(r"U moved, by up to \S+ at cell \d+, component [xy]", moved.stdout), moved.stdout
