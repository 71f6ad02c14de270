"""A Python package index on loopback."""

import io
import zipfile

from support.web import Server


def wheel(name, version, files):
    """Its file name and its bytes."""
    info = f"{name}-{version}.dist-info"
    files = {
        **{path.replace("INFO", info): text for path, text in files.items()},
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return f"{name}-{version}-py3-none-any.whl", data.getvalue()


def python_index(files, monkeypatch):
    def answer(request):
        name = request.path.rstrip("/").rpartition("/")[2]
        links = "".join(f'<a href="/{file}">{file}</a>' for file in files if file.startswith(f"{name}-"))
        return files.get(name) or (200 if links else 404, {"Content-Type": "text/html"}, links)

    server = Server(answer)
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server.url}/simple")
    return server
