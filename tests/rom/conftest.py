import pytest


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["whole", "in parts"])
def either_way(request, monkeypatch):
    """Once as a small set, and once as a large one that stays where it is stored."""
    if request.param == "in parts":
        monkeypatch.setattr("netwright.rom.snapshots.lazy.MOST_HELD", 10)
        monkeypatch.setattr("netwright.rom.snapshots.lazy._BLOCK", 12)
