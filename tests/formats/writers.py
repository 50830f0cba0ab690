"""Files from each format's own writer. Each function gives one that writes to a path."""

import io
import json

import h5py
import meshio
import netCDF4
import numpy as np


def hdf5(arrays, attributes=None, **options):
    def write(path):
        with h5py.File(path, "w") as file:
            for name, values in arrays.items():
                file.create_dataset(name, data=values, **options)
            file.attrs.update(attributes or {})

    return write


def netcdf(arrays, form="NETCDF4", attributes=None, **options):
    def write(path):
        with netCDF4.Dataset(path, "w", format=form) as file:
            file.setncatts(attributes or {})
            for name, values in arrays.items():
                axes = ("time", "y", "x")[: values.ndim]
                for axis, length in zip(axes, values.shape, strict=True):
                    if axis not in file.dimensions:
                        file.createDimension(axis, None if axis == "time" else length)
                file.createVariable(name, values.dtype, axes, **options)[:] = values

    return write


def npy(values):
    return lambda path: np.save(path, values)


def npz(arrays, save=np.savez):
    return lambda path: save(path, **arrays)


def square(side=6):
    """The points and triangles of a unit square."""
    x, y = np.meshgrid(np.linspace(0, 1, side), np.linspace(0, 1, side))
    points = np.column_stack([x.ravel(), y.ravel(), np.zeros(side * side)])
    corners = [row * side + column for row in range(side - 1) for column in range(side - 1)]
    triangles = [[n, n + 1, n + side] for n in corners] + [[n + 1, n + side + 1, n + side] for n in corners]
    return points, np.array(triangles)


def mesh(points, triangles, u, p=None, seed=None, **options):
    """With a seed, its points and cells are renumbered."""
    p = np.arange(len(triangles), dtype=float) if p is None else p
    if seed is not None:
        random = np.random.default_rng(seed)
        order = random.permutation(len(points))
        cells = random.permutation(len(triangles))
        points = points[order]
        u = u[order]
        triangles = np.argsort(order)[triangles][cells]
        p = p[cells]
    grid = meshio.Mesh(points, [("triangle", triangles)], point_data={"u": u}, cell_data={"p": [p]})
    return lambda path: grid.write(path, **options)


def _on_a_line(u, **options):
    points = np.column_stack([np.arange(u.size), np.zeros(u.size), np.zeros(u.size)])
    return mesh(points, np.array([[0, 1, 2]]), u.ravel(), **options)


def _text(u, **options):
    text = io.StringIO()
    np.savetxt(text, u, **options)
    return text.getvalue()


# Each takes a table of doubles, and stores it as the field `u`, or as columns.
FORMATS = {
    "f.h5": lambda u: hdf5({"u": u}),
    "chunked.h5": lambda u: hdf5({"u": u}, chunks=(2, 2), compression="gzip"),
    "f4.nc": lambda u: netcdf({"u": u}),
    "f3.nc": lambda u: netcdf({"u": u}, "NETCDF3_CLASSIC"),
    "f5.nc": lambda u: netcdf({"u": u}, "NETCDF3_64BIT_DATA"),
    "f.npy": npy,
    "by_columns.npy": lambda u: npy(np.asfortranarray(u)),
    "f.npz": lambda u: npz({"u": u}, np.savez_compressed),
    "f.vtu": _on_a_line,
    "f.vtk": _on_a_line,
    "f.csv": lambda u: _text(u, delimiter=","),
    "f.dat": _text,
    "f.txt": lambda u: "".join(f"u = ({value!r})\n" for value in u.ravel().tolist()),
    "f.json": lambda u: json.dumps({"u": u.tolist()}),
}
