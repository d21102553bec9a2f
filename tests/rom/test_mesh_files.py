"""Snapshots from XDMF, .pvd and numbered VTK files, written by meshio, by VTK and by hand."""

import json
import re
import sys
from pathlib import Path

import h5py
import meshio
import numpy as np
import pytest
import pyvista as pv
import skfem
from click.testing import CliRunner

from netwright import InputError, rom
from netwright.cli.rom.widths import command as widths_command
from netwright.formats.atomic import sparing, write_atomically

TIMES = np.array([0, 0.1, 0.25, 0.5, 1])
_MESH = skfem.MeshTri().refined(2)
NODES, TRIANGLES = np.pad(_MESH.p.T, ((0, 0), (0, 1))), _MESH.t.T


def exact(points, t, mu=1.0):
    """Of shape (times, points) for a column of times. No two axes can be swapped."""
    x, y, z = np.pad(points, ((0, 0), (0, 3 - points.shape[1]))).T
    return mu * np.sin(x + 2 * y + 3 * z + t) + x * t


def check(data, params=TIMES[:, None], name="u"):
    np.testing.assert_allclose(data.params, params)
    np.testing.assert_allclose(
        data.fields[name], exact(data.points, *data.params.T[..., None]), atol=1e-5
    )


def triangles(t, mu=1.0):
    grid = pv.UnstructuredGrid({pv.CellType.TRIANGLE: TRIANGLES}, NODES)
    grid["u"] = exact(NODES, t, mu)
    return grid


def write_pvd(name, made, suffix=".vtu", times=TIMES):
    """`made` gives the data set of a time, or a list of its parts."""
    entries = []
    for k, t in enumerate(times):
        for j, part in enumerate(parts if isinstance(parts := made(t), list) else [parts]):
            part.save(file := f"{Path(name).stem}_p{j}_{k}{suffix}")
            entries.append(f'<DataSet timestep="{t}" part="{j}" file="{file}"/>')
    collection = f"<Collection>{''.join(entries)}</Collection>"
    Path(name).write_text(f'<VTKFile type="Collection">{collection}</VTKFile>')
    return name


def write_meshio(name, mu=1.0, data_format="HDF"):
    with meshio.xdmf.TimeSeriesWriter(name, data_format) as writer:
        writer.write_points_cells(NODES[:, :2], [("triangle", TRIANGLES)])
        for t in TIMES:
            arrays = {"u": exact(NODES, t, mu), "v": NODES[:, :2] * t}
            writer.write_data(t, arrays, {"material": [np.arange(len(TRIANGLES))]})
    return name


def refusal(path, **options):
    with pytest.raises(InputError) as caught:
        rom.read_snapshots(path, **options)
    return str(caught.value)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# XDMF


@pytest.mark.parametrize("data_format", ["HDF", "XML", "Binary"])
def test_a_series_of_meshio(data_format, caplog):
    data = rom.read_snapshots(write_meshio("run.xdmf", data_format=data_format))

    check(data)
    np.testing.assert_allclose(data.fields["v"], NODES[:, :2] * TIMES[:, None, None])
    np.testing.assert_array_equal(data.mesh.cells[0][1], TRIANGLES)
    assert (data.field_names, data.param_names) == (("u", "v"), ("t",))
    assert "left out: material" in caplog.text


def item(file, name, values):
    file[name] = values
    shape = " ".join(map(str, values.shape))
    return f'<DataItem Dimensions="{shape}" Format="HDF">{file.filename}:{name}</DataItem>'


def mesh_of(file, group):
    return (
        f'<Topology TopologyType="Triangle">{item(file, f"{group}/topology", TRIANGLES)}</Topology>'
        f'<Geometry GeometryType="XY">{item(file, f"{group}/nodes", NODES[:, :2])}</Geometry>'
    )


def write_xdmf(body):
    Path("run.xdmf").write_text(
        '<?xml version="1.0"?><!DOCTYPE Xdmf SYSTEM "Xdmf.dtd" []>'
        f'<Xdmf xmlns:xi="https://www.w3.org/2001/XInclude"><Domain>{body}</Domain></Xdmf>'
    )
    return "run.xdmf"


def write_fenics(style):
    """A collection for each function: u and p on the nodes, p lacking the start; q on the cells."""
    centres, both = NODES[TRIANGLES].mean(1), "/*[self::Topology or self::Geometry])"
    pointers = {
        "dolfinx": f"xpointer(/Xdmf/Domain/Grid[@GridType='Uniform'][1]{both}",
        "shared": f"xpointer(//Grid[@Name=&quot;Series_u&quot;]/Grid[1]{both}",
    }
    with h5py.File("run.h5", "w") as file:
        body = f'<Grid GridType="Uniform">{mesh_of(file, "/Mesh")}</Grid>' * (style == "dolfinx")
        for name, centre, times in [
            ("u", "Node", TIMES),
            ("p", "Node", TIMES[1:]),
            ("q", "Cell", TIMES),
        ]:
            body += f'<Grid Name="Series_{name}" GridType="Collection" CollectionType="Temporal">'
            for t in times:
                mesh = f'<xi:include xpointer="{pointers.get(style)}"/>'
                if style == "repeated" or (style, name, t) == ("shared", "u", 0):
                    mesh = mesh_of(file, f"/Mesh/{name}{t}")
                values = exact(NODES if centre == "Node" else centres, t)[:, None]
                body += (
                    f'<Grid>{mesh}<Time Value="{t}"/><Attribute Name="{name}" Center="{centre}">'
                    f"{item(file, f'/{name}/{t}', values)}</Attribute></Grid>"
                )
            body += "</Grid>"
    return write_xdmf(body)


@pytest.mark.long
@pytest.mark.parametrize("style", ["dolfinx", "shared", "repeated"])
def test_a_collection_for_each_function(style):
    path = write_fenics(style)

    check(rom.read_snapshots(path, u="u"))
    check(rom.read_snapshots(path, u="p"), TIMES[1:, None], "p")
    check(rom.read_snapshots(path, u="q"), name="q")
    assert "the nodes have u, and the cells have q; name those of one kind" in refusal(path)
    assert "p is missing from 1 step(s), first from run.xdmf at t = 0" in refusal(path, u="u,p")
    assert "names no field" in refusal(path, u="w")


def test_slabs_of_one_array_on_a_regular_grid():
    axes = [1 + 0.1 * np.arange(4), 2 + 0.2 * np.arange(5), 3 + 0.3 * np.arange(6)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).transpose(2, 1, 0, 3).reshape(-1, 3)
    times = np.arange(4)[:, None] / 2
    with h5py.File("run.h5", "w") as file:
        whole = item(file, "/u", exact(points, times).reshape(4, 6, 5, 4))
    steps = "".join(
        '<Grid><Topology Reference="/Xdmf/Domain/Topology[1]"/>'
        '<Geometry Reference="XML">/Xdmf/Domain/Geometry</Geometry><Attribute Name="u">'
        '<DataItem ItemType="HyperSlab" Dimensions="6 5 4"><DataItem Dimensions="3 4">'
        f"{k} 0 0 0  1 1 1 1  1 6 5 4</DataItem>{whole}</DataItem></Attribute></Grid>"
        for k in range(4)
    )
    path = write_xdmf(
        '<Topology TopologyType="3DCoRectMesh" Dimensions="6 5 4"/>'
        '<Geometry GeometryType="ORIGIN_DXDYDZ"><DataItem Dimensions="3">3 2 1</DataItem>'
        '<DataItem Dimensions="3">0.3 0.2 0.1</DataItem></Geometry>'
        '<Grid GridType="Collection" CollectionType="Temporal"><Time TimeType="HyperSlab">'
        f'<DataItem Dimensions="3">0 0.5 4</DataItem></Time>{steps}</Grid>'
    )
    check(data := rom.read_snapshots(path), times)
    np.testing.assert_allclose(np.concatenate(data.axes), np.concatenate(axes))


def test_the_spellings_of_xdmf_3_and_mixed_cells():
    grid = mixed_cells()
    steps = "".join(
        f'<Grid><Time Value="{t}"/><Geometry Origin="" Type="XYZ"><DataItem Dimensions="24">'
        f"{' '.join(map(str, grid.points.ravel()))}</DataItem></Geometry>"
        '<Topology Dimensions="4" Type="Mixed"><DataItem DataType="Int" Dimensions="19">'
        "5 0 2 3 1  4 2 4 5  3 4 4 6 7 5  4 2 5 3</DataItem></Topology>"
        '<Attribute Center="Cell" ItemType="" Name="u" Type="None"><DataItem Dimensions="4">'
        f"{' '.join(map(str, filled('mixed', True, t)['u']))}</DataItem></Attribute></Grid>"
        for t in TIMES
    )
    empty = '<Geometry Origin="" Type="None"/><Topology Dimensions="0" Type="NoTopology"/>'
    path = write_xdmf(
        f'<Grid CollectionType="Temporal" GridType="Collection">{empty}{steps}</Grid>'
    )
    check(data := rom.read_snapshots(path))

    assert [name for name, _ in data.mesh.cells] == ["quad", "triangle", "polygon"]


def mixed_cells():
    """Quadrilaterals and triangles in turn."""
    nodes = np.array([[x, y, 0.0] for x in range(4) for y in range(2)])
    cells = [4, 0, 2, 3, 1, 3, 2, 4, 5, 4, 4, 6, 7, 5, 3, 2, 5, 3]
    return pv.UnstructuredGrid(cells, np.array([9, 5, 9, 5], np.uint8), nodes)


def graded():
    return pv.RectilinearGrid(np.arange(5.0) ** 2, np.arange(6) / 5, np.arange(7) / 4)


SETS = {
    "image": (
        lambda: pv.ImageData(dimensions=(5, 6, 7), spacing=(1, 2, 3), origin=(3, 2, 1)),
        ".vti",
        3,
    ),
    "plane": (lambda: pv.ImageData(dimensions=(5, 5, 1), spacing=(1, 2, 3)), ".vti", 2),
    "upright": (lambda: pv.ImageData(dimensions=(5, 1, 6), origin=(0, 2, 0)), ".vti", 0),
    "graded": (graded, ".vtr", 3),
    "curved": (lambda: graded().cast_to_structured_grid().rotate_z(30), ".vts", 0),
    "surface": (lambda: pv.Sphere(theta_resolution=5, phi_resolution=5), ".vtp", 0),
    "line": (
        lambda: pv.PolyData(
            np.outer([0.0, 4, 1, 3, 2], [1, 0, 0]), lines=[2, 3, 1, 2, 0, 2, 2, 2, 4, 2, 4, 3]
        ),
        ".vtp",
        1,
    ),
    "mixed": (mixed_cells, ".vtu", 0),
}


def filled(name, on_cells, t):
    data = SETS[name][0]()
    points = np.array(data.cell_centers().points if on_cells else data.points, float)
    arrays = data.cell_data if on_cells else data.point_data
    arrays["u"], arrays["stress"] = exact(points, t), np.outer(exact(points, t), np.arange(9))
    return data


@pytest.mark.long
@pytest.mark.parametrize("on_cells", [False, True])
@pytest.mark.parametrize("name", ["image", "graded", "curved", "surface"])
def test_numbered_files_of_paraviews_xdmf_writer(name, on_cells):
    from vtkmodules.vtkIOXdmf2 import vtkXdmfWriter

    for k in range(4):
        writer = vtkXdmfWriter()
        writer.SetInputData(filled(name, on_cells, k))
        writer.SetFileName(f"out_{k}.xmf")
        writer.Write()
        del writer

    check(rom.read_snapshots("out_0.xmf", u="u"), np.arange(4)[:, None])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("run.h5:/u/0.5", "gone.h5:/u/0.5", "gone.h5, which is missing"),
        ("run.h5:/u/0.5", "run.h5:/u/7", "run.h5 has no /u/7"),
        ("run.h5:/u/0.5", "run.h5:/q/0.5", "does not fit the 25 nodes"),
        ("</Domain>", "", "damaged or cut short"),
        ("xpointer=", 'href="file:///mesh.xdmf" xpointer=', "only local files"),
        ("[1]", "[9]", "leads nowhere"),
        ("<Topology ", '<Topology Reference="//Topology" ', "in a circle"),
        ('"Triangle"', '"Polyhedron"', "polyhedron are not read"),
        ('Center="Node"', 'ItemType="FiniteElementFunction"', "write_checkpoint"),
    ],
)
def test_faults_in_xdmf_are_named(old, new, cause):
    path = Path(write_fenics("dolfinx"))
    path.write_text(path.read_text().replace(old, new))

    assert cause in refusal(path, u="u")


def test_an_external_entity_is_not_read():
    Path("time.txt").write_text("0.5")
    Path("run.xdmf").write_text('<!DOCTYPE Xdmf [<!ENTITY e SYSTEM "time.txt">]><Xdmf>&e;</Xdmf>')

    assert "undefined entity" in refusal("run.xdmf")


# VTK


@pytest.mark.long
@pytest.mark.parametrize("on_cells", [False, True])
@pytest.mark.parametrize("name", SETS)
def test_every_kind_of_data_set(name, on_cells):
    path = write_pvd("run.pvd", lambda t: filled(name, on_cells, t), SETS[name][1])
    data = rom.read_snapshots(path)

    check(data)
    np.testing.assert_allclose(data.fields["stress"], data.fields["u"][..., None] * np.arange(9))
    assert len(data.axes) == SETS[name][2]


@pytest.mark.long
def test_as_many_steps_as_points_on_a_side_and_components():
    def made(t):
        cube = pv.ImageData(dimensions=(5, 5, 5))
        cube["u"] = exact(cube.points, t)
        cube["v"] = np.outer(cube["u"], np.arange(5))
        return cube

    check(data := rom.read_snapshots(write_pvd("run.pvd", made, ".vti")))
    np.testing.assert_allclose(data.fields["v"], data.fields["u"][..., None] * np.arange(5))


def halves(t):
    """Each has a layer of the other's cells, as a parallel solver writes."""
    grid = triangles(t)
    grid["x"] = grid.cell_centers().points[:, 0] - 0.5
    parts = [grid.extract_cells(side * grid["x"] > -0.25) for side in (1, -1)]
    for side, part in zip((1, -1), parts, strict=True):
        part.cell_data["vtkGhostType"] = (side * part["x"] < 0).astype(np.uint8)
    return parts


def test_parts_are_joined_without_their_ghosts():
    listed = rom.read_snapshots(write_pvd("run.pvd", halves))
    for k in range(len(TIMES)):
        Path(f"whole{k}.pvtu").write_text(
            '<VTKFile type="PUnstructuredGrid"><PUnstructuredGrid GhostLevel="1">'
            '<PPointData><PDataArray type="Float64" Name="u"/></PPointData>'
            '<PCellData><PDataArray type="UInt8" Name="vtkGhostType"/></PCellData>'
            '<PPoints><PDataArray type="Float64" NumberOfComponents="3"/></PPoints>'
            f'<Piece Source="run_p0_{k}.vtu"/><Piece Source="run_p1_{k}.vtu"/>'
            "</PUnstructuredGrid></VTKFile>"
        )
    np.savetxt("t.csv", TIMES, header="t", comments="")
    for data in (listed, rom.read_snapshots("*.pvtu", params="t.csv")):
        check(data)
        assert (data.mesh.sizes.sum(), len(data.points)) == (pytest.approx(1), 30)
    Path("run_p1_3.vtu").unlink()

    assert "run_p1_3.vtu, which is missing" in refusal("run.pvd")
    assert "run_p1_3.vtu, which is missing" in refusal("whole0.pvtu")


def test_a_list_with_the_bare_mesh_and_a_file_for_each_function():
    def made(t):
        bare, other = triangles(t), triangles(t)
        bare.clear_data()
        other.rename_array("u", "p")
        return [bare] * bool(t == 0) + [triangles(t), other] + [triangles(t)] * bool(t == 0.5)

    path = Path(write_pvd("run.pvd", made))
    path.write_text(re.sub(r'part="\d"', 'part="0"', path.read_text()))
    check(rom.read_snapshots(path))
    check(rom.read_snapshots(path), name="p")
    triangles(7).save("run_p2_3.vtu")

    assert "u is saved twice for this time" in refusal(path)


@pytest.mark.long
def test_a_function_that_fenics_renames_at_each_step():
    def made(t):
        (grid := triangles(t)).rename_array("u", f"f_{int(100 * t)}")
        return grid

    check(rom.read_snapshots(write_pvd("run.pvd", made)), name="f_0")


@pytest.mark.long
def test_blocks_without_their_boundary():
    def made(t):
        return pv.MultiBlock([filled("image", True, t), filled("plane", True, t)])

    check(rom.read_snapshots(write_pvd("run.pvd", made, ".vtm")))


@pytest.mark.long
@pytest.mark.parametrize("name", ["image", "graded", "curved", "surface"])
def test_legacy_files_as_text(name):
    for k in range(4):
        filled(name, False, k).save(f"u{k}.vtk", binary=False)

    check(rom.read_snapshots("."), np.arange(4)[:, None])


@pytest.mark.parametrize("name", ["step_{}.vtk", "run3_{}_p0.vtk"])
def test_numbered_files_go_by_their_numbers(name, caplog):
    Path("out").mkdir()
    numbers = np.array([[1], [2], [10], [20], [100]])
    for (k,) in numbers:
        triangles(k).save("out/" + name.format(k))
    for path in ("out", "out/*.vtk", "out/" + name.format(10), sorted(Path("out").iterdir())):
        check(rom.read_snapshots(path), numbers)

    assert "t is the number in each file's name" in caplog.text
    assert "no file matches" in refusal("out/*.vtu")


@pytest.mark.long
@pytest.mark.parametrize(("suffix", "key"), [(".vtu", "TimeValue"), (".vtk", "TIME")])
def test_times_in_field_data_or_in_a_list(suffix, key):
    for k, t in enumerate(TIMES):
        grid = triangles(t, 1 + t)
        grid.field_data[key], grid.field_data["mu"] = [t], [1 + t]
        grid.save(f"u{k}{suffix}")
    entries = [{"name": f"u{k}{suffix}", "time": 7 * k} for k in range(5)]
    Path("u.series").write_text(json.dumps({"files": entries}))

    check(rom.read_snapshots(f"u0{suffix}", params=[key, "mu"]), np.c_[TIMES, 1 + TIMES])
    np.testing.assert_array_equal(rom.read_snapshots(f"u0{suffix}").params[:, 0], TIMES)
    np.testing.assert_array_equal(rom.read_snapshots("u.series").params[:, 0], 7 * np.arange(5))
    assert "neither a file nor a number" in refusal("u.series", params="nu")


def test_several_runs():
    for mu in (2, 10):
        write_pvd(f"run{mu}.pvd", lambda t, mu=mu: triangles(t, mu))
        write_meshio(f"run{mu}.xdmf", mu)
    Path("mu.csv").write_text("mu\n2\n10\n")
    Path("runs.csv").write_text("mu,file\n10,run10.xdmf\n2,run2.xdmf\n")
    Path("short.csv").write_text("mu\n1\n2\n3\n")
    params = np.array([(t, mu) for mu in (2, 10) for t in TIMES])

    check(rom.read_snapshots("run*.pvd", params="mu.csv"), params)
    check(rom.read_snapshots(["run10.pvd", "run2.pvd"], params="mu.csv"), params)
    check(rom.read_snapshots("run*.xdmf", params="runs.csv"), params)
    check(rom.read_snapshots("runs.csv"), np.roll(params, 5, 0))
    assert "there are 2 runs" in refusal("run*.pvd")
    assert "has 3 rows, but there are 10 steps in 2 run(s)" in refusal("*.pvd", params="short.csv")
    assert "no row for run2.pvd" in refusal("*.pvd", params="runs.csv")


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("runs.txt", "mu\tfile\n10\trun10.xdmf\n2\trun2.xdmf\n", "utf-16"),
        ("runs.md", "|mu|file|\n|-|-|\n|10|run10.xdmf|\n|2|run2.xdmf|\n", "utf-8"),
        ("runs.csv", "mu,file\n10,.\\run10.xdmf\n2,.\\run2.xdmf\n", "utf-8"),
    ],
)
def test_rows_go_with_their_files_however_the_list_is_saved(name, text, encoding):
    for mu in (2, 10):
        write_meshio(f"run{mu}.xdmf", mu)
    Path(name).write_text(text, encoding)

    params = np.array([(t, mu) for mu in (2, 10) for t in TIMES])
    check(rom.read_snapshots("run*.xdmf", params=name), params)


@pytest.mark.parametrize("encoding", ["utf-8", pytest.param("utf-16", marks=pytest.mark.long)])
def test_rows_of_a_long_list_go_with_their_files(encoding):
    mus = np.arange(12.0)
    for mu in mus:
        write_meshio(f"run{mu:.0f}.xdmf", mu)
    rows = [f"{mu},run{mu:.0f}.xdmf\n# {'note ' * 20_000}\n" for mu in mus[::-1]]
    Path("runs.csv").write_text("".join(["mu,file\n", *rows]), encoding)
    assert Path("runs.csv").stat().st_size > 2**20

    params = np.array([(t, mu) for mu in mus for t in TIMES])
    check(rom.read_snapshots("run*.xdmf", params="runs.csv"), params)


@pytest.mark.parametrize("row", ["2", "2,", "2,b.pdv"])
def test_a_row_without_a_file_is_refused(row):
    Path("runs.csv").write_text(f"mu,file\n1,a.pvd\n{row}\n3,c.pvd\n")
    assert "runs.csv: line 3 names no XDMF or VTK file" in refusal("runs.csv")


def test_steady_solutions_take_their_parameters_from_a_table():
    params = np.c_[TIMES[::-1], 1 + TIMES]
    for k, row in enumerate(params):
        Path(f"case{k}").mkdir()
        triangles(*row).save(f"case{k}/result.vtu")
    np.savetxt("p.csv", params, delimiter=",", header="a,b", comments="")

    check(data := rom.read_snapshots("case*", params="p.csv"), params)
    assert data.param_names == ("a", "b")


def test_a_field_on_both_nodes_and_cells():
    path = write_pvd(
        "run.pvd", lambda t: filled("mixed", True, t).cell_data_to_point_data(pass_cell_data=True)
    )

    check(rom.read_snapshots(path))
    assert not rom.read_snapshots(path, u="points/u").mesh.on_cells


def test_points_outside_a_resampled_mesh_are_a_mask():
    image = pv.ImageData(dimensions=(6, 5, 1), spacing=(0.25, 0.25, 1))
    data = rom.read_snapshots(write_pvd("run.pvd", lambda t: image.sample(triangles(t)), ".vti"))

    np.testing.assert_array_equal(data.mask, data.points[:, 0] > 1)


@pytest.mark.long
def test_polyhedra_are_taken_as_their_centres(caplog):
    def made(t):
        grid = pv.merge(
            [pv.examples.cells.Polyhedron().translate((k, k**2, k**3)) for k in range(6)],
            merge_points=False,
        )
        grid.cell_data["u"] = exact(np.array(grid.cell_centers().points), t)
        return grid

    check(rom.read_snapshots(write_pvd("run.pvd", made)))
    assert "scattered points" in caplog.text


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (lambda grid: grid.extract_cells(range(20)), "20 cells in place of 32; resample"),
        (lambda grid: grid.scale(1.1), "moved by up to 0.1; save the mesh at rest"),
        (lambda grid: pv.UnstructuredGrid({5: TRIANGLES[::-1]}, NODES), "join other nodes"),
    ],
)
def test_a_mesh_that_changes_is_named(changed, cause):
    path = write_pvd("run.pvd", lambda t: changed(triangles(t)) if t == 0.5 else triangles(t))

    assert "run_p0_3.vtu: the mesh differs from that of run_p0_0.vtu" in refusal(path)
    assert cause in refusal(path)


@pytest.mark.long
@pytest.mark.parametrize("suffix", [".vtu", ".vtk"])
@pytest.mark.parametrize("binary", [False, True])
def test_a_file_that_is_cut_short_is_named(suffix, binary, capfd):
    for k in range(4):
        triangles(k).save(f"u{k}{suffix}", binary=binary)
    whole = (file := Path(f"u2{suffix}")).read_bytes()
    for length in (0, 50, len(whole) // 3, len(whole) // 2, len(whole) - 60):
        file.write_bytes(whole[:length])
        assert file.name in refusal(file)

    assert capfd.readouterr().err == ""


def test_a_missing_extra_is_named(monkeypatch):
    write_pvd("run.pvd", triangles)
    monkeypatch.setitem(sys.modules, "pyvista", None)

    assert "pip install pyvista" in refusal("run.pvd")


def test_no_output_replaces_a_file_that_a_series_names():
    paths = write_pvd("a.pvd", triangles), write_meshio("b.xdmf")
    with sparing([]):
        for path, named in zip(paths, ["a_p0_2.vtu", "b.h5"], strict=True):
            rom.read_snapshots(path)
            with pytest.raises(InputError, match="also uses that file"):
                write_atomically(named, [b""])


@pytest.mark.long
@pytest.mark.parametrize("name", ["image", "line", "surface"])
def test_a_large_series_is_read_back_in_parts(name, monkeypatch):
    path = write_pvd("run.pvd", lambda t: filled(name, False, t), SETS[name][1])
    held = rom.read_snapshots(path)
    monkeypatch.setattr("netwright.rom.snapshots.lazy.MOST_HELD", 100)
    monkeypatch.setattr("netwright.rom.snapshots.lazy._BLOCK", 32)
    monkeypatch.setattr("netwright.rom.snapshots.reading.meshes.MOST_HELD", 100)
    data = rom.read_snapshots(path)

    assert not isinstance(data.u, np.ndarray)
    np.testing.assert_array_equal(data.fields["stress"], held.fields["stress"])


def test_a_masked_vector_in_files_that_are_named_as_fortran_prints_times():
    for t in TIMES:
        u = np.where(NODES[:, 0] < 0.1, np.nan, exact(NODES, t))
        arrays = {"u": np.column_stack([u, u, np.zeros(len(u))])}
        meshio.Mesh(NODES, [("triangle", TRIANGLES)], arrays).write(f"u_{t:.3E}.vtu")

    data = rom.read_snapshots("u_*.vtu")

    np.testing.assert_array_equal(np.sort(data.params[:, 0]), TIMES)
    np.testing.assert_array_equal(data.mask, NODES[:, 0] < 0.1)


@pytest.mark.parametrize("points", [NODES, NODES[TRIANGLES].mean(1)], ids=["nodes", "cells"])
def test_an_array_may_take_its_mesh_from_a_vtk_file(points):
    triangles(0).save("mesh.vtu")
    np.savez("a.npz", t=TIMES, u=exact(points, TIMES[:, None]))

    check(data := rom.read_snapshots("a.npz", x="mesh.vtu"))

    assert data.mesh.sizes.sum() == pytest.approx(1)


def test_widths_take_the_files_that_a_shell_has_listed():
    write_pvd("a.pvd", triangles)

    result = CliRunner().invoke(widths_command, [*map(str, Path().glob("*.vtu")), "--json"])

    assert json.loads(result.stdout)["snapshots"] == len(TIMES)
