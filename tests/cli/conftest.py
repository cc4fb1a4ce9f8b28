import pytest

from pgmlatent.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, carcinoma_file):
    """Run a command in a folder that has slides.csv; return its status, output and errors."""
    (tmp_path / "slides.csv").write_bytes(carcinoma_file.read_bytes())
    monkeypatch.chdir(tmp_path)

    def run(line, *words):
        return main([*line.split(), *words]), *capsys.readouterr()

    return run
